"""Heads that reconstruct observations from states. Only the learner uses them.

Consistency alone drops what is hard to predict, and that is often what the actions move.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from mullzero.models.encoders.fourier import cosines
from mullzero.models.encoders.named import Stacks
from mullzero.models.layers import Flatten, Output
from mullzero.spec import ArraySpec


class VectorReconstruction(nn.Module):
    """A linear layer from a state to all the numbers that its encoder reads."""

    def __init__(self, example: Stacks, state_size: int) -> None:
        super().__init__()
        self.draw = Output(state_size, _joined(example).shape[1])
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, states: Tensor, seen: Stacks) -> Tensor:
        """The pseudo-Huber error of each state [N, L]: the spike of a contact must not rule it."""
        miss: Tensor = self.draw(states) - _joined(seen)
        return 2 * (miss * miss + 1).sqrt().mean(1) - 2


def _joined(inputs: Stacks) -> Tensor:
    arrays = [inputs] if isinstance(inputs, Tensor) else inputs.values()
    return torch.cat([array.flatten(1) for array in arrays], 1)


class CameraReconstruction(nn.Module):
    """A linear layer from a state to each camera's `count` × `count` lowest cosine coefficients."""

    def __init__(self, cameras: list[ArraySpec], state_size: int, count: int) -> None:
        super().__init__()
        self._names = [camera.name for camera in cameras]
        self.transforms = nn.ModuleList(_Transform(camera, count) for camera in cameras)
        size = sum(_size(camera, count) for camera in cameras)
        self.draw = nn.Sequential(Flatten(), Output(state_size, size))

    def forward(self, states: Tensor, seen: Mapping[str, Tensor]) -> Tensor:
        """The error of each state [N, ...], given each camera's frames [N, C, H, W].

        Drawing the mean of the frames has an error of 1.
        """
        with torch.autocast("cuda" if states.is_cuda else "cpu", enabled=False):
            pairs = zip(self._names, self.transforms, strict=True)
            spectrum = torch.cat([transform(seen[name]) for name, transform in pairs], 1)
        miss: Tensor = self.draw(states) - spectrum
        return (miss * miss).mean(1)


class _Transform(nn.Module):
    """Frames to how their coefficients differ from the mean, in units of the usual difference."""

    down: Tensor
    across: Tensor

    def __init__(self, camera: ArraySpec, count: int) -> None:
        super().__init__()
        for name, side in zip(("down", "across"), camera.shape[1:], strict=True):
            self.register_buffer(name, cosines(side, count), persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        exact = frames.to(torch.promote_types(frames.dtype, torch.float32))
        # Relative to the first frame a still picture is exactly 0, so no rounding is magnified.
        change = exact - exact[0]
        spectrum = (self.down.to(exact.dtype) @ change @ self.across.to(exact.dtype).T).flatten(1)
        spectrum = spectrum.double() - spectrum.double().mean(0)
        usual = (spectrum * spectrum).mean().sqrt()
        return (spectrum / torch.where(usual > 0, usual, 1)).float()


Reconstruction = CameraReconstruction | VectorReconstruction


def _size(camera: ArraySpec, count: int) -> int:
    channels, height, width = camera.shape
    return channels * min(count, height) * min(count, width)
