"""One raw array of a stack of frames to what an encoder takes."""

import torch
from torch import Tensor, nn

from mullzero.spec import ArraySpec

_MOST_DEVIATIONS = 10
_PIXEL_FLOOR = 0.04
"""Without it, the first change in a cell that was always the same drowns all others."""


class Inputs(nn.Module):
    """Only makes floats. Its subclasses may learn from the data, by `moments` and `merge`."""

    moments_shape: tuple[int, ...] = (3, 0)
    tallies: tuple[str, ...] = ()
    """The buffers that, set to zero, make it measure the data anew."""

    def forward(self, x: Tensor) -> Tensor:
        return x.float()

    def moments(self, x: Tensor) -> Tensor:
        """Sums over a batch [B, ...], in float64, the first being B. Those of batches add up."""
        return x.new_zeros(self.moments_shape, dtype=torch.float64)

    def merge(self, moments: Tensor) -> None:
        pass

    def background(self, array: ArraySpec) -> Tensor | None:
        """The raw frame [C, H, W] of a camera that becomes zeros, if that is learned."""
        return None


class Pixels(Inputs):
    """Images from 0 to 255 become channels-last floats from 0 to 1."""

    def forward(self, images: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        return images.to(dtype, memory_format=torch.channels_last, copy=True).div_(255)


class Standardizer(Inputs):
    """Standardises each number of an input, in `unit`s, by the moments merged so far.

    It starts as if it had seen 1000 standard ones, so that the first batches cannot jolt it.
    `floor` is added to each variance, and so bounds how far a rare change is magnified.
    """

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, size: int, unit: float = 1.0, floor: float = 1e-5) -> None:
        super().__init__()
        self._unit, self._floor, self.moments_shape = unit, floor, (3, size)
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))
        self.register_buffer("count", torch.tensor(1000, dtype=torch.float64))

    @classmethod
    def of_pixels(cls, size: int) -> "Standardizer":
        return cls(size, unit=255, floor=_PIXEL_FLOOR)

    def forward(self, x: Tensor) -> Tensor:
        gain = (self.variance + self._least_variance()).rsqrt() / self._unit
        if x.ndim < 4:
            return ((x.flatten(1) - self.mean * self._unit) * gain).float().view(x.shape)
        # Pixels have few digits, and are many.
        offset, gain = (_as_picture(each, x) for each in (-self.mean * self._unit * gain, gain))
        return torch.addcmul(offset, x.float(), gain)

    def moments(self, x: Tensor) -> Tensor:
        """Σ1, Σx and Σx², as [3, D]."""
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

    def background(self, array: ArraySpec) -> Tensor | None:
        return (self.mean.view(-1, *array.shape)[-1] * self._unit).float()

    def _least_variance(self) -> Tensor | float:
        return self._floor


class ExactStandardizer(Standardizer):
    """Assumes no scale and no offset: its moments are those of the data alone.

    A surprise is bent towards `_MOST_DEVIATIONS`, which keeps the order of all values.
    """

    tallies = ("count",)
    _summed_as = torch.float64

    def __init__(self, size: int, unit: float = 1.0, floor: float = 0.0) -> None:
        super().__init__(size, unit, floor)
        self.moments_shape = (4, size)
        self.count.zero_()

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim == 2:
            change, deviation = x - self.mean, self.variance.sqrt()
        else:  # in the picture's own precision, since its numbers are many
            mean, deviation = (each.to(x.dtype) for each in (self.mean, self.variance.sqrt()))
            change, deviation = x - mean.view(x.shape[1:]), deviation.view(x.shape[1:])
        return (change / (change.abs() / _MOST_DEVIATIONS + deviation)).float()

    def moments(self, x: Tensor) -> Tensor:
        """The count times 1, the mean, its square and the variance, as [4, D]."""
        x = x.flatten(1).to(self._summed_as)
        mean = x.mean(0)
        change = x - mean  # Σx² would round away the variance of numbers that are far from 0.
        mean, variance = mean.double(), (change * change).mean(0).double()
        return torch.stack([torch.ones_like(mean), mean, mean * mean, variance]) * len(x)

    def merge(self, moments: Tensor) -> None:
        count = moments[0, 0]
        mean, square, variance = moments[1:] / count.clamp_min(1)
        # How the means of several batches differ, as far as that is more than rounding.
        between = torch.addcmul(square, mean, mean, value=-1 - 1e-12).clamp_min_(0)
        share, shift = count / self.count.add_(count).clamp_min(1), mean - self.mean
        self.variance.lerp_((variance + between).addcmul_(shift * (1 - share), shift), share)
        self.mean.lerp_(mean, share)
        # Rounding must not pass for a change in a number that is always the same.
        self.variance.clamp_min_((self.mean * self.mean).mul_(1e-28).add_(1e-60))


class ImageStandardizer(ExactStandardizer):
    """Its floor follows the brightest cell, so that a dim image or one of codes loses nothing."""

    forward = Standardizer.forward
    _summed_as = torch.float32

    def moments(self, x: Tensor) -> Tensor:
        unit = self._unit
        rows = super().moments(x)
        return torch.cat([rows[:1], rows[1:2] / unit, rows[2:] / unit**2])

    def _least_variance(self) -> Tensor:
        # For a cell that is either dark or lit, E[x²] / E[x] is how bright it then is.
        brightest = (self.variance / (self.mean + 1e-9) + self.mean).max()
        brightest = torch.where(brightest < 0.5 / self._unit, 1, brightest.clamp_max(1))  # if blank
        return self._floor * brightest * brightest


class Codes(Inputs):
    """Gives `then` each channel of a grid, followed by a plane of flags for each of its codes."""

    codes: Tensor

    def __init__(self, array: ArraySpec, then: Inputs) -> None:
        super().__init__()
        self.then, self.moments_shape = then, then.moments_shape
        stretched = torch.arange(1, array.planes).double() * 255 / (array.levels - 1)
        self.register_buffer("codes", stretched.view(-1, 1, 1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        encoded: Tensor = self.then(self._planes(x))
        return encoded

    def moments(self, x: Tensor) -> Tensor:
        return self.then.moments(self._planes(x))

    def merge(self, moments: Tensor) -> None:
        self.then.merge(moments)

    def _planes(self, x: Tensor) -> Tensor:
        x = x.float().unsqueeze(2)
        flags = (x - self.codes.float()).abs() < 0.6  # A frame holds them rounded.
        return torch.cat([x, flags.float() * 255], 2).flatten(1, 2)


class OneHot(Inputs):
    """Whole numbers [B, 1] to [B, count]. One outside of these becomes zeros."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self._count = count

    def forward(self, x: Tensor) -> Tensor:
        return (x == torch.arange(self._count, device=x.device)).float()


def _as_picture(numbers: Tensor, like: Tensor) -> Tensor:
    """Channels-last, which the result inherits: convolutions are up to twice as fast on it."""
    return numbers.view(1, *like.shape[1:]).to(torch.float32, memory_format=torch.channels_last)
