"""From a batch to its loss: a function of tensors that draws nothing and reads no value."""

from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from mullzero.models import Network
from mullzero.models.named import Stacks
from mullzero.training import augmentation
from mullzero.training.losses import Loss, Verdict
from mullzero.training.staging import BatchTensors
from mullzero.training.unroll import unroll

Noise = dict[str, Tensor]
"""Standard normal numbers, by their use. They are drawn afresh for each batch."""


@dataclass(frozen=True)
class Objective:
    network: Network
    loss: Loss
    dtype: torch.dtype

    def noise_shapes(self, batch: BatchTensors) -> dict[str, tuple[int, ...]]:
        shapes = self.loss.noise_shapes(batch)
        if self.loss.config.augmentation and any(
            part.is_camera for part in self.network.spec.parts
        ):
            shapes |= dict.fromkeys(("inputs", "later"), (len(batch.weight), augmentation.DRAWS))
        return shapes

    def __call__(self, batch: BatchTensors, noise: Noise) -> tuple[Verdict, Stacks]:
        """Also returns the network's inputs at the sampled step."""
        inputs, later = self._stacks(batch.frames, noise)
        device, dtype = batch.weight.device, self.dtype
        with torch.autocast(device.type, dtype) if dtype != torch.float32 else nullcontext():
            outputs = unroll(
                self.network,
                inputs,
                batch.action,
                later,
                value_trains_dynamics=self.loss.config.value_trains_dynamics,
            )
        return self.loss(outputs, batch, noise), inputs

    def _stacks(self, frames: Stacks, noise: Noise) -> tuple[Stacks, Stacks | None]:
        """The inputs at the sampled step, and at the K later ones if the loss compares states."""
        if isinstance(frames, Tensor):
            return self._stack(frames, noise)
        pairs = {
            part.name: self._stack(frames[part.name], noise if part.is_camera else {})
            for part in self.network.spec.parts
        }
        later = {name: x for name, (_, x) in pairs.items() if x is not None}
        return {name: x for name, (x, _) in pairs.items()}, later or None

    def _stack(self, frames: Tensor, noise: Noise) -> tuple[Tensor, Tensor | None]:
        stack, size = self.network.spec.frame_stack, frames.shape[2]
        inputs = self._augment(frames[:, :stack].flatten(1, 2), noise.get("inputs"))
        if not self.loss.config.consistency_weight:
            return inputs, None
        # Augmented while the stacks still share their frames: one draw serves them all.
        later = self._augment(frames[:, 1:].flatten(1, 2), noise.get("later"))
        return inputs, later.unfold(1, stack * size, size).movedim((1, -1), (0, 2)).flatten(0, 1)

    def _augment(self, inputs: Tensor, noise: Tensor | None) -> Tensor:
        if noise is None:
            return inputs
        shift, gain = self.loss.config.augmentation_shift, self.loss.config.augmentation_intensity
        return augmentation.augment(inputs, shift, gain, noise)
