"""The true rules where moves have several outcomes. The search never sees the real one."""

import pickle
import random
from collections import Counter

import gymnasium
import numpy as np
import pytest
import torch

import mullzero
from mullzero.config.env import EnvConfig
from mullzero.config.model import ModelConfig
from mullzero.config.search import SearchSection
from mullzero.envs import Environment, describe
from mullzero.envs.games.openspiel import read_state
from mullzero.envs.simulators import checked_rules, open_simulator
from mullzero.envs.simulators.spiel import thinned
from mullzero.planner import Planner

pyspiel = pytest.importorskip("pyspiel")

SURE = 2


class Coin(gymnasium.Env):
    """After a wait, a right call of a coin pays 1. Any third action is paid 0.7 for sure.

    Its state holds its generator, which would tell how the coin will fall.
    """

    observation_space = gymnasium.spaces.Box(0, 9, (1,))

    def __init__(self, actions=2, wait=0, source="integers"):
        self.action_space, self.wait, self.source = gymnasium.spaces.Discrete(actions), wait, source

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        seen = np.float32([self.time])
        if self.time <= self.wait:
            return seen, 0.0, False, False, {}
        return seen, 0.7 if action == SURE else float(action == self._toss()), True, False, {}

    def get_state(self):
        return self.time, self.np_random.bit_generator.state

    def set_state(self, state):
        self.np_random = np.random.default_rng()
        self.time, self.np_random.bit_generator.state = state

    def _toss(self):
        if self.source == "integers":
            return self.np_random.integers(2)
        return (random if self.source == "global" else self.np_random).random() < 0.5


class Streams(Coin):
    """With a generator for each purpose, as simulations have."""

    def reset(self, *, seed=None, options=None):
        self.streams = {"coins": [np.random.default_rng(seed)]}
        return super().reset(seed=seed)

    def get_state(self):
        return self.time, self.streams["coins"][0].bit_generator.state

    def set_state(self, state):
        self.time, self.streams["coins"][0].bit_generator.state = state

    def _toss(self):
        return self.streams["coins"][0].integers(2)


def planner_of(config, spec, simulations, like=None):
    search = SearchSection(model="rules", simulations=simulations)
    model = ModelConfig(hidden_size=16, latent_size=16)
    planner = Planner(spec, model, search, discount=1.0, device=torch.device("cpu"))
    planner.use_rules(open_simulator(config, spec, training=False, like=like))
    return planner


def call_coins(count, simulations=16, is_known=True, kind=Coin, **kwargs):
    """What the search finds in each of a user's environments, and what they then pay."""
    config, envs = EnvConfig(id=f"{__name__}:{kind.__name__}", kwargs=kwargs), []
    for seed in range(count):
        envs.append(kind(**kwargs))
        envs[-1].reset(seed=seed)
    spec = describe(config).model_copy(update={"has_chance": is_known})
    planner, seen = planner_of(config, spec, simulations, envs[0]), np.zeros((count, 1), np.float32)
    before = pickle.dumps((envs, random.getstate()))
    states, rng = planner.simulator.take(envs)(seen), np.random.default_rng(0)
    found, _ = planner.search(seen, None, rng, states=states, explore=False)
    assert pickle.dumps((envs, random.getstate())) == before
    return found, [env.step(action)[1] for env, action in zip(envs, found.action, strict=True)]


@pytest.mark.parametrize("source", ["integers", "random"])
@pytest.mark.parametrize("is_known", [True, False])
def test_calling_a_fair_coin_stays_at_a_half_and_a_sure_thing_is_preferred(source, is_known):
    found, paid = call_coins(100, is_known=is_known, source=source)
    np.testing.assert_allclose(found.q_values, 0.5, atol=1e-6)
    assert 0.35 < np.mean(paid) < 0.65
    assert not found.proven.any()
    found, paid = call_coins(20, is_known=is_known, source=source, actions=3)
    assert paid == [0.7] * 20
    np.testing.assert_allclose(found.root_value, 0.7, atol=0.01)


def test_a_coin_deep_in_the_tree_or_from_a_global_generator_is_not_foreseen_either():
    found, _ = call_coins(4, simulations=200, wait=2)
    np.testing.assert_allclose(found.q_values, 0.5, atol=1e-6)
    found, _ = call_coins(30, source="global")
    assert abs(found.q_values.mean(0) - 0.5).max() < 0.05
    assert found.q_values.std() > 0.02
    np.testing.assert_allclose(
        found.q_values.sum(1), 1, atol=1e-6
    )  # Both calls met the same coins.


