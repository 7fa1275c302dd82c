"""What the search asks of a model."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """What a model says of B positions. The search copies it, so buffers may be reused."""

    state: tuple[Tensor, ...]  # each [B, ...], of any dtype; handed back to the model unread
    value: Tensor  # [B] float32
    policy: Tensor  # [B, A] logits, or [B, 2D] means then stds of a Gaussian before the tanh
    reward: Tensor  # [B] earned on the way here; ignored at the root


Model = Callable[[tuple[Tensor, ...], Tensor], Prediction]
"""Takes a state and an action, int64 [B] or float32 [B, D] in (-1, 1), one step forward."""
