from pathlib import Path

import numpy as np
import pytest
import torch
from models.cases import (
    ARM,
    CPU,
    GRID,
    PREFIX,
    VARIANTS,
    VECTOR,
    assert_same_arrays,
    make_trainer,
    plain_model,
    random_inputs,
    scramble,
    train,
)
from torch import nn

from mullzero.algorithm.unroll import unroll
from mullzero.config.search import SearchConfig
from mullzero.errors import UsageError
from mullzero.models import build_network
from mullzero.models.distributions.gaussian import SquashedGaussian
from mullzero.planner import Planner
from mullzero.search import search
from mullzero.spec import EnvSpec
from mullzero.speedups import search_model


def make_planner(trainer, **options):
    network, options = trainer.network, {"discount": 0.9, "device": CPU} | options
    config = SearchConfig(simulations=6, candidates=4)
    planner = Planner(network.spec, network.config, config, **options)
    planner.load(trainer.weights())
    return planner


def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("variant", VARIANTS)
@torch.no_grad()
def test_the_search_sees_what_the_learner_unrolls(variant):
    spec, settings = VARIANTS[variant]
    trainer = scramble(make_trainer(spec, settings))
    network, inputs = trainer.network.eval(), random_inputs(spec, 2)
    actions = torch.tensor([[0, 2], [1, 1], [2, 0], [0, 1], [1, 2]])
    if spec.continuous:
        actions = torch.linspace(-1, 1, 10 * spec.action_size).view(5, 2, -1)
    learned = unroll(network, torch.tensor(inputs), actions, None)

    model = search_model(
        build_network(spec, network.config, device=CPU, seed=1), torch.float32, CPU
    )
    model.load(trainer.weights())
    seen = [model.root(inputs, rng())]
    for action in actions:
        seen.append(model(seen[-1].state, action))

    rewards = torch.stack([step.reward for step in seen[1:]])
    sums = torch.cat([part.cumsum(0) for part in rewards.split(network.config.reward_horizon)])
    policy = learned.policy
    if spec.continuous:
        gaussian = SquashedGaussian.from_outputs(policy)
        policy = torch.cat([gaussian.mean, gaussian.std], dim=-1)
    value = network.value_scalar.decode(learned.value).amin(0)
    torch.testing.assert_close(
        (sums, torch.stack([s.value for s in seen]), torch.stack([s.policy for s in seen])),
        (network.reward_scalar.decode(learned.reward), value, policy),
        rtol=1e-3,
        atol=1e-3,
    )


class Recite(nn.Module):
    """A reward head that says the given scalars, one a call, in symlog."""

    def __init__(self, scalars):
        super().__init__()
        self.outputs = iter(torch.tensor(scalars).log1p())

    def forward(self, features):
        return next(self.outputs).expand(len(features), 1)


def test_the_tree_recovers_rewards_from_prefixes_that_reset():
    corridor = EnvSpec(frame_shape=(1,), action_size=1)
    config = plain_model(value_prefix=True, prefix_horizon=3, scalar_head="symlog")
    network = build_network(corridor, config, device=CPU, seed=0)
    network.reward.ending = Recite([1.0, 1, 3, 1, 4])
    model = search_model(network, torch.float32, CPU)
    root = model.root(random_inputs(corridor, 1), rng())
    found = search(model, root, SearchConfig(simulations=5), discount=0.9, rng=rng())
    # With one action and no values, simulation n returns the first n rewards.
    returns = np.cumsum(np.array([1, 0, 2, 1, 3]) * 0.9 ** np.arange(5))
    assert found.root_value[0] == pytest.approx(returns.sum() / 6)


@pytest.mark.parametrize(("spec", "actions"), [(VECTOR, (0, 1)), (ARM, ([0.1, 0], [-0.7, 0]))])
def test_a_large_ensemble_gives_the_lower_of_two_heads_drawn_for_each_node(spec, actions):
    network = build_network(
        spec, plain_model(scalar_head="symlog", value_heads=3), device=CPU, seed=0
    )
    for head, value in zip(network.values, (1.0, 2.0, 3.0), strict=True):
        head[-1].weight.data.zero_()
        head[-1].bias.data.fill_(np.log1p(value))
    model = search_model(network, torch.float32, CPU)
    root = model.root(random_inputs(spec, 3000), rng())
    children = [model(root.state, torch.tensor([action] * 3000)) for action in actions]
    values = np.round([node.value.numpy() for node in (root, *children)])
    assert set(values.flat) == {1, 2}
    np.testing.assert_allclose((values == 1).mean(axis=1), 2 / 3, atol=0.03)
    np.testing.assert_allclose(np.corrcoef(values), np.eye(3), atol=0.07)


@pytest.mark.parametrize("count", [0, 5])
@pytest.mark.parametrize(
    ("spec", "action", "width", "dimensions"), [(GRID, (), 3, 0), (ARM, (2,), 4, 2)]
)
def test_plans_have_their_shapes_and_types(spec, action, width, dimensions, count):
    planner, inputs = make_planner(make_trainer(spec), batch_limit=2), random_inputs(spec, count)
    plan = planner.plan(inputs, np.ones((count, width), bool), rng())
    assert {name: (x.shape, x.dtype) for name, x in vars(plan).items()} == {
        "action": ((count, *action), np.float32 if spec.continuous else np.int64),
        "policy": ((count, width), np.float32),
        "candidates": ((count, width, dimensions), np.float32),
        "root_value": ((count,), np.float32),
        "network_value": ((count,), np.float32),
        "improved_value": ((count,), np.float32),
    }
    np.testing.assert_array_equal(planner.values(inputs, rng()), plan.network_value, strict=True)


