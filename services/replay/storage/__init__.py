"""Replay's journal: its format, repair, copy in the object store and export."""
