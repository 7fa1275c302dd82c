"""The settings that are checked, which between them use every kind of layer and of search."""

import math
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor

from mullzero.config import Config
from mullzero.data.records import Array
from mullzero.envs import describe
from mullzero.models import Network
from mullzero.runs.completing import training_config
from mullzero.spec import EnvSpec

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Case:
    preset: str
    observation: tuple[int, ...]
    actions: int
    continuous: bool = False
    overrides: tuple[str, ...] = ()
    masked: bool = False
    """Whether its searches meet illegal actions."""


CASES = {
    "cartpole": Case("cartpole", (4,), 2),
    "dmc": Case("dmc", (24,), 6, continuous=True),  # the sizes of walker-walk
    "atari": Case("atari", (96, 96, 3), 6, overrides=("env.frame_stack=4",)),  # and of Pong
    "pixels": Case("dmc-pixels", (96, 96, 3), 6, continuous=True, overrides=("env.pixels=false",)),
    "minatar": Case("minatar", (10, 10, 4), 6, masked=True),
    "muzero": Case(
        "cartpole",
        (42, 42, 1),
        4,
        overrides=(
            *("model.state_norm=true", "model.scalar_head=symlog", "model.value_heads=3"),
            *("search.algorithm=puct", "search.batch_rounds=false", "loss.consistency_weight=0"),
        ),
    ),
    "chance": Case("cartpole", (4,), 3, overrides=("model.outcomes=4",), masked=True),
    "flags": Case(
        "cartpole",
        (12,),
        3,
        overrides=("model.consistency=observation", "model.normalize_observations=false"),
        masked=True,
    ),
}

_WIDTHS = ("latent", "hidden", "projector", "projection", "predictor", "lstm")
SMALL = (
    *(f"model.{name}_size=16" for name in _WIDTHS),
    *(
        "model.consistency=projected",
        "model.image_state=grid",
        "model.channels=4",
        "model.head_channels=2",
        "model.prefix_horizon=2",
        "loss.entropy_draws=8",
    ),
    *("search.simulations=4", "learner.batch_size=4", "targets.unroll_steps=2"),
)


def settings(name: str, device: torch.device, *overrides: str) -> tuple[Config, EnvSpec]:
    """A case at its preset's sizes, or at small ones if the device is the CPU."""
    small = SMALL if device == CPU and name != "flags" else ()  # which refuses a projector
    config = training_config(CASES[name].preset, [*small, *stand_in(name), *overrides])
    return config, describe(config.env)


def stand_in(name: str) -> list[str]:
    """The overrides that give a case's preset its `StandIn`."""
    env = ("env.family=null", f"env.id={__name__}:StandIn", f"env.kwargs.case={name}")
    # Its random observations would otherwise give every case a model of chance.
    return [*env, "model.outcomes=0", *CASES[name].overrides]


class StandIn(gymnasium.Env[Array, Any]):
    """Has a case's spaces, so that no simulator need be installed."""

    def __init__(self, case: str) -> None:
        self._shape, size = CASES[case].observation, CASES[case].actions
        is_image = len(self._shape) == 3
        self.observation_space = (
            Box(0, 255, self._shape, np.uint8) if is_image else Box(-9, 9, self._shape)
        )
        self.action_space = Box(-1, 1, (size,)) if CASES[case].continuous else Discrete(size)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        return self._observe(), 0.0, False, False, {}

    def _observe(self) -> Array:
        if len(self._shape) == 1:
            return self.np_random.uniform(-1, 1, self._shape).astype(np.float32)
        screen = np.zeros(self._shape, np.uint8)  # mostly plain, so that it packs like a game's
        rows = self.np_random.integers(len(screen), size=len(screen) // 10)
        screen[rows] = self.np_random.integers(256, size=screen[rows].shape)
        return screen


@torch.no_grad()
def scramble(network: Network, seed: int) -> Network:
    """Move every weight off its start, where zeros and ones would hide faults."""
    generator = torch.Generator().manual_seed(seed)
    for weight in network.parameters():
        scale = 0.5 / math.sqrt(weight[0].numel()) if weight.ndim > 1 else 0.1
        weight.add_(torch.randn(weight.shape, generator=generator).to(weight.device), alpha=scale)
    return network


def error(found: Tensor | Array, expected: Tensor | Array, *, floor: float = 1e-12) -> float:
    """The norm of the difference, over that of `expected` or over `floor` if that is more."""
    first, second = (torch.as_tensor(x).detach().to(CPU, torch.float64) for x in (found, expected))
    share = float((first - second).norm()) / max(float(second.norm()), floor)
    return math.inf if math.isnan(share) else share


def use_whole_float32() -> None:
    """cuDNN would round a convolution's inputs to 10 bits, and that noise could hide a fault."""
    torch.backends.cudnn.allow_tf32 = False
