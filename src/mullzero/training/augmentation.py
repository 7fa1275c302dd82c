"""Random shifts and changes of brightness."""

import torch
from torch import Tensor


def augment(images: Tensor, shift: int, intensity: float, generator: torch.Generator) -> Tensor:
    """Images [B, C, H, W] to floats of the same shape and scale, with one draw for each row."""
    offsets = torch.randint(-shift, shift + 1, (len(images), 2), generator=generator)
    gain = 1 + intensity * torch.randn(len(images), 1, 1, 1, generator=generator).clamp(-2, 2)
    return _shift(images, offsets.to(images.device)) * gain.to(images.device)


def _shift(images: Tensor, offsets: Tensor) -> Tensor:
    """Output pixel (y, x) is input pixel (y + dy, x + dx), or the nearest one inside the image."""
    for axis, offset in ((2, offsets[:, 0]), (3, offsets[:, 1])):
        size = images.shape[axis]
        source = (torch.arange(size, device=images.device) + offset[:, None]).clamp(0, size - 1)
        source = source[:, None, :, None] if axis == 2 else source[:, None, None, :]
        images = images.gather(axis, source.expand_as(images))
    return images
