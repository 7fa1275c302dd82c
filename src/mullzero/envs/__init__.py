"""Environments, adapted at the edge to frames and plain actions."""
