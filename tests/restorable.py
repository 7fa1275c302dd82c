"""Environments with `get_state` and `set_state`, sound and faulty."""

from collections import Counter
from types import SimpleNamespace

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.spaces import Box, Discrete
from pettingzoo.utils import wrappers as aec_wrappers
from toy_games import ExtraTurns


class Walk(gymnasium.Env):
    """Along a line to a goal that is drawn at the start. Its state is its own memory."""

    observation_space, action_space = Box(-50, 50, (2,)), Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.places = np.array([0, self.np_random.integers(2, 6)], np.int16)
        return self._see()

    def step(self, action):
        self.places[0] += self._stride(action)
        seen, info = self._see()
        arrived = self.places[0] == self.places[1]
        return seen, 5.0 if arrived else -0.25, arrived, False, info

    def get_state(self):
        return self.places

    def set_state(self, state):
        self.places = state

    def _stride(self, action):
        return action - 1

    def _see(self):
        mask = [self.places[0] > -2, True, True]
        return self.places.astype(np.float32), {"action_mask": np.array(mask)}


class Glide(Walk):
    action_space = Box(-2, 2, (1,))

    def _stride(self, action):
        return round(float(action[0]))

    def get_state(self):
        return {"here": int(self.places[0]), "goal": (self.places[1], b"")}

    def set_state(self, state):
        self.places = np.array([state["here"], state["goal"][0]], np.int16)


class Ledge(Walk):
    """Each place to the left of the start costs a life."""

    def render(self):
        return np.full((8, 8, 3), [*(128 + self.places), 0], np.uint8)

    def _see(self):
        seen, info = super()._see()
        return seen, info | {"lives": 5 + min(0, int(self.places[0]))}


class Boredom(gymnasium.Wrapper):
    """Charges for each earlier use of an action."""

    def reset(self, **options):
        self.uses = Counter()
        return self.env.reset(**options)

    def step(self, action):
        seen, reward, *rest = self.env.step(action)
        self.uses[action] += 1
        return seen, reward - self.uses[action], *rest


class Tiredness(gymnasium.Wrapper):
    def reset(self, **options):
        self.legs = SimpleNamespace(steps=0)
        return self.env.reset(**options)

    def step(self, action):
        seen, reward, *rest = self.env.step(action)
        self.legs.steps += 1
        return seen, reward - self.legs.steps, *rest


class Rested(Tiredness):
    def get_state(self):
        return self.legs.steps

    def set_state(self, state):
        self.legs.steps = state


class Diary(gymnasium.Wrapper):
    def reset(self, **options):
        self.seeds = [*getattr(self, "seeds", ()), options.get("seed")]
        return self.env.reset(**options)


def wrapped(name="Boredom"):
    env = wrappers.FrameStackObservation(globals()[name](Walk()), 3)
    return wrappers.RecordEpisodeStatistics(wrappers.TimeLimit(env, 7))


class ForgetsItsGoal(Walk):
    def set_state(self, state):
        self.places[0] = state[0]


class Slippery(Walk):
    def _stride(self, action):
        return (action - 1) * (self.np_random.random() < 0.9)


class KeepsItsLuck(Slippery):
    def get_state(self):
        return self.places, self.np_random.bit_generator.state

    def set_state(self, state):
        self.places, self.np_random.bit_generator.state = state


class SeldomSlips(KeepsItsLuck):
    def _stride(self, action):
        return action - 1 + (self.np_random.random() < 0.001)


class SlipsOutOfReach(Walk):
    def __init__(self):
        self.draw = np.random.default_rng(0).random

    def _stride(self, action):
        return (action - 1) * (self.draw() < 0.5)


class DrawsAhead(Walk):
    """Each step decides in secret whether the next will slip."""

    grips = True

    def reset(self, **options):
        self.grips = True
        return super().reset(**options)

    def get_state(self):
        return self.places, self.grips

    def set_state(self, state):
        self.places, self.grips = state

    def _stride(self, action):
        stride, self.grips = (action - 1) * self.grips, self.np_random.random() < 0.5
        return stride


class DrawsInVain(Walk):
    def _stride(self, action):
        return action - 1 + (self.np_random.random() < 0)


class HidesItsGoal(Walk):
    def _see(self):
        seen, info = super()._see()
        return seen * np.float32([1, 0]), info


class Bulky(Walk):
    def get_state(self):
        return self.places, bytes(10**5)

    def set_state(self, state):
        self.places = state[0]


class TakesTwo(Walk):
    def set_state(self, qpos, qvel):
        raise AssertionError


class GivesAnObject(Walk):
    def get_state(self):
        return self


class Shared(Walk):
    board = np.zeros(2, np.int16)
    places = property(lambda self: self.board, lambda self, new: np.copyto(self.board, new))


class Piles(ExtraTurns):
    def get_state(self):
        return self.pile

    def set_state(self, state):
        self.pile = state


def noughts():
    """PettingZoo's tic-tac-toe, in its usual wrappers."""
    from pettingzoo.classic.tictactoe.tictactoe import raw_env

    class Noughts(raw_env):
        def get_state(self):
            return tuple(self.board.squares), self._agent_selector._current_agent

        def set_state(self, state):
            self.board.squares, self._agent_selector._current_agent = list(state[0]), state[1]

    env = aec_wrappers.TerminateIllegalWrapper(Noughts(), illegal_reward=-1)
    return aec_wrappers.OrderEnforcingWrapper(aec_wrappers.AssertOutOfBoundsWrapper(env))


class Flaky(Walk):
    steps = 0

    def step(self, action):
        Flaky.steps += 1
        if not Flaky.steps % 40:
            raise ConnectionError
        return super().step(action)
