"""A recorded update does what the plain one does, or is not used."""

import itertools
import math
import random
import runpy
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from models.cases import (
    BATCH_NORM,
    VARIANTS,
    VECTOR,
    assert_same_arrays,
    make_trainer,
    random_batch,
    scramble,
    train,
)
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mullzero.errors import DivergenceError
from mullzero.speedups import recorded_call, recording


@pytest.fixture(autouse=True)
def on_any_machine(monkeypatch):
    """Slow work is not recorded, and on a busy machine any first call can be slow."""
    monkeypatch.setattr(recorded_call, "_LONGEST_SECONDS", math.inf)


@pytest.fixture
def recorded_at_once(monkeypatch):
    """The second call records, and the third checks the recording and uses it."""
    monkeypatch.setattr(recorded_call, "PLAIN_CALLS", 1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("variant", "precision"), [*((name, "fp32") for name in VARIANTS), ("vector-deep", "bf16")]
)
def test_a_recorded_update_gives_the_same_bits(variant, precision, monkeypatch):
    settings = (*VARIANTS[variant], {"augmentation": True, "iql_weight": 0.7})
    plain = train(scramble(make_trainer(*settings, precision=precision)), range(4))
    monkeypatch.setattr(recorded_call, "PLAIN_CALLS", 1)
    recorded = train(scramble(make_trainer(*settings, precision=precision)), range(4))
    assert (plain.is_recorded, recorded.is_recorded) == (False, True)
    assert_same_arrays(recorded.state(), plain.state())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_recording_of_pairs_follows_how_many_cells_are_lit(precision, monkeypatch):
    def trained():
        trainer = scramble(make_trainer(*VARIANTS["pairs-gated"], precision=precision))
        for seed, share in enumerate([0.05, 0.05, 0.05, 1, 0.1, 0]):
            frames, *rest = random_batch(trainer.network.spec, seed=seed)
            is_lit = np.random.default_rng(seed).random(frames.shape) < share
            trainer.update(frames * is_lit, *rest)
        return trainer

    plain = trained()
    monkeypatch.setattr(recorded_call, "PLAIN_CALLS", 1)
    recorded = trained()
    assert (plain.is_recorded, recorded.is_recorded) == (False, True)
    assert_same_arrays(recorded.state(), plain.state())


def test_a_recording_follows_a_restore_a_divergence_and_another_batch_size(recorded_at_once):
    source = train(make_trainer(VECTOR, BATCH_NORM, seed=1), [9])
    trainer = train(make_trainer(VECTOR, BATCH_NORM), range(3))
    trainer.restore(source.state())
    frames, targets, weight = random_batch(VECTOR)
    with pytest.raises(DivergenceError, match="Update 2 is not finite"):
        trainer.update(frames * np.nan, targets, weight)
    for batch in (6, 4):
        found, metrics = trainer.update(*random_batch(VECTOR, batch))
        expected = source.backward(*random_batch(VECTOR, batch))
        assert trainer.is_recorded == (batch == 6)
        assert (found.metrics, metrics) == (expected.metrics, source.step())
        np.testing.assert_array_equal(found.priorities, expected.priorities)
    assert_same_arrays(trainer.state(), source.state())


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x if x.sum() > 0 else -x, "depends on a tensor's values"),
        (lambda x: x * float(x.numpy().sum()), "results differ"),
    ],
)
def test_work_that_cannot_be_recorded_goes_on_as_written(function, cause, recorded_at_once):
    x, total, expected = torch.zeros(2), torch.zeros(2), torch.zeros(2)
    work = recorded_call.RecordedCall(lambda: total.add_(function(x)), [total], gpu_tolerance=0)

    def feed():
        for value in (1, 2, -3, 4):
            expected.add_(function(x.fill_(value)))
            work()

    with pytest.warns(RuntimeWarning, match=f"not recorded.*{cause}"):
        feed()
    assert not work.is_recorded
    assert torch.equal(total, expected)


def test_work_that_takes_too_long_to_gain_is_not_recorded(recorded_at_once, monkeypatch):
    monkeypatch.setattr(recorded_call, "_LONGEST_SECONDS", -1)
    assert not train(make_trainer(VECTOR), range(4)).is_recorded


