"""Which simulator serves an environment."""

from typing import Any

from mullzero.config.env import EnvConfig
from mullzero.envs.games import openspiel
from mullzero.envs.simulators.restoring import RestoringSimulator
from mullzero.envs.simulators.simulator import Simulator
from mullzero.envs.simulators.spiel import OpenSpielSimulator
from mullzero.spec import EnvSpec


def open_simulator(
    config: EnvConfig, spec: EnvSpec, *, training: bool, like: Any = None
) -> Simulator:
    """It cuts episodes off where training does, or evaluation. Rewards are always training's.

    like: a user's own environment, whose copy is stepped where `config.id` would be built.
    """
    shows_the_tensor = spec.frame_stack == 1 and spec.frame_dtype == "float32"
    is_altered = config.action_repeat > 1 or config.pixels or config.image_size or config.grayscale
    if config.id.startswith(openspiel.PREFIX) and shows_the_tensor and not is_altered:
        return OpenSpielSimulator(config, spec, training=training, like=like)
    like = None if config.id.startswith(openspiel.PREFIX) else like
    # It needs no symmetries, and beside `like` nobody has allowed the code that they name.
    config = config.model_copy(update={"symmetries": None})
    return RestoringSimulator(config, spec, training=training, like=like)
