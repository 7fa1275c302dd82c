"""Ends the episodes of an evaluation that have stalled, with the return that they would have had.

An episode has stalled if it has long shown nothing new, and its rewards have a period. The
environment may count steps that it does not show, so a stall is ended only once another, which
began no later, has been played to the limit and has paid what was foreseen.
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
_LONG_STALL = 5000
"""A limit that ends a stall sooner makes it cheap to play out, so none is ended or served."""
_MOST_SERVES = 32
_SERVE_STEPS, _MOVING_STEPS = 20, 16
"""After a serve, so many of so many steps show something new. A step in a maze does not do that."""
_STIRRED_STEPS = 12
"""Then so many do while all actions take turns. A walker would go round in a circle."""


@dataclass
class Ending:
    """What a stalled episode is ended with."""

    reward: float  # to add to its return so far
    info: Mapping[str, Any]
    is_void: bool = False
    """The episode must be played again, since trying serves has disturbed it."""


@dataclass
class Watch:
    """Follows one episode."""

    override: int | None = None
    """Its next action, in place of the agent's."""
    steps: int = 0
    seen: set[int] = field(default_factory=set)
    repeats: list[float] = field(default_factory=list)  # the rewards since anything was new
    trial: "_ServeTrial | None" = None

    @property
    def stalled_at(self) -> int:
        return self.steps - len(self.repeats)


@dataclass
class _ServeTrial:
    """Each action is tried once, and followed by the one that the agent was stuck on.

    If the scene moves, all actions take turns: a served ball flies on whatever is done.
    """

    ending: Ending  # if none of them serves
    stuck_on: int
    actions: deque[int]
    news: list[bool] = field(default_factory=list)  # since the first of `actions` was tried
    is_stirring: bool = False  # whether all actions take turns, and `news` is since they began


class Stalls:
    """Remembers what an environment's stalls have shown, from one set of episodes to the next."""

    def __init__(self, spec: EnvSpec) -> None:
        self._spec, self._patience = spec, _PATIENCE
        self.serve: int | None = None
        """The action that has set a scene in motion."""
        self._known_from = math.inf  # the earliest step from which a stall went as foreseen
        self._played_on: Watch | None = None
        self._foreseen = 0.0  # what that stall is to pay in all
        self._may_serve_it = True

    def begin(self) -> None:
        """Before each set of episodes. One opponent leaves loops that another stays in."""
        self._played_on = None
        if self._spec.is_game:
            self._patience = _GAME_PATIENCE

    def to_play(self, watches: Mapping[int, Watch]) -> list[int]:
        """While one stall is played on, the other episodes wait for what it shows."""
        if not (alone := [i for i, watch in watches.items() if watch is self._played_on]):
            self._played_on = None  # It may have crashed.
        return alone or list(watches)

    def follow(self, watch: Watch, action: Any, step: Transition, reward: float) -> Ending | None:
        """Note a step, which earned the agent `reward`. Returns how to end it, if it is time."""
        known, watch.steps = len(watch.seen), watch.steps + 1
        watch.seen.add(hash((step.observation.frame.tobytes(), reward)))
        is_new, watch.override = len(watch.seen) > known, None
        if watch.trial:
            return self._try_serves(watch, watch.trial, step, reward, is_new=is_new)
        if is_new or step.terminated:
            self._acquit(watch)
            return None
        watch.repeats.append(reward)
        steps = len(watch.repeats)
        if self.serve is not None and steps % _SERVE_STEPS == 0 and not any(watch.repeats):
            watch.override = _if_legal(self.serve, step)
        if watch is self._played_on:
            self._play_on(watch, action, step)
        elif step.game_over or steps >= self._patience:
            if step.game_over or (rest := _rest(watch.repeats, step.steps_left)) is None:
                self._acquit(watch)
            elif watch.stalled_at >= self._known_from:
                self._begin_trial(watch, action, step, ending := Ending(rest, dict(step.info)))
                return None if watch.trial else ending
            elif not self._played_on:
                self._played_on, self._foreseen = watch, sum(watch.repeats) + rest
        return None

    def _play_on(self, watch: Watch, action: Any, step: Transition) -> None:
        is_long = len(watch.repeats) >= _LONG_STALL
        if not step.game_over:
            if is_long and self._may_serve_it:
                self._may_serve_it = False
                self._begin_trial(watch, action, step, Ending(0.0, {}, is_void=True))
        elif is_long and math.isclose(sum(watch.repeats), self._foreseen):
            # A game can hide only the count of its moves, which has now run its course.
            self._known_from = 0 if self._spec.is_game else watch.stalled_at
            self._played_on, self._may_serve_it = None, True
        else:
            self._acquit(watch)

    def _acquit(self, watch: Watch) -> None:
        """It was no stall, so one of that length may be none either."""
        if watch.repeats:
            self._patience, watch.repeats = max(self._patience, 2 * len(watch.repeats)), []
        if watch is self._played_on:
            self._played_on = None

    def _begin_trial(self, watch: Watch, action: Any, step: Transition, ending: Ending) -> None:
        """If it may be waiting for a serve."""
        if self._spec.is_game or self._spec.continuous or any(watch.repeats):
            return
        legal = (a for a in range(self._spec.action_size) if _if_legal(a, step) is not None)
        if others := deque(itertools.islice((a for a in legal if a != action), _MOST_SERVES)):
            watch.trial, watch.override = _ServeTrial(ending, int(action), others), others[0]

    def _try_serves(
        self, watch: Watch, trial: _ServeTrial, step: Transition, reward: float, *, is_new: bool
    ) -> Ending | None:
        """Unless an action sets the scene in motion, nothing that the trial earns counts."""
        trial.ending.reward -= reward
        trial.news.append(is_new)
        if step.game_over:
            return trial.ending
        if not trial.is_stirring and sum(trial.news) >= _MOVING_STEPS:
            trial.is_stirring, trial.news = True, []
        if trial.is_stirring and sum(trial.news) >= _STIRRED_STEPS:
            is_first, self.serve, self._may_serve_it = self.serve is None, trial.actions[0], True
            watch.trial, watch.repeats = None, []
            self._acquit(watch)
            return Ending(0.0, {}, is_void=True) if is_first else None
        if len(trial.news) < _SERVE_STEPS:
            in_turn = len(trial.news) % self._spec.action_size
            watch.override = _if_legal(in_turn if trial.is_stirring else trial.stuck_on, step)
            return None
        trial.actions.popleft()
        if not trial.actions:
            return trial.ending
        watch.override, trial.news, trial.is_stirring = _if_legal(trial.actions[0], step), [], False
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
