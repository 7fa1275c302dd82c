"""The compiled form of a network, against torch."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from models.cases import (
    ARM,
    BATCH_NORM,
    CPU,
    PREFIX,
    VARIANTS,
    VECTOR,
    make_trainer,
    plain_model,
    random_inputs,
    scramble,
)
from torch import nn
from torch.nn import functional

from mullzero.config.search import SearchConfig
from mullzero.models import build_network
from mullzero.planner import Planner
from mullzero.search import search
from mullzero.search.model import CompiledModel, blank_answer
from mullzero.speedups import search_model
from mullzero.speedups.interpreter import run
from mullzero.speedups.tracing import Trace, UntraceableError

ODD_SIZES = {"latent_size": 7, "hidden_size": 13, "head_size": 5, "action_embedding": 3}
CASES = {name: VARIANTS[name] for name in ("vector", "steering", "arm", "grid-flat")} | {
    "twin": (VECTOR, BATCH_NORM | ODD_SIZES | {"state_norm": True, "value_heads": 2}),
    "gated": (VECTOR, ODD_SIZES | {"gated_dynamics": True, "state_norm": "layer"}),
    "bare": (ARM, {"encoder_layers": 0, "head_layers": 0}),
}


def rng():
    return np.random.default_rng(0)


def planners(spec, settings, **options):
    """One that may interpret its network, and one that must use torch."""
    trainer = scramble(make_trainer(spec, settings))
    config = SearchConfig(simulations=9, candidates=4, **options)
    pair = [Planner(spec, trainer.network.config, config, discount=0.9, device=CPU) for _ in "ab"]
    assert pair[0]._model.interpreted
    pair[1]._model.interpreted = None
    for planner in pair:
        planner.load(trainer.weights())
    return pair


def evaluate(function, x):
    """What the program of a function of one tensor gives for all its rows."""
    trace = Trace(lambda row: (function(row), row[:, 0], row[:, 0]), x[:1].clone())
    rows, found = np.arange(len(x)), np.empty((len(x), trace.widths[0]), np.float32)
    ask = rows, rows, np.empty((0, 0), np.float32), np.zeros(len(x), np.float32)
    run((trace.program,) * 2, x.numpy(), ask, found, blank_answer(len(x), 0))
    return torch.from_numpy(found)


@pytest.mark.parametrize("options", [{}, {"batch_rounds": True}, {"algorithm": "puct"}], ids=str)
@pytest.mark.parametrize("case", CASES)
def test_searches_are_those_of_torch(case, options):
    spec, settings = CASES[case]
    inputs = random_inputs(spec, 19)
    legal = None if spec.continuous else np.arange(19)[:, None] % 4 != np.arange(3)
    (ours, our_values), (theirs, values) = (
        planner.search(inputs, legal, rng()) for planner in planners(spec, settings, **options)
    )
    np.testing.assert_array_equal(ours.visits, theirs.visits)
    np.testing.assert_allclose(our_values, values, rtol=1e-4, atol=1e-4)
    for name in ("action", "policy", "candidates", "root_value", "q_values"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-3, atol=1e-3)


def test_a_root_gets_the_same_plan_in_any_batch():
    planner, inputs = planners(VECTOR, {})[0], random_inputs(VECTOR, 35)
    together = planner.plan(inputs, None, rng(), explore=False)
    for row in (0, 15, 16, 34):
        alone = planner.plan(inputs[row : row + 1], None, rng(), explore=False)
        torch.testing.assert_close(vars(alone), vars(together[row : row + 1]), rtol=0, atol=0)


def test_a_batch_that_is_too_large_goes_to_torch():
    (planner, reference), inputs = planners(VECTOR, {}), random_inputs(VECTOR, 20)
    planner._model.interpreted.most_roots = 16
    expected = reference.values(inputs, rng())
    np.testing.assert_array_equal(planner.values(inputs, rng()), expected)
    assert (planner.values(inputs[:16], rng()) != expected[:16]).any()


def test_inputs_far_from_zero_keep_their_digits():
    pair, weights = planners(VECTOR, {}), scramble(make_trainer(VECTOR)).weights()
    weights["inputs.mean"][:], weights["inputs.variance"][:] = 1e6 + 0.03, 0.01
    inputs = 1e6 + np.arange(-4, 4, dtype=np.float32).reshape(2, 4) / 16
    for planner in pair:
        planner.load(weights)
    np.testing.assert_allclose(*(planner.values(inputs, rng()) for planner in pair), atol=1e-4)


@pytest.mark.parametrize("part", ["encoder.", "action_encoder.", "dynamics.", "reward.", "policy."])
@pytest.mark.parametrize("spec", [VECTOR, ARM])
def test_a_nan_in_any_part_is_reported(spec, part):
    planner, weights = planners(spec, {})[0], scramble(make_trainer(spec)).weights()
    next(array for name, array in weights.items() if name.startswith(part)).flat[0] = np.nan
    planner.load(weights)
    with pytest.raises(ValueError, match="NaN or an infinity in the search of root 0"):
        planner.plan(random_inputs(spec, 2), None, rng())


def test_a_nan_among_the_inputs_stays_with_its_root():
    planner, inputs = planners(VECTOR, {})[0], random_inputs(VECTOR, 3)
    inputs[2, 1] = np.nan
    with pytest.raises(ValueError, match="root 2"):
        planner.plan(inputs, None, rng())
    assert np.isfinite(planner.plan(inputs[:2], None, rng()).root_value).all()


@pytest.mark.parametrize(
    "function", [torch.tanh, torch.relu, torch.expm1, torch.abs, functional.softplus]
)
def test_functions_hold_over_the_whole_range(function):
    extremes = torch.tensor([0, 1e-8, 100, 1e30, torch.inf, torch.nan])
    x = torch.cat([torch.linspace(0, 88, 2000), extremes])[:, None] * torch.tensor([1, -1])
    found = evaluate(function, x)
    torch.testing.assert_close(found, function(x), rtol=1e-6, atol=3e-7, equal_nan=True)


def test_a_mask_is_traced_exactly():
    def function(x):
        return torch.where(x >= 0.5, x, -1e30 * (2 - x))

    x = torch.tensor([[0, 0.49999997, 0.5, 1, torch.nan]])
    torch.testing.assert_close(evaluate(function, x), function(x), rtol=0, atol=0, equal_nan=True)


def test_a_change_in_place_reaches_views_and_spares_copies():
    def function(x):
        view, copy, joined = x[:, 1:], x.clone(), torch.cat([x, x], dim=1)
        x.mul_(2)
        return torch.cat([view, copy.add_(1), joined, x], dim=1)

    x = torch.arange(12.0).view(4, 3)
    torch.testing.assert_close(evaluate(function, x), function(x.clone()))


@pytest.mark.parametrize(
    "function",
    [
        torch.sin,
        lambda x: x * (x >= 0),
        lambda x: x if x.sum(1) else -x,
        lambda x: x + torch.randn(2),
        lambda x: x * torch.ones(1).item(),
        lambda x: torch.add(x, x, alpha=2),
        lambda x: torch.zeros(1, 2).add_(x),
        lambda x: functional.linear(x, x),
        lambda x: x.bfloat16().float(),
        lambda x: x[:, torch.tensor([1, 0])],
    ],
)
def test_what_has_no_instruction_is_refused(function):
    with pytest.raises(UntraceableError):
        evaluate(function, torch.ones(1, 2))


@pytest.mark.parametrize(
    ("spec", "settings"),
    [VARIANTS["grid"], (VECTOR, PREFIX), (ARM, {"value_heads": 3}), (ARM, {"hidden_size": 12_000})],
)
def test_other_networks_stay_with_torch(spec, settings):
    config = plain_model(projector_size=4, projection_size=4, predictor_size=4, **settings)
    network = build_network(spec, config, device=CPU, seed=0)
    assert search_model(network, torch.float32, CPU).interpreted is None


@pytest.mark.parametrize(("layer", "known"), [(nn.LayerNorm(64), True), (nn.Mish(), False)])
def test_the_program_follows_the_modules(layer, known):
    network = scramble(make_trainer(VECTOR)).network
    network.state_norm = layer
    model, inputs = search_model(network, torch.float32, CPU), random_inputs(VECTOR, 2)
    interpreted = model.interpreted
    assert bool(interpreted) == known
    if known:
        expected = model.root(inputs, rng()).value
        np.testing.assert_allclose(interpreted.root(inputs).value, expected, rtol=1e-4, atol=1e-4)


def test_loading_the_kernels_starts_no_thread_and_leaves_none_to_load():
    program = """
