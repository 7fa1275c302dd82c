"""Environments, adapted at the edge to frames and plain actions."""

from mullzero.config.env import qualify
from mullzero.envs.environment import Environment, Observation, Transition
from mullzero.envs.families.scores import human_normalized
from mullzero.envs.instance import describe
from mullzero.envs.spaces.translator import Translator

__all__ = [
    "Environment",
    "Observation",
    "Transition",
    "Translator",
    "describe",
    "human_normalized",
    "qualify",
]
