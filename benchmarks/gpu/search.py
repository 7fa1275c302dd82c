"""The search on the device, whose graph is replayed, against the CPU's and beside mctx."""

import os
import statistics
import timeit
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from networks import random_frames
from torch import Tensor

from gpu import emulation
from gpu.cases import CASES, CPU, error, settings, use_whole_float32
from gpu.report import Finding, at_least, at_most, equal
from gpu.updates import make_trainer
from mullzero.config import Config
from mullzero.data.records import Array
from mullzero.data.weights import Weights
from mullzero.models.precision import Precision
from mullzero.planner import Plan, Planner
from mullzero.search import Prediction, SearchConfig, search
from mullzero.search.comparison import CASES as COMPARED
from mullzero.search.comparison import compare_with_host
from mullzero.search.graph import POOLED_STREAMS, Tensors
from mullzero.spec import EnvSpec

_ROOTS = 32  # which no device pads, so that all draw the same noise
_STATES, _ACTIONS, _OUTCOMES, _CANDIDATES, _DISCOUNT = 4099, 18, 6, 16, 0.997

Search = Callable[[bool], Array]
"""Takes whether to explore, and returns the improved policies on the host."""


class _Searcher:
    """Plans as a GPU does, which on a CPU is emulated.

    A `reference` plans as a CPU does.
    """

    def __init__(
        self,
        case: tuple[Config, EnvSpec],
        weights: Weights,
        device: torch.device,
        precision: Precision,
        *,
        reference: bool = False,
    ) -> None:
        config, self._spec = case
        self._manner = nullcontext if reference else partial(_as_on_a_gpu, device)
        with self._manner():
            self.planner = Planner(
                self._spec,
                config.model,
                config.search,
                discount=config.targets.discount,
                device=device,
                precision=precision,
            )
        self.planner.load(weights)

    def plan(self, seed: int, masked: bool = False) -> Plan:
        spec, rng = self._spec, np.random.default_rng(seed)
        inputs, legal = random_frames(spec, (_ROOTS, *spec.input_shape), seed), None
        if masked:
            legal = np.arange(spec.action_size) >= rng.integers(spec.action_size, size=(_ROOTS, 1))
        with self._manner():
            return self.planner.plan(inputs, legal, rng)


def compare_kernels(device: torch.device) -> Iterator[Finding]:
    """The trial that a search makes at first use. Here a failure is an error, with its cause."""
    kernels = emulation.KERNELS
    if device != CPU:
        from mullzero.search import cuda

        kernels = cuda.KERNELS
    compare_with_host(kernels, device)
    yield Finding("searches that equal the host's", ", ".join(COMPARED))
    if device != CPU:
        compare_with_host(cuda.EXACT_KERNELS, device, exact=True)
        yield Finding("with an exact model too", "all of those")
    yield from _replay_chance(device)


def _replay_chance(device: torch.device) -> Iterator[Finding]:
    """Larger trees than the trial's, through a recording, and then with another trust."""
    rng = np.random.default_rng(0)
    table = torch.from_numpy(rng.standard_normal((_STATES, 2 + _ACTIONS + _OUTCOMES), np.float32))

    def predict(table: Tensor, s: Tensor, is_chance: Tensor) -> Prediction:
        reward, value, logits, odds = torch.split(table[s], [1, 1, _ACTIONS, _OUTCOMES], 1)
        outcomes = odds.relu() * is_chance[:, None]
        return Prediction(
            state=(s,), reward=reward[:, 0], value=value[:, 0], policy=logits, outcomes=outcomes
        )

    def step(table: Tensor, state: Tensors, action: Tensor, outcome: Tensor) -> Prediction:
        return predict(table, (state[0] * 31 + action + 19 * outcome) % _STATES, outcome < 0)

    def values(table: Tensor) -> Array:
        model, found = partial(step, table), []
        for first, trust in ((0, 1.0), (_ROOTS, 1.0), (0, 0.7), (_ROOTS, 0.7)):
            s = first + torch.arange(_ROOTS, device=table.device)
            config = SearchConfig(simulations=64, candidates=4, batch_rounds=True, trust=trust)
            start = model, predict(table, s, s < 0), config
            found.append(search(*start, discount=_DISCOUNT, explore=False).root_value)
        return np.array(found)

    expected = values(table)
    with _as_on_a_gpu(device), _counting("replay") as replays:
        unlike = 1 - np.isclose(values(table.to(device)), expected, atol=1e-4).mean()
    if device != CPU:  # each recording is replayed once to check it
        yield equal("with chance: replays", replays[0], 4)
    yield at_most("with chance: share of values unlike the CPU's", unlike, 0.05)


