"""Many runs as one experiment: which to make, the file that keeps their results, and its tables."""
