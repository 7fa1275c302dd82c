"""What an agent is: its network, model, search, targets and loss. `parts.py` chooses them."""

from mullzero.algorithm.losses import BatchTensors
from mullzero.algorithm.parts import Algorithm, build_algorithm
from mullzero.algorithm.targets import ValueEstimates
from mullzero.algorithm.unroll import Unrolled

__all__ = ["Algorithm", "BatchTensors", "Unrolled", "ValueEstimates", "build_algorithm"]
