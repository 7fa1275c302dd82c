"""A game as an environment: whose turn, whose reward, and which games are refused."""

from dataclasses import fields
from types import SimpleNamespace

import numpy as np
import pyspiel
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

from mullzero.algorithm import ValueEstimates
from mullzero.config import load_config
from mullzero.config.targets import TargetsConfig
from mullzero.data.look_ahead import LookAhead
from mullzero.data.records import Targets
from mullzero.envs import Environment, describe
from mullzero.envs.games.openspiel import read_state, view
from mullzero.errors import UsageError
from mullzero.spec import EnvSpec
from mullzero.training.symmetry import Symmetries

TIC_TAC_TOE = "openspiel/tic_tac_toe"


def play(source, moves, *overrides):
    with Environment(load_config(source, overrides).env, seed=0, training=True) as env:
        env.reset()
        return [env.step(move) for move in moves]


@pytest.mark.parametrize("source", [TIC_TAC_TOE, "pettingzoo/tictactoe_v3"])
@pytest.mark.parametrize("moves", [[0, 3, 1, 4, 2], [0, 3, 1, 4, 8, 5]])
def test_the_winning_move_is_paid_to_its_maker_and_then_nobody_moves(source, moves):
    *before, last = play(source, moves)
    assert [(step.reward, step.turn) for step in before] == [(0, -1)] * len(before)
    assert (last.reward, last.turn, last.terminated) == (1, 0, True)
    assert np.flatnonzero(~before[-1].observation.legal).tolist() == sorted(moves[:-1])


def test_a_player_who_closes_a_box_moves_again():
    top, bottom, left, right = 0, 2, 4, 5
    steps = play("openspiel/dots_and_boxes(num_rows=1,num_cols=2)", [top, bottom, left, right])
    assert [step.turn for step in steps] == [-1, -1, -1, 1]


@pytest.mark.parametrize(
    ("keys", "values", "trace_coefficient", "expected"),
    [
        ({"returns": "n_step", "td_steps": 2}, [5, 7, 0], [1, 1, 1, 1], [-2, 5, -3]),
        ({"returns": "gae", "gae_lambda": 0}, [9, 3, 5, 7, 0], [1, 1, 1, 1], [4, -3, -3]),
        ({"returns": "q_lambda", "gae_lambda": 0.5}, [9, 3, 5, 7, 0], [1, 1, 1, 1], [6, 2, 1]),
        ({"returns": "q_lambda", "gae_lambda": 0.5}, [9, 3, 5, 7, 0], [1, 0, 1, 1], [6.5, 3, 1]),
    ],
)
def test_worked_returns_are_the_movers(keys, values, trace_coefficient, expected):
    """A moves twice, then B, and then A ends the game."""
    turn, reward = np.array([[1, -1, -1, 0]]), np.array([[1, 2, 4, 7]], np.float32)
    drawn = SimpleNamespace(
        turn=turn,
        reward=reward,
        length=np.array([4]),
        age=np.array([0]),
        trace_coefficient=np.array([trace_coefficient]),
    )
    config = TargetsConfig(discount=1, unroll_steps=2, **keys)
    found = ValueEstimates(
        drawn=drawn,
        searched=None,
        bootstraps=np.array([values], np.float32),
        update=0,
        config=config,
        look_ahead=LookAhead.of(config, EnvSpec(frame_shape=(1,), action_size=2, is_game=True)),
    ).returns
    assert found[0] == pytest.approx(expected)


@pytest.mark.parametrize("game", ["tic_tac_toe", "connect_four", "go(board_size=5)", "othello"])
def test_each_player_finds_its_own_pieces_in_the_same_plane(game):
    state, grown = pyspiel.load_game(game).new_initial_state(), []
    for player in (0, 1):
        before = view(state, player)
        state.apply_action(state.legal_actions()[0])
        grown.append((view(state, player) - before)[:3].sum((1, 2)).argmax())
    assert grown[0] == grown[1]


