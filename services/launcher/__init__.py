"""The launcher: runs all the other services on one machine."""
