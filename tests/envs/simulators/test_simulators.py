"""What a simulator shows is what play shows, or the environment is refused by name."""

import pickle
from collections import deque

import numpy as np
import pyspiel
import pytest
import restorable

from mullzero.config import load_config
from mullzero.config.env import EnvConfig
from mullzero.data.actions import random_actions
from mullzero.data.layout import Layout
from mullzero.data.views import Views
from mullzero.envs import Environment, describe
from mullzero.envs.games.openspiel import read_state
from mullzero.envs.pool import EnvPool
from mullzero.envs.simulators import check, checked_rules, open_simulator, state_of
from mullzero.envs.states.codec import pack, unpack
from mullzero.envs.states.snapshot import Snapshot
from mullzero.errors import InvalidMessageError, UsageError
from mullzero.services.replay.sizing import ring_capacity

FIRST = np.array([0])


def rules_of(name, **keys):
    config = EnvConfig(id=name, **keys)
    return config, checked_rules(config, describe(config))


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("openspiel/connect_four", {}),
        ("openspiel/hex(board_size=5)", {"max_episode_steps": 9}),
        ("openspiel/dots_and_boxes", {}),
        ("openspiel/tic_tac_toe", {"observations": "flat"}),
        ("openspiel/catch", {"max_episode_steps": 4}),
        ("openspiel/cliff_walking", {"clip_rewards": True}),
        ("openspiel/catch", {"history": 3, "action_repeat": 2}),
        ("restorable:Walk", {"frame_stack": 3, "max_episode_steps": 6, "clip_rewards": True}),
        ("restorable:Glide", {"history": 4, "action_repeat": 2, "max_episode_steps": 6}),
        ("restorable:Ledge", {"end_on_life_loss": True, "pixels": True, "max_episode_steps": 9}),
        ("restorable:wrapped", {}),
        ("restorable:wrapped", {"kwargs": {"name": "Rested"}}),
        ("restorable:Piles", {}),
        ("restorable:noughts", {}),
    ],
)
def test_the_tree_shows_what_play_shows(name, keys):
    config, spec = rules_of(name, **keys)
    rng, views = np.random.default_rng(0), Views(1, spec)
    with (
        EnvPool(config, training=True, states=True) as pool,
        open_simulator(config, spec, training=True) as simulator,
    ):
        for seed in range(5):
            seen = pool.reset({0: seed})[0]
            views.start(0, seen.frame, seen.legal)
            (state,), is_over = simulator.decode([seen.state], views.inputs(FIRST)), False
            while not is_over:
                legal = np.ones(spec.action_size, bool) if seen.legal is None else seen.legal
                actions = random_actions(spec, np.tile(legal, (3, 1)), rng)
                actions[2] = actions[1]
                (restored,) = simulator.decode([seen.state], views.inputs(FIRST))
                found = simulator.step([state, state, restored], actions)
                (step,) = pool.step([0], actions[1:2])
                seen, state, is_over = step.observation, found.states[1], step.game_over
                is_over |= step.terminated
                views.push(0, seen.frame, seen.legal)
                for row in (1, 2):
                    assert found.inputs[row].tobytes() == views.inputs(FIRST).tobytes()
                    assert found.legal[row].tolist() == views._legal[0].tolist()
                    assert found.reward[row] == np.float32(step.reward)
                    assert (found.turn[row], found.truncated[row]) == (step.turn, step.truncated)
                    assert is_over or simulator.encode(found.states[row]) == seen.state
                assert simulator.return_range[0] <= step.reward <= simulator.return_range[1]


