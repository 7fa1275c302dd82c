"""The parameter server: the run, its weights, and who is alive and where."""
