"""The learner's step: from frames and targets to new weights."""

from mullzero.training.trainer import Assessment, Trainer

__all__ = ["Assessment", "Trainer"]
