"""Between an environment's own spaces and the agent's frames, actions and masks."""