@pytest.mark.parametrize(
    ("name", "keys", "cause"),
    [
        ("CartPole-v1", {}, "no methods get_state"),
        ("openspiel/blackjack", {}, "what the player is not shown"),
        ("openspiel/stones_and_gems", {}, "what the player is not shown"),
        ("restorable:DrawsAhead", {}, "draws something that is hidden"),
        ("restorable:SlipsOutOfReach", {}, "Chance must come from np_random"),
        ("restorable:HidesItsGoal", {}, "random start is hidden"),
        ("restorable:ForgetsItsGoal", {}, "does not restore.* another observation"),
        ("restorable:wrapped", {"kwargs": {"name": "Tiredness"}}, "reward.* not Tiredness.legs"),
        ("restorable:wrapped", {"kwargs": {"name": "Diary"}}, "grows .* by Diary.seeds"),
        ("restorable:TakesTwo", {}, r"set_state\(qpos, qvel\) is of another kind"),
        ("restorable:GivesAnObject", {}, "holds a GivesAnObject"),
        ("restorable:Shared", {}, "share their state"),
        ("restorable:Walk", {"instances": 1}, "env.instances=1"),
    ],
)
def test_rules_that_would_mislead_are_refused_by_name(name, keys, cause, monkeypatch):
    monkeypatch.setattr(check, "_EXTRA_SECONDS", 60)
    with pytest.raises(UsageError, match=f"{name}.*{cause}"):
        rules_of(name, max_episode_steps=20, **keys)


def test_rare_chance_is_found_and_draws_that_change_nothing_are_none(monkeypatch):
    monkeypatch.setattr(check, "_EXTRA_SECONDS", 60)
    assert rules_of("restorable:SeldomSlips", max_episode_steps=20)[1].has_chance
    monkeypatch.setattr(check, "_REDRAWS", 2)
    config, spec = rules_of("restorable:DrawsInVain", max_episode_steps=20)
    assert not spec.has_chance
    with open_simulator(config, spec, training=True) as simulator:
        start = Snapshot({"": np.array([0, 4], np.int16)}).encode()
        assert not simulator.step(simulator.decode([start], np.zeros((1, 2))), FIRST).chances


def test_states_that_replay_could_not_hold_are_refused_before_the_run():
    env, spec = rules_of("restorable:Bulky", max_episode_steps=20)
    assert describe(env).fits(spec)
    keys = "search.model=rules", f"budget.env_steps={10**8}", f"replay.capacity={10**8}"
    config = load_config(env.id, keys)
    with pytest.raises(UsageError, match=r"Replay would need about 10,0\d\d"):
        ring_capacity(config, Layout(config, spec))


def test_a_users_state_of_openspiel_is_searched_as_it_stands_and_by_its_own_rules():
    def step(name, state, move):
        config = EnvConfig(id=f"openspiel/{name}", max_episode_steps=1)
        with Environment(config, seed=0, training=False) as env:
            simulator = open_simulator(config, env.spec, training=False, like=state)
        found = simulator.step(simulator.take([state])(None), np.array([move]))
        return found.reward[0], found.turn[0], found.truncated[0]

    ending = pyspiel.load_game("chess").new_initial_state("7k/8/6K1/8/8/8/8/R7 w - - 0 1")
    assert step("chess", ending, ending.string_to_action("Ra8#")) == (1, 0, False)
    assert step("chess", ending, ending.string_to_action("Ra2")) == (0, -1, False)
    pair = pyspiel.load_game("mnk(m=3,n=3,k=2)").new_initial_state().child(0).child(8)
    assert step("mnk(m=3,n=3,k=3)", pair, 1) == (1, 0, False)


def test_a_copy_of_a_users_game_runs_no_code_that_the_config_names():
    config, spec = rules_of("restorable:Piles")
    config, env = config.model_copy(update={"symmetries": "absent:mirror"}), restorable.Piles()
    env.reset(seed=0)
    with open_simulator(config, spec, training=False, like=env) as simulator:
        states = simulator.take([env])(np.zeros((1, *spec.input_shape)))
        assert len(simulator.step(states, FIRST).states) == 1


def test_a_users_own_environment_is_searched_in_a_copy_and_left_as_it_was():
    config, spec = rules_of("restorable:wrapped")
    env = restorable.wrapped()
    seen, _ = env.reset(seed=3)
    for _ in range(6):
        seen, *_ = env.step(1)
    before, absent = pickle.dumps(env), config.model_copy(update={"id": "absent:Walk"})
    with open_simulator(absent, spec, training=False, like=env) as simulator:
        found = simulator.step(simulator.decode([state_of(env)], seen[None]), np.array([1]))
        assert pickle.dumps(env) == before
        with pytest.raises(Exception, match="with no Boredom"):
            simulator.step(simulator.decode([state_of(env.unwrapped)], seen[None]), FIRST)
    seen, reward, _, truncated, _ = env.step(1)
    assert found.inputs.ravel().tolist() == seen.ravel().tolist()
    assert (found.reward[0], found.truncated[0]) == (reward, truncated) == (-7.25, True)