def replay_searches(case: str, device: torch.device) -> Iterator[Finding]:
    """A first call records. Then come new roots, and the same roots with new weights."""
    use_whole_float32()
    chosen, masked = settings(case, device), CASES[case].masked
    old, new = both = [make_trainer(*chosen, CPU, seed).weights() for seed in (0, 1)]
    on_cpu = [_Searcher(chosen, each, CPU, "fp32", reference=True).plan(1, masked) for each in both]
    yield at_least("share of plans that new weights change", _differing(*on_cpu), 0.9)
    precision: Precision
    for precision in ("fp32", "bf16"):
        (lasting := _Searcher(chosen, old, device, precision)).plan(0, masked)
        with _counting("capture_begin") as captures, _counting("replay") as replays:
            replayed = [lasting.plan(1, masked)]
            lasting.planner.load(new)
            replayed.append(lasting.plan(1, masked))
        if device != CPU:
            yield equal(f"{precision}: later captures, replays", (*captures, *replays), (0, 2))
        eager = [_Searcher(chosen, each, device, precision).plan(1, masked) for each in both]
        unlike = max(map(_differing, replayed, eager))
        yield at_most(f"{precision}: share of replayed plans unlike a first call's", unlike, 0)
        if precision == "fp32":  # where two actions nearly tie, rounding may grow another tree
            unlike = max(map(_differing, replayed, on_cpu))
            yield at_most("fp32: share of plans unlike the CPU's", unlike, 0.2)
        else:
            values = (np.array([p.network_value for p in plans]) for plans in (replayed, on_cpu))
            yield at_most("bf16: error of the network's values", error(*values), 0.2)


def evict_graphs(device: torch.device) -> Iterator[Finding]:
    """One graph stays in use while more come and go than torch has streams."""
    chosen = settings("dmc", device, "search.simulations=4")
    weights = make_trainer(*chosen, CPU).weights()
    lasting = _Searcher(chosen, weights, device, "bf16")
    first, unlike = lasting.plan(0), []
    for _ in range(2 if device == CPU else 2 * POOLED_STREAMS):
        _Searcher(chosen, weights, device, "bf16").plan(0)
        torch.cuda.empty_cache()
        unlike.append(_differing(lasting.plan(0), first))
    yield at_most("share of its plans that change", max(unlike), 0)


def fall_back(device: torch.device) -> Iterator[Finding]:
    """A model that waits for the GPU gets trees on the host, and leaves the process sound."""

    def plain(state: tuple[Tensor, ...], action: Tensor) -> Prediction:
        x = (state[0] + action[:, None]).sin()
        return Prediction(state=(x,), value=x[:, 0], policy=x, reward=x[:, 1])

    def waiting(state: tuple[Tensor, ...], action: Tensor) -> Prediction:
        return plain(state, action + int(action.min()) * 0)

    start = torch.arange(3.0 * _ROOTS, device=device).view(_ROOTS, 3)
    root = plain((start,), torch.zeros(_ROOTS, device=device))

    def values(model: Any) -> Array:
        with _as_on_a_gpu(device):
            return search(model, root, SearchConfig(), discount=0.9, explore=False).root_value

    expected = values(plain)  # first, so that the kernels' own trial is over
    with warnings.catch_warnings(record=True, action="always", category=RuntimeWarning) as caught:
        found = [values(waiting), values(waiting)]
    if device != CPU:
        yield equal("warnings", sum(each.category is RuntimeWarning for each in caught), 1)
        is_home = torch.cuda.current_stream() == torch.cuda.default_stream()
        yield equal("back on the default stream", is_home, True)
        torch.rand(1, device=device)  # these two raise while torch believes in a capture
        torch.cuda.empty_cache()
    found += [values(lambda *arguments: plain(*arguments)), values(plain)]  # a new graph, the old
    yield at_most("error against a graph", max(error(each, expected) for each in found), 1e-5)


