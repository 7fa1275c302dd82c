"""The evaluator: scores weights, keeps the best, and stops the run at its target."""