def test_a_board_is_drawn_with_the_first_player_as_x():
    for source, keys in (("go_v6", ["env.kwargs.board_size=5"]), ("tictactoe_v3", [])):
        config = load_config(f"pettingzoo/{source}", keys).env
        with Environment(config, seed=0, training=False) as env:
            env.reset()
            for move, expected in enumerate(["X", "XO", "XOX"]):
                env.step(move)
                assert "".join(filter(str.isalpha, env.game.board())) == expected


def test_a_task_for_one_player_may_list_agents(monkeypatch):
    monkeypatch.setattr(CartPoleEnv, "possible_agents", ["a", "b"], raising=False)
    assert not describe(load_config(f"{CartPoleEnv.__module__}:CartPoleEnv").env).is_game


def test_parameters_go_in_the_name_or_in_kwargs():
    named = describe(load_config("openspiel/hex(board_size=4)").env)
    assert named.action_size == 16
    assert describe(load_config("openspiel/hex", ["env.kwargs.board_size=4"]).env) == named


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["openspiel/kuhn_poker"], "kuhn_poker cannot be used: it has hidden information"),
        (["openspiel/matrix_rps"], "moves are simultaneous"),
        (["openspiel/pig(players=3)"], "number of players is 3"),
        (["openspiel/tic_tac_to"], "openspiel/tic_tac_toe"),
        (["openspiel/hex(size=4)"], "refuses its parameters"),
        (["pettingzoo/tictactoe"], "pettingzoo/tictactoe_v3"),
        (["toy_games:BothWin"], "not zero-sum"),
        (["toy_games:ThreePlayers"], "number of players is 3"),
        (["toy_games:AtOnce"], "moves are simultaneous"),
        ([TIC_TAC_TOE, "env.action_repeat=2"], "unset env.action_repeat"),
        ([TIC_TAC_TOE, "env.symmetries=toy_games:blurs"], "may only move them"),
        ([TIC_TAC_TOE, "env.symmetries=toy_games:absent"], "no function absent"),
        ([TIC_TAC_TOE, "evaluator.opponent=nobody"], "random, mcts:N"),
        (["toy_games:LastLoses", "evaluator.opponent=mcts:10"], "only OpenSpiel's games"),
        (["CartPole-v1", "evaluator.opponent=mcts:10"], "no game of two players"),
        (["CartPole-v1", "env.symmetries=toy_games:blurs"], "no game of two players"),
    ],
)
def test_what_cannot_be_played_is_refused_before_anything_starts(
    words, cause, train_tiny, tmp_path
):
    with pytest.raises(UsageError, match=cause):
        train_tiny(*words, run_dir=tmp_path / "run")
    assert not (tmp_path / "run/run.json").exists()


def test_a_sample_under_a_symmetry_still_follows_the_rules():
    spec = describe(load_config(TIC_TAC_TOE, ["env.symmetries=toy_games:turns_and_mirrors"]).env)
    symmetries, game = Symmetries(spec), pyspiel.load_game("tic_tac_toe")
    assert len(symmetries) == 8

    def sample(moves):
        states = [game.new_initial_state()]
        for move in moves:
            states.append(states[-1].child(move))
        frames, masks = map(np.array, zip(*map(read_state, states), strict=True))
        return frames, masks[1:], np.eye(9)[moves]

    moves, seen = np.array([[0, 1, 5]]), set()
    frames, legal, policy = (each[None] for each in sample(moves[0]))
    blank = {field.name: moves for field in fields(Targets)}
    known = {"action": moves, "chosen": moves, "policy": policy, "legal": legal}
    for number in range(8):
        images, turned = symmetries.apply(np.array([number]), frames, Targets(**blank | known))
        found = images[0], turned.legal[0], turned.policy[0]
        assert all(map(np.array_equal, found, sample(turned.action[0])))
        seen.add(tuple(turned.chosen[0]))
    assert len(seen) == 8