class Counting(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += torch.is_grad_enabled()
        return x


def test_on_a_cpu_a_users_class_runs_at_every_update_and_torchs_layers_are_recorded(
    recorded_at_once,
):
    own, stock = make_trainer(VECTOR), make_trainer(VECTOR)
    own.network.encoder.append(counting := Counting())
    stock.network.encoder.append(nn.SiLU())
    assert (train(own, range(5)).is_recorded, counting.calls) == (False, 5)
    assert train(stock, range(5)).is_recorded


TALLY = {"calls": 0}


class Own(nn.Module):
    def __init__(self, effect):
        super().__init__()
        self.effect, self.counter, self.rng = effect, itertools.count(), np.random.default_rng(0)
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, x):
        self.effect(self)
        return x


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("effect", "cause"),
    [
        (lambda own: None, None),
        (lambda own: own.seen.add_(0), None),
        (lambda own: vars(own).setdefault("cache", torch.ones(1)), None),
        (lambda own: setattr(own, "calls", getattr(own, "calls", 0) + 1), "`calls` of Own"),
        (lambda own: next(own.counter), "`counter` of Own"),
        (lambda own: own.rng.random(), "`rng` of Own"),
        (lambda own: TALLY.update(calls=TALLY["calls"] + 1), "TALLY"),
        (lambda own: random.random(), "`random`"),
        (lambda own: torch.rand(()), "torch's generator"),
    ],
)
def test_a_users_class_gets_a_gpus_graph_unless_python_keeps_its_state(monkeypatch, effect, cause):
    monkeypatch.setattr(recorded_call, "PLAIN_CALLS", 2)
    monkeypatch.setattr(recorded_call, "capture_cuda_graph", lambda function, _: function)
    monkeypatch.setitem(sys.modules, __name__, SimpleNamespace(TALLY=TALLY))
    trainer = make_trainer(VECTOR, {"normalize_observations": False})
    trainer.network.encoder.append(Own(effect))
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "is_cuda", True)
        train(trainer, [0])
    with pytest.warns(RuntimeWarning, match=f"not recorded.*{cause}") if cause else nullcontext():
        train(trainer, range(1, 4))
    assert trainer.is_recorded == (cause is None)


def test_without_torchscript_updates_go_on_as_plain_calls(recorded_at_once, monkeypatch):
    monkeypatch.delattr(torch, "Value")
    monkeypatch.delattr(torch._C, "Graph")
    monkeypatch.setattr(recorded_call, "record", runpy.run_path(recording.__file__)["record"])
    with pytest.warns(RuntimeWarning, match="not recorded"):
        assert train(make_trainer(VECTOR), range(3)).updates == 3


def test_a_gpus_recording_may_differ_by_rounding_but_not_by_more(recorded_at_once, monkeypatch):
    def trained(error):
        def capture(function, inputs):
            function(inputs)
            return lambda fresh: (function(fresh), trainer.gradient.mul_(1 + error))

        monkeypatch.setattr(recorded_call, "capture_cuda_graph", capture)
        trainer = make_trainer(VECTOR, BATCH_NORM | {"normalize_observations": False})
        with monkeypatch.context() as patch:
            patch.setattr(torch.Tensor, "is_cuda", True)
            train(trainer, [0])
        return train(trainer, range(1, 4))

    close = trained(1e-6)
    with pytest.warns(RuntimeWarning, match="results differ"):
        far = trained(0.1)
    assert (close.is_recorded, far.is_recorded) == (True, False)
    torch.testing.assert_close(close.gradient, far.gradient, rtol=0, atol=1e-3)
    assert close.network.policy[-3].num_batches_tracked == 4


class Traffic(TorchDispatchMode):
    """Counts what crosses between the host and the `meta` device, whose tensors hold no numbers."""

    uploads = downloads = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        devices = [x.device.type for x in tree_leaves(args) if isinstance(x, torch.Tensor)]
        if func is torch.ops.aten._to_copy.default:
            devices.insert(0, kwargs.get("device", args[0].device).type)
        elif func is not torch.ops.aten.copy_.default:
            return func(*args, **kwargs)  # raises if it needs a value from the device
        self.uploads += devices == ["meta", "cpu"]
        if devices == ["cpu", "meta"]:
            self.downloads += 1
            return torch.zeros_like(args[0], device="cpu")
        return func(*args, **kwargs)


@pytest.mark.parametrize("variant", ["vector", "camera", "waves"])
def test_an_update_makes_one_upload_and_one_download_and_a_snapshot_one_download(variant):
    spec, model = VARIANTS[variant]
    trainer = make_trainer(spec, model, {"augmentation": True}, device=torch.device("meta"))
    with Traffic():
        trainer.update(*random_batch(spec))
    with Traffic() as update:
        trainer.update(*random_batch(spec))
    with Traffic() as snapshot:
        trainer.weights()
    assert (update.uploads, update.downloads) == (1, 1)
    assert (snapshot.uploads, snapshot.downloads) == (0, 1)


def test_a_snapshot_from_a_device_is_unpacked_whole(monkeypatch):
    trainer = train(make_trainer(VECTOR, BATCH_NORM), [0])
    expected = trainer.state() | trainer.gradients()
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    assert_same_arrays(trainer.state() | trainer.gradients(), expected)


def test_bfloat16_trains_every_weight_and_leaves_the_heads_outputs_in_float32():
    exact, rounded = (scramble(make_trainer(VECTOR, precision=name)) for name in ("fp32", "bf16"))
    network, dtypes = rounded.network, {}
    heads = {"value": network.values[0], "policy": network.policy, "reward": network.reward.ending}
    for name, part in (heads | {"hidden": network.policy[0]}).items():
        part.register_forward_hook(lambda _, __, y, name=name: dtypes.update({name: y.dtype}))
    for trainer in (exact, rounded):
        trainer.backward(*random_batch(VECTOR, batch=32))
    assert dtypes == dict.fromkeys(heads, torch.float32) | {"hidden": torch.bfloat16}
    for (name, found), wanted in zip(
        network.named_parameters(), exact.network.parameters(), strict=True
    ):
        assert torch.cosine_similarity(found.grad.flatten(), wanted.grad.flatten(), 0) > 0.95, name
