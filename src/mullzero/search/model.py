"""What the search asks of a model."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Size, Tensor


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """What a model says of B positions. The search copies it, so buffers may be reused."""

    state: tuple[Tensor, ...]  # each [B, ...], of any dtype; handed back to the model unread
    value: Tensor  # [B] float32
    policy: Tensor  # [B, A] logits, or [B, 2D] means then stds of a Gaussian before the tanh
    reward: Tensor  # [B] earned on the way here; ignored at the root


Model = Callable[[tuple[Tensor, ...], Tensor], Prediction]
"""Takes a state and an action, int64 [B] or float32 [B, D] in (-1, 1), one step forward."""


def shapes_after(root: Prediction) -> list[Size]:
    """The shapes of reward, value, policy and state in every prediction that follows `root`."""
    return [part.shape for part in (root.value, root.value, root.policy, *root.state)]


def check_shapes(prediction: Prediction, expected: list[Size]) -> None:
    """Refuse what a copy would silently broadcast."""
    parts = (prediction.reward, prediction.value, prediction.policy, *prediction.state)
    found = [part.shape for part in parts]
    if found != expected:
        raise ValueError(
            f"The model's reward, value, policy and state have shapes {[*map(tuple, found)]}, "
            f"but must match the root's: {[*map(tuple, expected)]}."
        )


def not_finite(root: int) -> ValueError:
    return ValueError(
        f"The model predicted a NaN or an infinity in the search of root {root}. "
        "If it is being trained, it has diverged: try a lower learning rate."
    )
