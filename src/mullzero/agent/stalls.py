"""Ends the episodes of an evaluation that have stalled, with the return that they would have had.

An episode has stalled if it has long shown nothing new, and its rewards have a period.
"""

import itertools
import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mullzero.envs import Transition
from mullzero.spec import EnvSpec

_PATIENCE, _GAME_PATIENCE = 1000, 100
"""Steps with nothing new. A game hides no state, so nobody in it waits for a timer."""
_CLOCK_STEPS = 5000
"""For which one stall is played on, in case the environment counts steps that it does not show."""
_MOST_SERVES = 32
_SERVE_STEPS, _MOVING_STEPS = 20, 16
"""After a serve, so many of so many steps show something new. A step in a maze does not do that."""


@dataclass
class Ending:
    """What a stalled episode is ended with."""

    reward: float  # to add to its return so far
    info: Mapping[str, Any]


@dataclass
class Watch:
    """Follows one episode."""

    override: int | None = None
    """Its next action, in place of the agent's."""
    seen: set[int] = field(default_factory=set)
    repeats: list[float] = field(default_factory=list)  # the rewards since anything was new
    trial: "_ServeTrial | None" = None


@dataclass
class _ServeTrial:
    """Each action is tried once, and followed by the one that the agent was stuck on."""

    ending: Ending  # if none of them serves
    stuck_on: int
    actions: deque[int]
    news: list[bool] = field(default_factory=list)  # since the first of `actions` was tried


class Stalls:
    """Remembers what an environment's stalls have shown, from one set of episodes to the next."""

    def __init__(self, spec: EnvSpec) -> None:
        self._spec, self._may_have_clock = spec, True
        self._serve: int | None = None
        self._patience = _PATIENCE
        self._played_on: Watch | None = None

    def begin(self) -> None:
        """Before each set of episodes. One opponent leaves loops that another stays in."""
        self._played_on = None
        if self._spec.is_game:
            self._patience = _GAME_PATIENCE

    def to_play(self, watches: Mapping[int, Watch]) -> list[int]:
        """While one stall is played on, the other episodes wait for what it shows."""
        return [i for i, watch in watches.items() if watch is self._played_on] or list(watches)

    def follow(self, watch: Watch, action: Any, step: Transition, reward: float) -> Ending | None:
        """Note a step, which earned the agent `reward`. Returns how to end it, if it is time."""
        known = len(watch.seen)
        watch.seen.add(hash((step.observation.frame.tobytes(), reward)))
        is_new, watch.override = len(watch.seen) > known, None
        if watch.trial:
            return self._try_serves(watch, watch.trial, step, reward, is_new=is_new)
        if is_new or step.game_over:
            self._acquit(watch)
            return None
        watch.repeats.append(reward)
        steps = len(watch.repeats)
        if self._serve is not None and steps % _SERVE_STEPS == 0 and not any(watch.repeats):
            watch.override = _if_legal(self._serve, step)
        if steps < max(self._patience, _CLOCK_STEPS if watch is self._played_on else 0):
            return None
        if (rest := _rest(watch.repeats, step.steps_left)) is None:
            self._acquit(watch)
            return None
        if self._may_have_clock and steps < _CLOCK_STEPS:
            self._played_on = self._played_on or watch
            return None
        self._may_have_clock, self._played_on = False, None
        return self._end_or_serve(watch, action, step, Ending(rest, dict(step.info)))

    def _acquit(self, watch: Watch) -> None:
        """It was no stall, so one of that length may be none either."""
        if watch.repeats:
            self._patience, watch.repeats = max(self._patience, 2 * len(watch.repeats)), []
        if watch is self._played_on:
            self._played_on = None

    def _end_or_serve(
        self, watch: Watch, action: Any, step: Transition, ending: Ending
    ) -> Ending | None:
        if self._spec.is_game or self._spec.continuous or any(watch.repeats):
            return ending
        legal = (a for a in range(self._spec.action_size) if _if_legal(a, step) is not None)
        if not (others := deque(itertools.islice((a for a in legal if a != action), _MOST_SERVES))):
            return ending
        watch.trial, watch.override = _ServeTrial(ending, int(action), others), others[0]
        return None

    def _try_serves(
        self, watch: Watch, trial: _ServeTrial, step: Transition, reward: float, *, is_new: bool
    ) -> Ending | None:
        """Unless an action sets the scene in motion, nothing that the trial earns counts."""
        trial.ending.reward -= reward
        trial.news.append(is_new)
        if step.game_over:
            return trial.ending
        if sum(trial.news) >= _MOVING_STEPS:
            self._serve, watch.trial, watch.repeats = trial.actions[0], None, []
        elif len(trial.news) < _SERVE_STEPS:
            watch.override = _if_legal(trial.stuck_on, step)
        else:
            trial.actions.popleft()
            if not trial.actions:
                return trial.ending
            watch.override, trial.news = _if_legal(trial.actions[0], step), []
        return None


def _if_legal(action: int, step: Transition) -> int | None:
    legal = step.observation.legal
    return action if legal is None or legal[action] else None


def _rest(rewards: Sequence[float], steps: float) -> float | None:
    """The sum of so many more of these rewards, if that follows from them."""
    if not any(rewards):
        return 0.0
    paid = np.array(rewards)
    periods = (p for p in range(1, len(paid) // 2 + 1) if np.array_equal(paid[p:], paid[:-p]))
    if math.isinf(steps) or not (period := next(periods, None)):
        return None
    rounds, more = divmod(int(steps), period)
    return float(rounds * paid[-period:].sum() + paid[-period:][:more].sum())
