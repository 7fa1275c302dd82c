"""A planner with the true rules."""

import functools
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch

from mullzero.config.env import EnvConfig
from mullzero.config.model import ModelConfig
from mullzero.config.search import SearchSection
from mullzero.envs import describe
from mullzero.envs.games.openspiel import read_state
from mullzero.envs.simulators import open_simulator, state_of
from mullzero.planner import Planner, evaluations, thinking

pyspiel = pytest.importorskip("pyspiel")

ENV = EnvConfig(id="openspiel/tic_tac_toe")
SMALL = ModelConfig(hidden_size=16, latent_size=16)


def played(*moves):
    state = pyspiel.load_game("tic_tac_toe").new_initial_state()
    for move in moves:
        state.apply_action(move)
    return state


@functools.cache
def minimax(moves):
    """What each move is worth to the one who makes it."""
    state, worths = played(*moves), np.full(9, -np.inf)
    for move in state.legal_actions():
        child = state.child(move)
        is_over = child.is_terminal()
        reward = child.returns()[state.current_player()]
        worths[move] = reward if is_over else -minimax((*moves, move)).max()
    return worths


def make_planner(simulations, reward_scale=1.0):
    """It notes in `seen` what its network is shown."""
    spec, search = describe(ENV), SearchSection(model="rules", simulations=simulations)
    planner = Planner(spec, SMALL, search, discount=1.0, device=torch.device("cpu"))
    planner.use_rules(open_simulator(ENV, spec, training=False), reward_scale)
    planner.seen, begin = [], planner._model.begin

    def noting(inputs, *arguments):
        planner.seen += {each.tobytes() for each in inputs}  # a set, as a batch may be padded
        return begin(inputs, *arguments)

    planner._model.begin = noting
    return planner


def search(planner, *games, **options):
    states = [played(*moves) for moves in games]
    inputs, legal = map(np.array, zip(*map(read_state, states), strict=True))
    rng = np.random.default_rng(0)
    return planner.search(
        inputs.reshape(-1, 36), legal, rng, states=states, **{"explore": False} | options
    )[0]


def test_it_solves_tic_tac_toe_and_evaluates_each_position_once():
    rng, planner = np.random.default_rng(0), make_planner(2000, reward_scale=3.0)
    games = [tuple(rng.permutation(9)[: 3 + i % 2].tolist()) for i in range(20)]
    found, exact = search(planner, *games, explore=True), np.array(list(map(minimax, games)))
    assert found.proven.all()
    assert set(exact.max(1)) == {-1, 0, 1}
    np.testing.assert_allclose(found.root_value, 3 * exact.max(1), atol=1e-6)
    assert exact[range(20), found.action].tolist() == exact.max(1).tolist()
    assert not found.policy[exact < exact.max(1, keepdims=True)].any()

    seen = planner.seen[:]
    assert len(seen) == len(set(seen)) < found.visits.sum()
    boards = np.frombuffer(b"".join(seen), np.float32).reshape(len(seen), 4, 3, 3)[:, 1:3]
    assert boards.sum(2).max() == boards.sum(3).max() == 2  # no game that is over
    search(planner, *games, explore=True)
    assert planner.seen == seen
    planner.load({name: x.numpy() for name, x in planner._model._weights.items()})
    search(planner, games[0])
    assert len(planner.seen) > len(seen)


def test_a_small_cache_changes_nothing(monkeypatch):
    whole = search(make_planner(50), (), (0,), (4, 1))
    monkeypatch.setattr(evaluations, "_CACHE_BYTES", 3000)
    assert search(make_planner(50), (), (0,), (4, 1)).visits.tolist() == whole.visits.tolist()


def test_the_subtree_is_kept_between_moves_but_not_for_the_same_question():
    planner = make_planner(100)
    first = search(planner, (), keep=True)
    assert search(planner, (), keep=True).visits.tolist() == first.visits.tolist()
    line = first.principal_line(0).actions.tolist()
    assert search(planner, line[:1]).visits.sum() == 100
    kept = search(planner, line[:1], keep=True)
    assert kept.visits.sum() == 100 + first.visits[0, line[0]] - 1
    assert search(planner, line[:3], keep=True).visits.sum() > 0


def test_a_time_to_think_ends_at_its_deadline_or_at_a_proof(monkeypatch):
    planner, steps = make_planner(0), []
    step = planner.simulator.step
    planner.simulator.step = lambda states, actions: steps.extend(states) or step(states, actions)
    clock = SimpleNamespace(perf_counter=lambda: len(steps) / 1000 + next(ticks) * 1e-9)
    ticks = iter(range(1000))
    monkeypatch.setattr(thinking, "time", clock)
    assert 250 < search(planner, (), seconds=0.3).visits.sum() == len(steps) <= 300
    found = search(planner, (0, 1, 2), seconds=1e6)
    assert (found.proven[0], found.root_value[0]) == (True, minimax((0, 1, 2)).max())
    with pytest.raises(ValueError, match="seconds=0"):
        search(planner, (), seconds=0)


def test_a_search_needs_states_and_the_policy_alone_none():
    inputs, rng = read_state(played())[0].reshape(1, 36), np.random.default_rng(0)
    assert make_planner(0).plan(inputs, np.eye(9, dtype=bool)[[5]], rng).action.tolist() == [5]
    planner = make_planner(8)
    assert planner.plan(inputs[:0], None, rng, states=[]).policy.shape == (0, 9)
    with pytest.raises(ValueError, match="a state for each input"):
        planner.plan(inputs, None, rng)


class Dials(gymnasium.Env):
    """Two turns of two dials, which pay their sum. The first is masked down to three settings."""

    observation_space = gymnasium.spaces.Box(0, 2, (1,))
    action_space = gymnasium.spaces.MultiDiscrete([99, 99])

    def reset(self, *, seed=None, options=None):
        self.turns = 0
        return self._seen()

    def step(self, action):
        assert action[0] < 3
        self.turns += 1
        seen, info = self._seen()
        return seen, float(sum(action)), self.turns == 2, False, info

    def get_state(self):
        return np.array(self.turns)

    def set_state(self, state):
        self.turns = int(state)

    def _seen(self):
        mask = (np.arange(198) < 3) | (np.arange(198) >= 99)
        return np.array([self.turns], np.float32), {"action_mask": mask}


def test_sampled_choices_keep_to_their_masks_below_the_root():
    config = EnvConfig(id=f"{__name__}:Dials")
    spec, (seen, info) = describe(config), (env := Dials()).reset()
    assert spec.choices == (99, 99)
    settings = SearchSection(model="rules", simulations=40)
    planner = Planner(spec, SMALL, settings, discount=1.0, device=torch.device("cpu"))
    planner.use_rules(simulator := open_simulator(config, spec, training=False), 0.5)
    states, rng = simulator.decode([state_of(env)], seen[None]), np.random.default_rng(0)
    found, _ = planner.search(seen[None], info["action_mask"][None], rng, states=states)
    assert found.visits.tolist() == [[3] * 8]  # each candidate, and its two samples
    line = found.principal_line(0)
    assert line.rewards.tolist() == (line.actions @ np.tile(np.arange(99), 2) / 2).tolist()
    assert (line.discounts.tolist(), found.proven[0]) == ([1, 0], False)
