"""Compiled networks compute what plain ones do, or are not used.

Only `scripts/check-gpu` generates kernels, which takes a minute. Here the networks are traced.
"""

from functools import partial

import numpy as np
import pytest
import torch
from models.cases import CPU, make_trainer, random_inputs, scramble, train

from mullzero.config import load_config
from mullzero.spec import EnvSpec
from mullzero.speedups import recorded_call, repays_compiling, search_model

SCREEN = EnvSpec(frame_shape=(3, 8, 8), frame_stack=4, action_size=3)
MODEL = {"channels": 8, "conv_blocks": 0, "normalization": "batch"}


@pytest.fixture(autouse=True)
def at_once(monkeypatch):
    monkeypatch.setattr(recorded_call, "PLAIN_CALLS", 1)
    # A CPU's recording is another matter.
    monkeypatch.setattr(recorded_call, "_LONGEST_SECONDS", -1)


@pytest.fixture
def graphs(monkeypatch):
    """What is handed to the compiler."""
    seen = []

    def backend(graph, _inputs):
        seen.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    return seen


def imagine(model, roots):
    with torch.inference_mode():
        root = model.root(random_inputs(SCREEN, roots), np.random.default_rng(0))
        step = model(root.state, torch.arange(roots) % 3)
    return step.value, step.policy, step.reward


def search_models():
    networks = {each: scramble(make_trainer(SCREEN, MODEL)).network for each in (False, True)}
    return [search_model(x, torch.float32, CPU, compiles=each) for each, x in networks.items()]


def test_only_a_long_run_of_a_large_network_on_a_gpu_is_compiled():
    def repays(preset, *overrides, device="cuda"):
        frame = (3, 96, 96) if preset == "atari" else (24,)
        spec = EnvSpec(frame_shape=frame, frame_stack=4, action_size=6)
        return repays_compiling(load_config(preset, overrides), spec, torch.device(device))

    assert repays("atari")
    assert not repays("atari", device="cpu")
    assert not repays("atari", "budget.env_steps=5000", "budget.offline_updates=0")
    assert not repays("dmc")


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_compiled_updates_learn_the_same_with_twelve_channels_padded(graphs):
    plain, compiled = (
        train(scramble(make_trainer(SCREEN, MODEL, compiles=each)), [0]) for each in (False, True)
    )
    with torch.autocast("cpu", enabled=False, cache_enabled=False):  # as under a capture
        train(compiled, [1])
    traced = len(graphs)
    train(compiled, [2])
    assert (plain.is_compiled, compiled.is_compiled, len(graphs)) == (False, True, traced)
    assert "(0, 0, 0, 0, 0, 4)" in graphs[0].code
    train(plain, [1, 2])
    torch.testing.assert_close(compiled.gradient, plain.gradient, rtol=0, atol=1e-4)
    torch.testing.assert_close(compiled.statistics, plain.statistics, rtol=0, atol=1e-3)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_search_compiles_once_for_all_sizes_and_follows_new_weights(graphs):
    plain, compiled = search_models()
    torch.testing.assert_close(imagine(compiled, 24), imagine(plain, 24))
    traced, weights = len(graphs), scramble(make_trainer(SCREEN, MODEL, seed=1)).weights()
    for model in (plain, compiled):
        model.load(weights)
    torch.testing.assert_close(imagine(compiled, 16), imagine(plain, 16))
    assert len(graphs) == traced >= 3


def absent(*_):
    raise RuntimeError("No C compiler.")


@pytest.mark.parametrize(
    ("compile_", "cause"),
    [
        (lambda method, **_: absent, "No C compiler"),
        (lambda method, **_: lambda x, *rest: method(x.flip(0), *rest), "results differ"),
    ],
)
def test_plain_calls_take_over_from_a_compiler_that_fails_or_errs(monkeypatch, compile_, cause):
    monkeypatch.setattr(torch, "compile", compile_)
    with pytest.warns(RuntimeWarning, match=f"Updates are not compiled.*{cause}"):
        trainer = train(scramble(make_trainer(SCREEN, MODEL, compiles=True)), range(3))
    assert not trainer.is_compiled
    expected = train(scramble(make_trainer(SCREEN, MODEL)), range(3))
    assert torch.equal(trainer.gradient, expected.gradient)
    plain, compiled = search_models()
    with pytest.warns(RuntimeWarning, match=f"network is not compiled.*{cause}"):
        found = imagine(compiled, 8)
    torch.testing.assert_close(found, imagine(plain, 8), rtol=0, atol=0)
