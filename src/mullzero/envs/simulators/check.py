"""Before a run with the rules: do restored states play as the real ones did?"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import pairwise, takewhile
from typing import NamedTuple, TypeVar

import numpy as np

from mullzero.config.env import EnvConfig
from mullzero.data.records import Array
from mullzero.envs.environment import Observation, Transition
from mullzero.envs.games import openspiel
from mullzero.envs.instance import Instance
from mullzero.envs.simulators.opening import open_simulator
from mullzero.envs.simulators.symmetries import find_symmetries
from mullzero.envs.states.generators import global_generators_kept
from mullzero.envs.states.layers import CORE
from mullzero.envs.states.sampling import Move
from mullzero.envs.states.snapshot import Snapshot
from mullzero.envs.trials import difference, random_action, view_of
from mullzero.errors import CrashError, EnvError, UsageError
from mullzero.spec import EnvSpec

T = TypeVar("T")

_FEWEST_EPISODES, _FEWEST_STEPS, _LONGEST_EPISODE = 4, 300, 1_100
_SECONDS = 4.0
"""For playing, so that a slow environment is checked on fewer steps."""
_COMPARED_STARTS, _EXTRA_SECONDS = 32, 1.0
"""To try other draws, and to look for a hidden start. Each may take so long."""
_STARTS = 128
"""Enough for some to be images of others, where they are random."""
_REDRAWS, _STEPS_TO_SHOW = 24, 12
_MOST_CRASHES = 3
_OTHER_SEED = 1 << 20
_LEARN = "Or else set search.model=learned."


class _Move(NamedTuple):
    before: Observation
    action: Array
    step: Transition
    number: int  # in its episode, from 1
    seed: int  # of the generators, for this step

    def again(self, seed: int, samples: int = 1) -> Move:
        assert self.before.state
        return Move(self.before.state, self.before.frame, self.action, seed, samples)


def checked_rules(config: EnvConfig, spec: EnvSpec) -> EnvSpec:
    """The spec of a run that searches with the rules: a game's has the symmetries that they allow.

    Raises UsageError, which names the environment, if its rules cannot be searched.
    """
    if not spec.rules and config.id.startswith(openspiel.PREFIX):
        raise _refusal(
            config,
            "its state holds what the player is not shown, and the search would read that. Choose "
            "a game of perfect information",
        )
    if not spec.rules:
        raise _refusal(config, "it has no methods get_state() and set_state(state). Add both")
    if config.instances and spec.rules == "methods":
        raise _refusal(
            config,
            "each service that searches needs a spare instance, which "
            f"env.instances={config.instances} does not allow. Unset that",
        )
    with global_generators_kept(), closing(Instance()) as real:
        try:
            moves = _play(config, spec, real)
            if spec.rules == "methods":
                if _replay(config, spec, moves, real):
                    spec = spec.model_copy(update={"has_chance": True})
                with suppress(CrashError):  # of a flaky one, which has been judged above
                    _refuse_a_hidden_start(config, spec, real)
        except EnvError as error:
            raise UsageError(
                f"The state of {config.id} cannot be taken and restored, which "
                f"search.model=rules needs. {error}"
            ) from None
    starts = [move.before for move in moves if move.number == 1]
    if logs := _logs(starts):
        raise _refusal(
            config,
            f"its state grows with every episode, by {', '.join(logs)}, and replay keeps one for "
            "each step. Take that wrapper off, or give it a get_state and a set_state without it",
        )
    sizes = [len(move.before.state or b"") for move in moves]
    spec = spec.model_copy(update={"state_bytes": sum(sizes) // len(sizes)})
    if config.symmetries or not (spec.is_game or spec.rules == "openspiel"):
        return spec  # Random play may never reach the goal of a task, and miss that it is lopsided.
    uncut = config.model_copy(update={"max_episode_steps": None})
    with open_simulator(uncut, spec, training=True) as simulator:
        return spec.model_copy(update={"symmetries": find_symmetries(simulator, spec, starts)})


def _play(config: EnvConfig, spec: EnvSpec, real: Instance) -> list[_Move]:
    """Random episodes, each of its own seed."""
    moves, rng, seed, crashes = list[_Move](), np.random.default_rng(0), 0, 0
    only_starts = spec.rules == "openspiel"  # whose states restore by their history
    real.open(config, real, training=True, states=True)
    deadline = time.monotonic() + _SECONDS
    while seed < (_STARTS if only_starts else _FEWEST_EPISODES) or (
        len(moves) < _FEWEST_STEPS and not only_starts
    ):
        try:
            if not real.user:
                real.open(config, real, training=True, states=True)
            share = time.monotonic() + _SECONDS / _FEWEST_EPISODES
            for move in _episode(spec, real, seed, rng):
                moves.append(move)
                if only_starts or time.monotonic() > share:
                    break
        except CrashError:
            real.discard()
            crashes += 1
            if crashes > _MOST_CRASHES + config.crash_rate * len(moves) or not config.crash_rate:
                raise
        seed += 1
        if moves and time.monotonic() > deadline:
            break
    return moves


def _episode(spec: EnvSpec, real: Instance, seed: int, rng: np.random.Generator) -> Iterator[_Move]:
    seen: Observation = real.begin("reset", seed=seed)()
    for number in range(1, _LONGEST_EPISODE + 1):
        action, luck = random_action(spec, seen, rng), int(rng.integers(2**63))
        real.begin("reseed", luck)()
        step: Transition = real.begin("step", action)()
        yield _Move(seen, action, step, number, luck)
        if step.terminated or step.truncated:
            return
        seen = step.observation


def _replay(config: EnvConfig, spec: EnvSpec, moves: list[_Move], real: Instance) -> bool:
    """In a second instance and out of order, so that nothing left over can help.

    Returns whether other random numbers then gave other results.
    """
    before = real.begin("state")() if real.user else None
    with closing(Instance()) as spare:
        crashes, shuffled = 0, [moves[i] for i in np.random.default_rng(0).permutation(len(moves))]
        for move in shuffled:
            try:
                ((step,),) = _simulate(config, spare, [move.again(move.seed)])
            except CrashError:
                crashes += 1
                if crashes > config.crash_rate * len(moves):
                    raise
                continue
            if unlike := difference(step, move.step):
                raise _unrestored(config, spare, unlike, move)
        has_chance = _redraw(config, spec, spare, shuffled)
        if before and real.begin("state")() != before:
            raise _refusal(
                config,
                "its instances share their state, so a search would move the real one. Keep the "
                "state in each instance, or set env.subprocesses=true",
            )
    return has_chance


def _simulate(config: EnvConfig, spare: Instance, moves: list[Move]) -> list[list[Transition]]:
    try:
        if not spare.user:
            spare.open(config, spare, training=True)
            spare.begin("reset", seed=_OTHER_SEED)()
        samples: list[list[Transition]] = spare.begin("simulate", moves)()
    except CrashError:
        spare.discard()
        raise
    return samples


def _redraw(config: EnvConfig, spec: EnvSpec, spare: Instance, moves: list[_Move]) -> bool:
    """Whether any of them has several outcomes. Those that look alike must go on alike."""
    has_chance = False
    for seed, move in _for_a_while(enumerate(moves)):
        with suppress(CrashError):  # of a flaky one, which has been judged
            (samples,) = _simulate(config, spare, [move.again(seed, _REDRAWS)])
            has_chance |= any(difference(sample, move.step) for sample in samples)
            firsts: dict[tuple[bytes, float], Transition] = {}
            for sample in (each for each in samples if not (each.terminated or each.truncated)):
                first = firsts.setdefault((view_of(sample.observation), sample.reward), sample)
                if first.observation.state != sample.observation.state:
                    _refuse_a_hidden_draw(config, spec, spare, [first, sample], seed)
                    break
    return has_chance


def _refuse_a_hidden_draw(
    config: EnvConfig, spec: EnvSpec, spare: Instance, pair: list[Transition], seed: int
) -> None:
    """Go on from both with the same actions and the same luck."""
    rng = np.random.default_rng(seed)
    for _ in range(_STEPS_TO_SHOW):
        action, luck = random_action(spec, pair[0].observation, rng), int(rng.integers(2**63))
        moves = [_Move(each.observation, action, each, 0, luck).again(luck) for each in pair]
        pair = [step for (step,) in _simulate(config, spare, moves)]
        if unlike := difference(*pair):
            raise _refusal(
                config,
                "a step draws something that is hidden from the agent, and the search would read "
                f"it. Two outcomes that looked alike later gave another {unlike}. Show it in the "
                "observation, or draw it only in the step that uses it",
            )
        if pair[0].terminated or pair[0].truncated:
            return


def _refuse_a_hidden_start(config: EnvConfig, spec: EnvSpec, real: Instance) -> None:
    """Make the same moves from starts that look the same, and whose states differ."""
    firsts: dict[bytes, tuple[int, bytes | None]] = {}
    for seed in _for_a_while(range(_COMPARED_STARTS if real.user else 0)):
        seen: Observation = real.begin("reset", seed=seed)()
        earlier, state = firsts.setdefault(view_of(seen), (seed, seen.state))
        if state == seen.state:
            continue
        one, other = (
            [*_for_a_while(_episode(spec, real, each, np.random.default_rng(seed)))]
            for each in (earlier, seed)
        )
        for first, second in zip(one, other, strict=False):
            if unlike := difference(first.step, second.step):
                raise _refusal(
                    config,
                    "its random start is hidden from the agent, and the search would read it. Two "
                    f"episodes that began alike gave another {unlike} at step {first.number}, "
                    "after the same actions. Show that start in the observation",
                )


def _for_a_while(items: Iterable[T]) -> Iterator[T]:
    deadline = time.monotonic() + _EXTRA_SECONDS
    yield from takewhile(lambda _: time.monotonic() < deadline, items)


def _logs(starts: list[Observation]) -> list[str]:
    """The wrappers' lists that no reset clears."""
    lengths = defaultdict[str, list[int]](list)
    for start in starts:
        for name, saved in Snapshot.decode(start.state or b"").layers.items():
            for key, value in saved.items() if name != CORE and isinstance(saved, dict) else ():
                if isinstance(value, list):
                    lengths[f"{name}.{key}"].append(len(value))
    return [
        name
        for name, counts in lengths.items()
        if len(counts) >= _FEWEST_EPISODES and all(a < b for a, b in pairwise(counts))
    ]


def _unrestored(config: EnvConfig, spare: Instance, unlike: str, move: _Move) -> UsageError:
    remedy = (
        "get_state() must give all that step() reads, and set_state() put all of it back. "
        "Chance must come from np_random"
    )
    with suppress(EnvError):
        if unsaved := spare.begin("unsaved")():
            remedy = (
                f"A wrapper's numbers, arrays and containers are restored, but not "
                f"{', '.join(unsaved)}. Give that wrapper a get_state and a set_state. And {remedy}"
            )
    return _refusal(
        config,
        f"its state does not restore. In a second instance, step {move.number} of an episode gave "
        f"another {unlike}. {remedy}",
    )


def _refusal(config: EnvConfig, reason: str) -> UsageError:
    return UsageError(f"{config.id} cannot be searched with its rules: {reason}. {_LEARN}")
