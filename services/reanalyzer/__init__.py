"""Reanalyzers: turn contexts from replay into batches for the learner."""
