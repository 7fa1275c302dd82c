"""Raw frames to what an encoder takes."""

import torch
from torch import Tensor, nn


class Pixels(nn.Module):
    """Images from 0 to 255 become channels-last floats from 0 to 1."""

    def forward(self, images: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        return images.to(dtype, memory_format=torch.channels_last, copy=True).div_(255)


class Standardizer(nn.Module):
    """Standardises each number of an input, in `unit`s, by the moments merged so far.

    It starts as if it had seen 1000 standard ones, so that the first batches cannot jolt it.
    `floor` is added to each variance, and so bounds how far a rare change is magnified.
    """

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, size: int, unit: float = 1.0, floor: float = 1e-5) -> None:
        super().__init__()
        self._unit = unit
        self._floor = floor
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))
        self.register_buffer("count", torch.tensor(1000, dtype=torch.float64))

    def forward(self, x: Tensor) -> Tensor:
        gain = (self.variance + self._floor).rsqrt() / self._unit
        if x.ndim < 4:
            return ((x.flatten(1) - self.mean * self._unit) * gain).float().view(x.shape)
        # Pixels have few digits, and are many.
        mean, gain = (each.float().view(1, *x.shape[1:]) for each in (self.mean * self._unit, gain))
        return (x.float() - mean) * gain

    def moments(self, x: Tensor) -> Tensor:
        """Σ1, Σx and Σx² of a batch [B, ...], as [3, D]. Those of several batches add up."""
        x = x.flatten(1).double() / self._unit
        return torch.stack([torch.ones_like(x), x, x * x]).sum(1)

    def merge(self, moments: Tensor) -> None:
        count, total, squares = moments
        self.count += count[0]
        mean = self.mean + (total - count * self.mean) / self.count
        # Welford's update: Σ(x - old mean)(x - new mean) is what the squared deviations grow by.
        growth = squares - total * (self.mean + mean) + count * self.mean * mean
        self.variance.add_((growth - count * self.variance) / self.count).clamp_min_(0)
        self.mean.copy_(mean)
