"""What models of chance and of flags learn, and that each way to step them gives the same."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from models.cases import (
    ARM,
    CPU,
    FLAGS,
    VECTOR,
    make_trainer,
    random_batch,
    random_inputs,
    scramble,
)

from mullzero.config.model import ModelConfig
from mullzero.config.search import SearchConfig
from mullzero.errors import UsageError
from mullzero.models.inference import SearchModel
from mullzero.planner import Planner
from mullzero.spec import EnvSpec

SMALL = {"state_norm": "layer", "consistency": "direct", "hidden_size": 32, "latent_size": 16}
CHANCE = SMALL | {"outcomes": 4, "scalar_head": "logarithmic", "gated_dynamics": True}
OBSERVED = SMALL | {"consistency": "observation", "normalize_observations": False}
RING = EnvSpec(frame_shape=(6,), action_size=2)
CELLS = np.eye(6, dtype=np.float32)


def learn(model, step):
    """On a ring, in which `step(cells, actions, rng)` gives the next cells and the rewards."""
    trainer, rng = (
        make_trainer(
            RING, model, optimizer={"learning_rate": 5e-3, "schedule": "cosine"}, total_updates=400
        ),
        np.random.default_rng(0),
    )
    _, blank, _ = random_batch(RING, batch=128, unroll=1)
    masks = {name: np.ones_like(x) for name, x in vars(blank).items() if name.endswith("mask")}
    blank = replace(blank, **masks, value=0 * blank.value, turn=np.ones((128, 1), np.int32))
    for _ in range(400):
        cells, actions = rng.integers(6, size=128), rng.integers(2, size=128)
        after, reward = step(cells, actions, rng)
        reward = reward[:, None].astype(np.float32)
        own = {"afterstate_value": 0 * reward} if "outcomes" in model else {}
        targets = replace(blank, action=actions[:, None], reward=reward, **own)
        trainer.update(CELLS[np.stack([cells, after % 6], 1)], targets, np.ones(128, np.float32))
    return SearchModel(trainer.network, CPU)


def test_a_model_of_chance_finds_a_gamble_and_leaves_a_sure_thing_alone():
    def step(cells, actions, rng):
        wins = (rng.random(len(cells)) < 0.25) * actions
        return cells + 1 + 2 * wins, np.where(actions, 4.0 * wins, 0.5)

    model = learn(CHANCE, step)
    (root,) = model.root(CELLS[:1], np.random.default_rng(0)).state
    for action, worth, chance_to_win in ((0, 0.5, 0), (1, 1, 0.25)):
        after = model.afterstate(root, torch.tensor([action]))
        rewards = model.outcome(after.state[0].expand(4, -1), torch.arange(4)).reward
        assert after.value.item() == pytest.approx(worth, abs=0.3)
        assert after.outcomes[0, rewards > 2].sum() == pytest.approx(chance_to_win, abs=0.08)


def test_predicted_flags_do_not_drift_far_beyond_the_unroll():
    model = learn(OBSERVED, lambda cells, actions, _: (cells + 2 * actions - 1, actions))
    state, cells = model.root(CELLS, np.random.default_rng(0)).state, np.arange(6)
    for actions in np.random.default_rng(1).integers(2, size=(100, 6)):
        step, cells = model(state, torch.from_numpy(actions)), (cells + 2 * actions - 1) % 6
        np.testing.assert_allclose(step.reward, actions, atol=0.1)
        state = step.state
    np.testing.assert_allclose(state[0][:, -6:], CELLS[cells], atol=0.05)


@pytest.mark.parametrize(
    ("spec", "model"),
    [
        (VECTOR, CHANCE),
        (ARM, CHANCE),
        (FLAGS, CHANCE | {"channels": 4}),
        (VECTOR, OBSERVED),
        (FLAGS, OBSERVED | {"channels": 4}),
        (FLAGS, OBSERVED | {"image_state": "vector"}),
    ],
)
def test_the_fast_and_the_plain_model_give_the_same_search(spec, model, monkeypatch):
    trainer = scramble(make_trainer(spec, model | {"scalar_head": "categorical"}))
    config, plans = SearchConfig(simulations=12, candidates=3, trust=0.7), []
    for switch in "10":
        monkeypatch.setenv("MULLZERO_SPEEDUPS", switch)
        planner = Planner(spec, trainer.network.config, config, discount=0.9, device=CPU)
        is_interpreted = bool(getattr(planner._model, "interpreted", None))
        assert is_interpreted == (switch == "1") or spec.is_image
        planner.load(trainer.weights())
        plans.append(planner.plan(random_inputs(spec, 21), None, np.random.default_rng(0)))
    np.testing.assert_allclose(plans[0].root_value, plans[1].root_value, rtol=1e-2, atol=1e-2)
    np.testing.assert_allclose(plans[0].policy, plans[1].policy, atol=1e-2)


def test_what_cannot_work_is_refused_by_name():
    with pytest.raises(ValueError, match="value_prefix cannot serve a model of chance"):
        ModelConfig(outcomes=4, value_prefix=True)
    model = SearchModel(make_trainer(VECTOR, CHANCE).network, CPU)
    root = model.root(random_inputs(VECTOR, 1), np.random.default_rng(0))
    with pytest.raises(UsageError, match=r"model\.outcomes=0"):
        model(root.state, torch.tensor([0]))
    with pytest.raises(UsageError, match="normalize_observations=false"):
        make_trainer(VECTOR, OBSERVED | {"normalize_observations": True})