def test_a_generator_in_a_container_does_not_tell_the_future():
    found, _ = call_coins(4, kind=Streams)
    np.testing.assert_allclose(found.q_values, 0.5, atol=1e-6)


def test_the_check_accepts_chance_even_with_a_generator_in_the_state():
    config = EnvConfig(id=f"{__name__}:Coin", kwargs={"wait": 30, "source": "global"})
    assert checked_rules(config, describe(config)).has_chance


def test_a_die_is_weighed_exactly_and_for_the_one_who_rolls_it():
    config = EnvConfig(id="openspiel/pig(winscore=3,horizon=3)")
    planner = planner_of(config, spec := describe(config), 300)
    state = pyspiel.load_game("pig(winscore=3,horizon=3)").new_initial_state()

    def worth(state):
        if state.is_terminal():
            return state.returns()[0]
        if state.is_chance_node():
            return sum(p * worth(state.child(move)) for move, p in state.chance_outcomes())
        choose = min if state.current_player() else max
        return choose(worth(state.child(move)) for move in state.legal_actions())

    def search(state):
        seen, legal = read_state(state)
        rng, inputs = np.random.default_rng(0), seen.reshape(1, *spec.input_shape)
        return planner.search(inputs, legal[None], rng, states=[state], explore=False, keep=True)[0]

    for sign, position in ((1, state), (-1, state.child(0).child(0))):
        exact = [sign * worth(position.child(move)) for move in (0, 1)]
        assert exact[0] > 0.3
        found = search(position)
        np.testing.assert_allclose(found.q_values[0], exact, atol=1e-5)
    kept, planner = found.visits.sum(), planner_of(config, spec, 300)
    assert kept == search(position).visits.sum()  # No subtree with chance in it was kept.


@pytest.mark.parametrize("game", ["2048", "pig(winscore=20)", "backgammon"])
def test_what_happens_in_play_is_one_of_the_outcomes(game):
    config, rng = EnvConfig(id=f"openspiel/{game}", max_episode_steps=60), np.random.default_rng(0)
    with (
        Environment(config, seed=0, training=True) as env,
        open_simulator(config, env.spec, training=True) as simulator,
    ):
        env.keep_states()
        seen, is_over, met = env.reset(), False, 0
        while not is_over:
            move = rng.choice(np.flatnonzero(seen.legal), 1)
            found = simulator.step(simulator.decode([seen.state], None), move, [(0, 64)])
            seen, is_over = (step := env.step(move[0])).observation, step.game_over
            (row, *_) = np.flatnonzero((found.inputs == seen.frame).all(1))
            assert (found.reward[row], found.turn[row]) == (step.reward, step.turn)
            assert found.truncated[row] == step.truncated
            assert is_over or found.legal[row].tolist() == seen.legal.tolist()
            assert is_over or seen.state in map(simulator.encode, found.states)
            assert sum(found.chances.get(0, [1])) == pytest.approx(1)
            met += len(found.chances)
    assert met > 3


def test_thinning_keeps_each_outcomes_weight_on_average():
    outcomes = list(enumerate([0.02, 0.4, 0.03, 0.2, 0.1, 0.05, 0.1, 0.1]))
    weights = Counter()
    for offset in (np.arange(1000) + 0.5) / 1000:
        kept = dict(thinned(outcomes, 4, offset))
        assert (len(kept), kept[1], sum(kept.values())) == (4, 0.4, pytest.approx(1))
        weights.update({move: weight / 1000 for move, weight in kept.items()})
    assert weights == pytest.approx(dict(outcomes), abs=1e-3)


def test_a_board_with_a_random_start_and_random_tiles_has_its_symmetries_found():
    config = EnvConfig(id="openspiel/2048")
    symmetries = checked_rules(config, describe(config)).symmetries
    assert len(symmetries) == 7
    up, right, down, left = range(4)
    mirror = tuple(np.arange(16).reshape(4, 4)[:, ::-1].ravel().tolist())
    assert {each.cells: each.actions for each in symmetries}[mirror] == (up, left, down, right)
    stacked = config.model_copy(update={"frame_stack": 2})
    for config in (EnvConfig(id="openspiel/pig(winscore=8)"), stacked):
        assert not checked_rules(config, describe(config)).symmetries


def test_an_agent_plays_with_more_simulations_than_it_trained_with_unless_told(train_tiny):
    run = train_tiny("openspiel/pig(winscore=6)", "search.simulations=4").run_dir
    reports = (mullzero.evaluate(run, episodes=2, simulations=count) for count in (None, 4))
    assert [report["simulations"] for report in reports] == [100, 4]
