"""Runs under random faults, each checked for steps that were lost or doubled."""
