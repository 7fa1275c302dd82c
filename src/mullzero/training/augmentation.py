"""Random shifts and changes of brightness."""

import torch
from torch import Tensor

DRAWS = 3
"""The standard normal numbers that an image takes: two for its shift, one for its brightness."""


def augment(images: Tensor, shift: int, intensity: float, noise: Tensor) -> Tensor:
    """Images [B, C, H, W] to floats of the same shape and scale, by noise [B, DRAWS]."""
    uniform = torch.special.ndtr(noise[:, :2])
    offsets = (uniform * (2 * shift + 1)).long().clamp_max(2 * shift) - shift
    gain = 1 + intensity * noise[:, 2].clamp(-2, 2)
    return _shift(images, offsets) * gain.view(-1, 1, 1, 1)


def _shift(images: Tensor, offsets: Tensor) -> Tensor:
    """Output pixel (y, x) is input pixel (y + dy, x + dx), or the nearest one inside the image."""
    height, width = images.shape[2:]
    rows, columns = (
        (torch.arange(size, device=images.device) + offset[:, None]).clamp(0, size - 1)
        for size, offset in ((height, offsets[:, 0]), (width, offsets[:, 1]))
    )
    source = (rows[:, :, None] * width + columns[:, None]).flatten(1)[:, None]
    return images.flatten(2).gather(2, source.expand(-1, images.shape[1], -1)).view(images.shape)
