"""Environments, adapted at the edge to frames and plain actions."""

from mullzero.config.env import qualify
from mullzero.envs.environment import Environment, Observation, Transition, describe
from mullzero.envs.scores import human_normalized
from mullzero.envs.translator import Translator

__all__ = [
    "Environment",
    "Observation",
    "Transition",
    "Translator",
    "describe",
    "human_normalized",
    "qualify",
]
