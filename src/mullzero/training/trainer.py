"""A network and all that it takes to train it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mullzero import speedups
from mullzero.algorithm.parts import Sections, build_algorithm
from mullzero.base.seeds import draw_seed
from mullzero.config import Config
from mullzero.config.model import ModelConfig
from mullzero.config.pacing import make_pace
from mullzero.config.search import SearchConfig
from mullzero.config.training import LossConfig, OptimizerConfig
from mullzero.data.frame_cache import Frames
from mullzero.data.records import Array, Targets
from mullzero.errors import DivergenceError
from mullzero.models.arrays import export_arrays, import_arrays
from mullzero.models.encoders.inputs import Inputs
from mullzero.models.precision import Precision, training_dtype
from mullzero.spec import EnvSpec
from mullzero.telemetry.catalogue import is_user_metric
from mullzero.training.backprop import Backprop
from mullzero.training.flat import FlatLayout
from mullzero.training.objective import Objective
from mullzero.training.optimizer import FlatOptimizer
from mullzero.training.schedule import RateSchedule
from mullzero.training.staging import batch_arrays
from mullzero.training.symmetry import Symmetries

_COUNT = "clipped_targets"
"""The one metric that is a sum over the batch. The others are means."""


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """How the network did on a batch."""

    priorities: Array  # float32 [B]
    metrics: dict[str, float]

    def for_meter(self) -> dict[str, float]:
        """The metrics as a meter takes them."""
        finite = ((name, x) for name, x in self.metrics.items() if math.isfinite(x))
        return {f"{name}_total" if name == _COUNT else name: x for name, x in finite}

    def weighted(self, fraction: float) -> dict[str, float]:
        """What the metrics add to those of a batch of which these samples are a `fraction`."""
        return {name: x if name == _COUNT else x * fraction for name, x in self.metrics.items()}


class Trainer:
    """An update is `backward`, then `step`, or else `update`.

    All that `backward` finds is in `gradient`, `moments` and `statistics`. Before `step`, they
    may be combined in place with those of other trainers, or overwritten by them.
    """

    gradient: Tensor
    """Flat. Each parameter's `.grad` is a view of it."""
    moments: Tensor
    """Sums over the batch's observations, for their standardisation. Empty if there is none."""
    statistics: Tensor
    """Flat. The running means and variances of the batch norms are views of it."""

    def __init__(
        self,
        spec: EnvSpec,
        model: ModelConfig,
        loss: LossConfig,
        optimizer: OptimizerConfig,
        *,
        total_updates: int,
        device: torch.device,
        seed: int,
        precision: Precision = "auto",
        batch_size: int = 1,
        compiles: bool = False,
        search: SearchConfig | None = None,
    ) -> None:
        """`batch_size` is that of a whole update, so that ranks agree on what `auto` means.

        `search` is the one that the network is for. With the rules it has no dynamics.
        """
        algorithm = build_algorithm(Sections(model, search or SearchConfig(), loss=loss), spec)
        self.network = network = algorithm.network(device=device, seed=seed)
        self._generator = torch.Generator().manual_seed(seed ^ 1)  # Apart from the weights' draws.
        self._gpu_generator = torch.Generator(device) if device.type == "cuda" else None
        self._symmetries = Symmetries(spec) if spec.symmetries else None
        dtype = training_dtype(precision, network, device, batch_size)
        self._objective = Objective(network, algorithm.loss, dtype)
        self._backprop: Backprop | None = None
        self._compiles = compiles
        trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self._optimizer = FlatOptimizer(trained, optimizer)
        self._schedule = RateSchedule(
            config=optimizer,
            total_updates=total_updates,
            warmup_updates=round(optimizer.rate_warmup * total_updates),
        )
        statistics = [b for b in network.buffers() if b.dtype == torch.float32]
        self.statistics = FlatLayout(statistics, device).adopt(statistics)
        self._weights = network.inference_weights()
        counts = [b for b in network.buffers() if b.dtype != torch.float32]
        self._running = [self.statistics, *set(counts).difference(network.inputs.buffers())]
        frozen = {name: p.data for name, p in network.named_parameters() if not p.requires_grad}
        self._fixed = frozen | network.inputs.state_dict(prefix="inputs.")
        self.gradient = self._optimizer.gradient
        self.moments = torch.zeros(network.inputs.moments_shape, dtype=torch.float64, device=device)
        self._merge = _merging(network.inputs, self.moments) if self.moments.numel() else None

    @classmethod
    def of_run(
        cls, config: Config, spec: EnvSpec, device: torch.device, rng: np.random.Generator
    ) -> Self:
        return cls(
            spec,
            config.model,
            config.loss,
            config.learner,
            total_updates=make_pace(config.budget, config.pace).total_updates,
            device=device,
            seed=draw_seed(rng),
            precision=config.learner.precision,
            batch_size=config.learner.batch_size,
            compiles=speedups.repays_compiling(config, spec, device),
            search=config.search,
        )

    @property
    def updates(self) -> int:
        return self._schedule.updates

    @property
    def is_recorded(self) -> bool:
        """Whether `backward` now replays a recording, which on a GPU is a CUDA graph."""
        return self._backprop is not None and self._backprop.is_recorded

    @property
    def is_compiled(self) -> bool:
        return self._backprop is not None and self._backprop.is_compiled

    def backward(self, frames: Frames, targets: Targets, weight: Array) -> Assessment:
        """Compute the gradient for frames [B, S+K, *frame_shape] with importance weights [B]."""
        return self._backward(frames, targets, weight)[0]

    def step(self) -> dict[str, float]:
        """Clip and apply the gradient, and merge the moments."""
        return self._step(self._optimizer.gradient_norm().item())

    def update(
        self, frames: Frames, targets: Targets, weight: Array
    ) -> tuple[Assessment, dict[str, float]]:
        """What `backward` and `step` return, with one wait for the device in place of two."""
        assessment, norm = self._backward(frames, targets, weight)
        return assessment, self._step(norm)

    def weights(self) -> dict[str, Array]:
        """A copy of all that a `Planner` needs."""
        return export_arrays(self._optimizer.averaged(self._weights))

    def load_weights(self, weights: Mapping[str, Array]) -> None:
        """Start from another trainer's `weights()`."""
        for tensors in (self._weights, self._optimizer.averaged(self._weights)):
            import_arrays(tensors, weights, "weights")

    def model(self) -> dict[str, Array]:
        """A copy of all that `backward` reads, for a trainer that is to do it for this one."""
        return export_arrays(self._model_tensors())

    def load_model(self, model: Mapping[str, Array]) -> None:
        import_arrays(tensors := self._model_tensors(), model, "learner's arrays")
        self._schedule.updates = int(tensors["updates"])

    def gradients(self) -> dict[str, Array]:
        """A copy of all that `backward` found, for a trainer that is to `step` for this one."""
        return export_arrays(self._found_tensors())

    def load_gradients(self, gradients: Mapping[str, Array]) -> None:
        import_arrays(self._found_tensors(), gradients, "gradient's arrays")

    def state(self) -> dict[str, Array]:
        """A copy of everything, from which `restore` goes on as if there had been no stop."""
        return export_arrays(self._state_tensors())

    def restore(self, state: Mapping[str, Array]) -> None:
        tensors = self._state_tensors()
        import_arrays(tensors, state, "checkpoint's arrays")
        for name, flat in self._optimizer.state.items():
            self._optimizer.layout.unpack(tensors[f"optimizer.{name}"], out=flat)
        self._generator.set_state(tensors["generator"])
        self._schedule.updates = int(tensors["schedule.updates"])
        self._schedule.warmup_updates = int(tensors["schedule.warmup_updates"])
        self._schedule.progress = float(tensors["schedule.progress"])

    def divergence(self, metrics: dict[str, float]) -> DivergenceError:
        """The error for the next update, naming those of `metrics` that are not finite."""
        broken = ", ".join(f"{name}={x}" for name, x in metrics.items() if not math.isfinite(x))
        return DivergenceError(
            f"Update {self.updates + 1} is not finite ({broken}) and was not applied. "
            "Lower learner.learning_rate, or look for extreme observations and rewards."
        )

    def _model_tensors(self) -> dict[str, Tensor]:
        return {
            **self._fixed,
            "parameters": self._optimizer.weights,
            "statistics": self.statistics,
            "updates": torch.tensor(self.updates),
        }

    def _found_tensors(self) -> dict[str, Tensor]:
        return {"gradient": self.gradient, "moments": self.moments, "statistics": self.statistics}

    def _state_tensors(self) -> dict[str, Tensor]:
        pack = self._optimizer.layout.pack
        return {
            **self.network.state_dict(prefix="network."),
            **{f"optimizer.{name}": pack(flat) for name, flat in self._optimizer.state.items()},
            "schedule.updates": torch.tensor(self._schedule.updates),
            "schedule.warmup_updates": torch.tensor(self._schedule.warmup_updates),
            "schedule.progress": torch.tensor(self._schedule.progress, dtype=torch.float64),
            "generator": self._generator.get_state(),
        }

    def _backward(
        self, frames: Frames, targets: Targets, weight: Array
    ) -> tuple[Assessment, float]:
        """Also returns the gradient's norm."""
        if self._symmetries:
            numbers = torch.randint(len(self._symmetries), weight.shape, generator=self._generator)
            frames, targets = self._symmetries.apply(numbers.numpy(), frames, targets)
        arrays = batch_arrays(frames, targets, weight)
        if not (self._backprop and self._backprop.staging.fits(arrays)):
            self._backprop = Backprop(
                self._objective,
                self._optimizer,
                self.moments,
                self._running,
                arrays,
                compiles=self._compiles,
            )
        priorities, metrics = self._backprop(arrays, self._device_generator())
        # A user's metric may be the mean of nothing, which harms no weight.
        if not all(math.isfinite(x) or is_user_metric(name) for name, x in metrics.items()):
            self._backprop.undo()
            raise self.divergence(metrics)
        norm = metrics.pop("gradient_norm")
        return Assessment(priorities=priorities, metrics=metrics), norm

    def _step(self, norm: float) -> dict[str, float]:
        if not math.isfinite(norm):
            raise self.divergence({"gradient_norm": norm})
        rate = self._schedule.rate()
        self._optimizer.step(rate, self.updates + 1, norm)
        self._schedule.advance()
        if self._merge:
            self._merge()
        return {"gradient_norm": norm, "learning_rate": rate}

    def _device_generator(self) -> torch.Generator:
        """A GPU's is seeded for each batch, so that a checkpoint is the same on every device."""
        if self._gpu_generator is None:
            return self._generator
        seed = torch.randint(2**62, (), generator=self._generator)
        return self._gpu_generator.manual_seed(int(seed))


def _merging(standardizer: Inputs, moments: Tensor) -> Callable[[], None]:
    def merge() -> None:
        standardizer.merge(moments)
        moments.zero_()

    return speedups.repeated(merge, [moments, *standardizer.buffers()], gpu_tolerance=1e-9)
