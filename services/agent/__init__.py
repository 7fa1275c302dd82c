"""A trained agent, for any program that can call it."""
