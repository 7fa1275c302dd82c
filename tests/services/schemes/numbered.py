"""An environment whose pictures follow from its rewards, and a network that checks each it gets.

$NUMBERED names a folder. Its file `rows` limits the caches, and `checked` gains a line a batch.
"""

import os
from pathlib import Path

import gymnasium
import numpy as np

from mullzero.data import frame_cache
from mullzero.models.vector import vector_body
from mullzero.services.reanalyzer.reanalyzer import Reanalyzer
from mullzero.training import Trainer

FOLDER = Path(os.environ["NUMBERED"])
SHAPE, STEPS, NUMBERS = (1, 36, 36), 15, 2**20


def picture(number):
    """Number 16·e + t is that of episode e after t steps."""
    number = np.asarray(number, np.uint32)[..., None]
    return (number * np.arange(1, 648, 2, dtype=np.uint32) * 2654435761).view(np.uint8)


def rewards_number(reward):
    return np.rint(reward * NUMBERS).astype(int)


class Environment(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (36, 36, 1), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number = 16 * int(self.np_random.integers(NUMBERS // 16))
        return picture(self.number).reshape(36, 36, 1), {}

    def step(self, action):
        self.number += 1
        seen = picture(self.number).reshape(36, 36, 1)
        return seen, self.number / NUMBERS, self.number % 16 == STEPS, False, {}


def body(spec, config):
    return vector_body(spec, config)


def _note(who, frames, expected):
    is_right = np.array_equal(np.asarray(frames).reshape(expected.shape), expected)
    with (FOLDER / "checked").open("a") as notes:
        print(who, os.getpid(), is_right, (frames.rows >= 0).mean(), file=notes)


def _shown(reward, length, columns):
    """The pictures at these columns of samples whose first rewards and lengths are given."""
    after = rewards_number(reward)[:, None]
    return picture(np.clip(after - 2 + columns, after // 16 * 16, after - 1 + length[:, None]))


def _checking_batches(backward):
    def check(trainer, frames, targets, weight):
        columns, length = np.arange(frames.rows.shape[1]), targets.consistency_mask.sum(1)
        _note("batch", frames, _shown(targets.reward[:, 0], length, columns))
        return backward(trainer, frames, targets, weight)

    return check


def _checking_contexts(reanalyze):
    def check(reanalyzer, drawn, ticket, unpack):
        columns = np.arange(drawn.frames.shape[1])
        _note("context", unpack(drawn.frames), _shown(drawn.reward[:, 0], drawn.length, columns))
        return reanalyze(reanalyzer, drawn, ticket, unpack)

    return check


Trainer._backward = _checking_batches(Trainer._backward)
Reanalyzer.reanalyze = _checking_contexts(Reanalyzer.reanalyze)
frame_cache.cache_budget = lambda *_: 36 * 36 * int((FOLDER / "rows").read_text())