def test_a_flaky_simulator_is_rebuilt_and_one_in_a_subprocess_serves_too():
    for name, keys in (("Flaky", {}), ("Walk", {"subprocesses": True})):
        config, spec = rules_of(f"restorable:{name}", max_episode_steps=20)
        with open_simulator(config.model_copy(update=keys), spec, training=True) as simulator:
            start = Snapshot({"": np.array([0, 4], np.int16)}).encode()
            states = simulator.decode([start] * 60, np.zeros((60, 2)))
            assert simulator.step(states, np.full(60, 2)).inputs.tolist() == [[1, 4]] * 60


@pytest.mark.parametrize(
    ("game", "count"),
    [
        ("connect_four", 1),
        ("tic_tac_toe", 7),
        ("othello", 3),
        ("hex(board_size=5)", 1),
        ("go(board_size=5)", 7),
        ("checkers", 0),
    ],
)
def test_a_boards_symmetries_are_found_and_hold_in_other_games(game, count):
    config, spec = rules_of(f"openspiel/{game}")
    assert len(spec.symmetries) == count
    assert spec.fits(describe(config))
    rng = np.random.default_rng(7)
    for symmetry in spec.symmetries:
        cells, actions = np.array(symmetry.cells), np.array(symmetry.actions)
        state, image = (pyspiel.load_game(game).new_initial_state() for _ in range(2))
        while not state.is_terminal():
            (seen, legal), (shown, allowed) = read_state(state), read_state(image)
            assert np.array_equal(seen.ravel()[cells], shown.ravel())
            assert np.array_equal(legal[actions], allowed)
            state.apply_action(move := rng.choice(state.legal_actions()))
            image.apply_action(actions.argsort()[move])
        assert state.returns() == image.returns()


def test_an_aec_game_has_its_symmetries_found_and_a_users_own_win(monkeypatch):
    assert len(rules_of("restorable:noughts")[1].symmetries) == 7
    mirror = lambda board, policy: [(board[..., ::-1], policy.reshape(3, 3)[:, ::-1].ravel())]  # noqa: E731
    monkeypatch.setattr(restorable, "mirror", mirror, raising=False)
    _, spec = rules_of("openspiel/tic_tac_toe", symmetries="restorable:mirror")
    assert len(spec.symmetries) == 1


def test_a_game_of_one_player_is_an_ordinary_task():
    with Environment(EnvConfig(id="openspiel/2048"), seed=0, training=True) as env:
        seen, score = env.reset(), 0
        while not (step := env.step(int(seen.legal.argmax()))).game_over:
            seen, score = step.observation, score + step.reward
        assert (env.spec.is_game, env.spec.frame_shape) == (False, (16,))
        assert score > seen.frame.max() >= 16


def test_a_state_comes_back_with_its_types_and_damage_is_refused():
    array = np.arange(600, dtype=">i2").reshape(2, 300).T
    value = {1: (None, True, -(2**70), 0.1, "é", b"\0"), "q": deque([np.float32(2)], 3), "a": array}
    assert repr(unpack(pack(value))) == repr(value)
    config, spec = rules_of("openspiel/tic_tac_toe")
    state = state_of(pyspiel.load_game("tic_tac_toe").new_initial_state().child(4).child(0))
    with open_simulator(config, spec, training=True) as simulator:
        assert simulator.decode([state], None)[0].history() == [4, 0]
        cut = [state[:end] for end in range(len(state))]
        for damaged in (*cut, b"\2" + state[1:], state[:-1] + b"\4", pickle.dumps([4])):
            with pytest.raises(InvalidMessageError):
                simulator.decode([damaged], None)
