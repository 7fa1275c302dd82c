"""The state of a live environment and its wrappers, as bytes."""
