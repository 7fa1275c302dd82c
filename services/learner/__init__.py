"""The learner: the model, the optimiser and their checkpoints."""