def time_beside_mctx(device: torch.device) -> Iterator[Finding]:
    """Whole Gumbel searches, from roots on the device to results on the host.

    The model costs next to nothing: it looks its answers up in tables, the same for both.
    """
    roots, budgets = (32, (16,)) if device == CPU else (1536, (16, 200))
    rng, shape = np.random.default_rng(0), (_STATES, _ACTIONS)
    tables: list[Array] = [rng.standard_normal(n, np.float32) for n in (_STATES, _STATES, shape)]
    tables.append(rng.integers(_STATES, size=shape))  # after rewards, values and logits: successors
    times, policies = {}, {}
    with _as_on_a_gpu(device):  # before JAX starts, as its freeing of memory can spoil a capture
        for simulations in budgets:
            for rounds in (True, False):
                ours = _our_search(tables, roots, simulations, rounds, device)
                ms = times[simulations, rounds] = _milliseconds(ours)
                yield Finding(f"{roots} roots, {_title(simulations, rounds)}", f"{ms:.3g} ms")
            policies[simulations] = ours(False)
    if (jax_device := _jax_device(device)) is None:
        yield Finding("mctx", "not timed: it needs mctx, and a JAX for this device")
        return
    for simulations in budgets:
        theirs = _mctx_search(tables, roots, simulations, jax_device)
        ms = _milliseconds(theirs)
        yield Finding(f"mctx, {simulations} simulations", f"{ms:.3g} ms")
        for rounds in (True, False):
            speed = ms / times[simulations, rounds]
            yield Finding(f"speed, {_title(simulations, rounds)}", f"{speed:.3g} × mctx")
        alike = np.isclose(policies[simulations], theirs(False), atol=0.02).all(axis=1)
        yield at_least("share of policies like mctx's, with no noise", alike.mean(), 0.9)


def _our_search(
    tables: list[Array], roots: int, simulations: int, rounds: bool, device: torch.device
) -> Search:
    reward, value, logits, successor = (torch.from_numpy(table).to(device) for table in tables)
    config = SearchConfig(
        simulations=simulations, candidates=_CANDIDATES, q_range_floor=1e-8, batch_rounds=rounds
    )

    def predict(s: Tensor) -> Prediction:
        return Prediction(state=(s,), reward=reward[s], value=value[s], policy=logits[s])

    def step(state: tuple[Tensor, ...], action: Tensor) -> Prediction:
        return predict(successor[state[0], action])

    root, rng = predict(torch.arange(roots, device=device)), np.random.default_rng(0)
    run = partial(search, step, root, config, discount=_DISCOUNT, rng=rng)
    return lambda explore: run(explore=explore).policy


def _mctx_search(tables: list[Array], roots: int, simulations: int, device: Any) -> Search:
    import jax
    import mctx

    def step(tables: Any, _key: Any, action: Any, state: Any) -> Any:
        reward, value, logits, successor = tables
        s, discount = successor[state, action], jax.numpy.full(roots, _DISCOUNT)
        answer = {"reward": reward[s], "value": value[s], "prior_logits": logits[s]}
        return mctx.RecurrentFnOutput(discount=discount, **answer), s

    def run(tables: Any, key: Any, explore: bool) -> Any:
        s = jax.numpy.arange(roots)
        root = mctx.RootFnOutput(value=tables[1][s], prior_logits=tables[2][s], embedding=s)
        settings = {"max_num_considered_actions": _CANDIDATES, "gumbel_scale": float(explore)}
        found = mctx.gumbel_muzero_policy(tables, key, root, step, simulations, **settings)
        return found.action_weights

    compiled = jax.jit(run, static_argnums=2)
    arguments = jax.device_put((tables, jax.random.key(0)), device)
    return lambda explore: np.asarray(compiled(*arguments, explore))


def _jax_device(device: torch.device) -> Any:
    if not (find_spec("mctx") and find_spec("jax")):
        return None
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or it takes most of the GPU's memory
    import jax

    try:
        return jax.devices(device.type)[device.index or 0]
    except RuntimeError:
        return None


def _milliseconds(work: Search) -> float:
    """The median, once it is compiled and recorded."""
    return 1000 * statistics.median(timeit.repeat(partial(work, True), number=1, repeat=14)[3:])


def _title(simulations: int, rounds: bool) -> str:
    return f"{simulations} simulations{', batch_rounds' if rounds else ''}"


def _differing(found: Plan, expected: Plan) -> float:
    """The share of roots whose value or policy differs."""
    same = np.isclose(found.root_value, expected.root_value, rtol=1e-3, atol=1e-3)
    same &= np.isclose(found.policy, expected.policy, atol=0.02).all(axis=1)
    return float(1 - same.mean())


@contextmanager
def _as_on_a_gpu(device: torch.device) -> Iterator[None]:
    with (
        emulation.as_on_a_gpu() if device == CPU else nullcontext(),
        patch("mullzero.speedups.fast_model.interpret", return_value=None),
    ):
        yield


@contextmanager
def _counting(method: str) -> Iterator[list[int]]:
    """Counts the calls of a method of CUDA graphs, in a list of one."""
    count, original = [0], getattr(torch.cuda.CUDAGraph, method)

    def counted(*args: Any, **kwargs: Any) -> Any:
        count[0] += 1
        return original(*args, **kwargs)

    with patch.object(torch.cuda.CUDAGraph, method, counted):
        yield count
