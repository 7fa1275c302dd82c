"""Replay: the steps, their priorities and newest searches, and the pace of the run."""
