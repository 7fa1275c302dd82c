"""From a batch to its loss: a function of tensors that draws nothing and reads no value."""

from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from mullzero.algorithm.losses import BatchTensors, Loss, LossOutput
from mullzero.algorithm.unroll import Hindsight, unroll
from mullzero.models import Network
from mullzero.models.encoders.named import Stacks, each
from mullzero.models.reconstruction import VectorReconstruction
from mullzero.spec import ArraySpec
from mullzero.training import augmentation

Noise = dict[str, Tensor]
"""Standard normal numbers, by their use. They are drawn afresh for each batch."""


@dataclass(frozen=True)
class Objective:
    network: Network
    loss: Loss
    dtype: torch.dtype

    @property
    def is_users(self) -> bool:
        """Whether it calls the user's functions, whose Python a recording would freeze."""
        return bool(self.loss.user_terms)

    def noise_shapes(self, batch: BatchTensors) -> dict[str, tuple[int, ...]]:
        shapes = self.loss.noise_shapes(batch)
        if self.loss.config.augmentation and any(
            part.is_camera for part in self.network.spec.parts
        ):
            # A distance between states could not reach 0 if each had a shift of its own.
            uses = ["inputs"] if self.loss.compares_directly else ["inputs", "later"]
            shapes |= dict.fromkeys(uses, (len(batch.weight), augmentation.DRAWS))
        return shapes

    def __call__(self, batch: BatchTensors, noise: Noise) -> tuple[LossOutput, Stacks]:
        """Also returns the network's inputs at the sampled step, as they were seen."""
        inputs, later, seen = self._stacks(batch.frames, noise)
        hindsight = None
        if self.network.chance and batch.turn is not None:
            hindsight = Hindsight(batch.reward, batch.turn, noise["outcomes"])
        device, dtype = batch.weight.device, self.dtype
        with torch.autocast(device.type, dtype) if dtype != torch.float32 else nullcontext():
            outputs = unroll(
                self.network,
                inputs,
                batch.action,
                later,
                seen=seen,
                hindsight=hindsight,
                value_trains_dynamics=self.loss.config.value_trains_dynamics,
            )
        found = self.loss(outputs, batch, self.network, noise)
        if self.network.error:
            self.network.error(found.metrics["value_error"])
        return found, each(self._first_stack, batch.frames)

    def _stacks(self, frames: Stacks, noise: Noise) -> tuple[Stacks, Stacks | None, Stacks]:
        """The inputs at the sampled step, those at the K later ones, and those to reconstruct."""
        parts = {part.name: part for part in self.network.spec.parts}
        first = next(iter(parts))  # It stands for all, where vectors are joined in one tensor.
        arrays = {first: frames} if isinstance(frames, Tensor) else frames
        stack = self.network.spec.frame_stack
        is_needed = self.loss.config.consistency_weight or self.network.chance
        compares = self.network.has_dynamics and bool(is_needed)
        shares_draw = compares and "later" not in noise
        inputs, later, seen = {}, {}, {}
        for name, raw in arrays.items():
            part = parts[name]
            is_reconstructed = part.is_camera and self.network.sketch is not None
            # Augmented while the stacks still share their frames.
            shown = raw if shares_draw or is_reconstructed else raw[:, :stack]
            altered = self._augment(shown, part, noise.get("inputs"))
            inputs[name] = self._first_stack(altered)
            if is_reconstructed:
                seen[name] = altered[:, stack - 1 :].transpose(0, 1).flatten(0, 1)
            if shares_draw:
                later[name] = self._all_stacks(altered[:, 1:])
            elif compares:
                later[name] = self._all_stacks(self._augment(raw[:, 1:], part, noise["later"]))
        wanted: Stacks = seen
        if isinstance(self.network.sketch, VectorReconstruction):
            wanted = self.network.inputs(each(self._all_stacks, frames))
        if isinstance(frames, Tensor):
            return inputs[first], later.get(first), wanted
        return inputs, later or None, wanted

    def _all_stacks(self, frames: Tensor) -> Tensor:
        """[B, S+N-1, ...] to [N·B, ...]."""
        size = frames.shape[2]
        stacks = frames.flatten(1, 2).unfold(1, self.network.spec.frame_stack * size, size)
        return stacks.movedim((1, -1), (0, 2)).flatten(0, 1)

    def _first_stack(self, frames: Tensor) -> Tensor:
        return frames[:, : self.network.spec.frame_stack].flatten(1, 2)

    def _augment(self, frames: Tensor, part: ArraySpec, noise: Tensor | None) -> Tensor:
        """A learned background stays in place, or its edges would outshine all that moves."""
        if noise is None or not part.is_camera:
            return frames
        shift, gain = self.loss.config.augmentation_shift, self.loss.config.augmentation_intensity
        background = self.network.inputs.background(part)
        things = frames if background is None else frames - background
        things = augmentation.augment(things.flatten(1, 2), shift, gain, noise).view(frames.shape)
        return things if background is None else things.add_(background)