import numpy as np, psutil, torch
from mullzero.runs.completing import training_config
from mullzero.envs import describe
from mullzero.speedups.interpreted import load_kernels, run
from mullzero.planner import Planner
from mullzero.search.kernels import advance, summarize
from mullzero.search.loop import _loop

threads = psutil.Process().num_threads()
load_kernels()
assert psutil.Process().num_threads() == threads
loaded = [kernel.signatures for kernel in (run, advance, summarize, _loop)]
for preset in ("cartpole", "pendulum"):
    config = training_config(preset, [])
    spec = describe(config.env)
    planner = Planner(spec, config.model, config.search, discount=1, device=torch.device("cpu"))
    planner.plan(np.zeros((3, *spec.input_shape)), None, np.random.default_rng())
assert [kernel.signatures for kernel in (run, advance, summarize, _loop)] == loaded
"""
    threads = {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", program], env=os.environ | threads, check=True)


def test_a_kernel_is_never_called_with_types_that_it_was_not_compiled_for():
    model, config = (
        planners(VECTOR, {})[0]._model.interpreted,
        SearchConfig(c_visit=50, q_range_floor=1),
    )
    root, (step, program, _) = model.root(random_inputs(VECTOR, 2)), model.compiled
    search(model.compiled, root, config, discount=1)
    doubled = CompiledModel(step, (tuple(x.astype(np.float64) for x in program[0]),) * 2)
    with pytest.raises(TypeError, match="compiled for other types"):
        search(doubled, root, config, discount=1)