def test_mini_batches_change_nothing_and_keep_to_their_legal_actions():
    trainer, inputs = scramble(make_trainer(VECTOR)), random_inputs(VECTOR, 7)
    legal = np.arange(7)[:, None] % 3 != np.arange(3)
    whole = make_planner(trainer).plan(inputs, legal, rng(), explore=False)
    pieces = make_planner(trainer, batch_limit=3).plan(inputs, legal, rng(), explore=False)
    torch.testing.assert_close(vars(pieces), vars(whole), rtol=1e-3, atol=1e-3)
    assert legal[np.arange(7), pieces.action].all()
    assert not pieces.policy[~legal].any()


@pytest.mark.parametrize(
    ("is_cuda", "expected"), [(False, [40, 1, 128, 320, 600]), (True, [64, 8, 128, 512, 600])]
)
def test_padding_shows_the_search_few_sizes_and_changes_nothing(monkeypatch, is_cuda, expected):
    planner = make_planner(scramble(make_trainer(VECTOR, PREFIX)), batch_limit=600)
    inputs, legal = random_inputs(VECTOR, 37), np.arange(37)[:, None] % 3 != np.arange(3)
    plain, _ = planner.search(inputs, legal, rng(), explore=False)
    sizes, inner = [], planner._search

    def watched(model, root, **options):
        sizes.append(len(root.value))
        return inner(model, root, **options)

    monkeypatch.setattr(planner, "_is_cuda", is_cuda)
    monkeypatch.setattr(planner, "_search", watched)
    padded = planner.plan(inputs, legal, rng(), explore=False)
    for name in ("action", "policy", "root_value"):
        assert getattr(padded, name) == pytest.approx(getattr(plain, name), abs=1e-3)
    for count in (1, 128, 257, 513):
        planner.plan(random_inputs(VECTOR, count), None, rng())
    assert sizes == expected


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_step_never_reads_its_data_on_the_host(variant):
    """Meta tensors have no data, and refuse to mix with a CPU's: as a CUDA graph needs it."""
    (spec, settings), meta = VARIANTS[variant], torch.device("meta")
    network = build_network(spec, plain_model(**settings | {"value_heads": 3}), device=meta, seed=0)
    model = search_model(network, torch.bfloat16, meta)
    root = model.root(random_inputs(spec, 2), rng())
    action = torch.zeros(2, spec.action_size) if spec.continuous else torch.tensor([0, 1])
    child = model(root.state, action.to(meta))
    layouts = [[(x.shape, x.dtype, x.device) for x in node.state] for node in (root, child)]
    assert layouts[0] == layouts[1]


def test_many_large_images_are_encoded_in_order():
    spec = EnvSpec(frame_shape=(12, 96, 96), action_size=2)
    planner = make_planner(scramble(make_trainer(spec, {"channels": 4})))
    inputs = random_inputs(spec, 20)
    alone = [planner.values(row[None], rng())[0] for row in inputs]
    np.testing.assert_allclose(planner.values(inputs, rng()), alone, atol=1e-3)


def test_weights_that_do_not_fit_are_refused_whole():
    planner, inputs = make_planner(scramble(make_trainer(VECTOR))), random_inputs(VECTOR, 2)
    before = planner.plan(inputs, None, rng())
    with pytest.raises(UsageError, match=r"values.0.3.bias is \[11\] in them, but \[51\] here"):
        planner.load(make_trainer(VECTOR, {"value_atoms": 11}).weights())
    assert_same_arrays(vars(planner.plan(inputs, None, rng())), vars(before))


def test_inputs_of_the_wrong_shape_are_refused():
    with pytest.raises(ValueError, match=r"\(2, 5\), not N of \(4,\)"):
        make_planner(make_trainer(VECTOR)).values(np.zeros((2, 5)), rng())


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("spec", [ARM, GRID])
def test_the_example_network_trains_and_plans(spec, precision, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2] / "examples")
    trainer = make_trainer(spec, {"factory": "network:gated"}, precision=precision)
    before = trainer.weights()["dynamics.cell.weight_ih"]
    assert (train(trainer, range(3)).weights()["dynamics.cell.weight_ih"] != before).any()
    network, inputs = scramble(trainer).network.eval(), random_inputs(spec, 3)
    plan = make_planner(trainer, precision=precision).plan(inputs, None, rng())
    with torch.no_grad():
        outputs, _ = network.predict(network.encode(torch.tensor(inputs)))
    expected = network.value_scalar.decode(outputs[0])
    np.testing.assert_allclose(plan.network_value, expected, rtol=0.05, atol=0.15)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.filterwarnings("error:The search runs without a CUDA graph")
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_gpu_values_like_a_cpu_and_its_graph_follows_new_weights(variant, precision):
    spec, model = VARIANTS[variant]
    trainer, on_gpu = scramble(make_trainer(spec, model)), {"device": torch.device("cuda", 0)}
    planner = make_planner(trainer, **on_gpu, precision=precision)
    planner.plan(random_inputs(spec, 9), None, rng())  # a first call is eager, and records
    for seed in (1, 2):
        inputs = random_inputs(spec, 9, seed)
        replayed = planner.plan(inputs, None, rng())
        eager = make_planner(trainer, **on_gpu, precision=precision).plan(inputs, None, rng())
        torch.testing.assert_close(vars(replayed), vars(eager), rtol=1e-4, atol=1e-4)
        expected = make_planner(trainer).values(inputs, rng())
        np.testing.assert_allclose(replayed.network_value, expected, rtol=0.1, atol=0.5)
        planner.load(train(trainer, range(3)).weights())
