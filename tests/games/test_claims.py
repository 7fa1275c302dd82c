"""A game is held to its claims: a zero sum, a whole position in view, and its symmetries."""

import numpy as np
import pyspiel
import pytest
from toy_games import LastLoses

import mullzero
from mullzero.agent.opponents import load_opponent
from mullzero.config.env import EnvConfig
from mullzero.envs import Environment, describe
from mullzero.envs.games.openspiel import read_state, recoloured, view
from mullzero.envs.pool import EnvPool
from mullzero.errors import EnvError, UsageError


class Scored(LastLoses):
    """It is cut off after 12 moves, unless it is `endless`. A subclass says what a move pays."""

    def __init__(self, endless=False):
        self.endless = endless

    def reset(self, seed=None):
        super().reset(seed)
        self.pile, self.line = 9, []
        self.terminations = dict.fromkeys(self.possible_agents, False)

    def step(self, move):
        self.line.append(move)
        (other,) = set(self.possible_agents) - {mover := self.agent_selection}
        self.rewards = dict(zip((mover, other), self.pay(move), strict=True))
        self.truncations[mover] = len(self.line) == 12 and not self.endless
        self.agent_selection = other


class OwnPoints(Scored):
    def pay(self, move):
        return move, 0


class OwnGainsAndLosses(Scored):
    def pay(self, move):
        return move - 1, 0


class PaidAtTheCut(Scored):
    def pay(self, move):
        return (3, 1) if len(self.line) == 12 else (0, 0)


class ChargedLater(Scored):
    def pay(self, move):
        return (move == 2) - (self.line[-2:-1] == [2]), 0


class RareDraw(LastLoses):
    """A game that is one move long is a draw."""

    def __init__(self, pays):
        self.pays = pays

    def reset(self, seed=None):
        super().reset(seed)
        self.is_first = True

    def step(self, move):
        super().step(move)
        if self.is_first and not self.pile:
            self.rewards = dict(zip(self.possible_agents, self.pays, strict=True))
        self.is_first = False


class Stuck(LastLoses):
    def observe(self, agent):
        return super().observe(agent) | {"action_mask": np.zeros(3, np.int8)}


def toy(name, **keys):
    return EnvConfig(id=f"{__name__}:{name}", **keys)


@pytest.mark.parametrize(
    "config",
    [
        toy("OwnPoints"),
        toy("OwnPoints", kwargs={"endless": True}, max_episode_steps=10),
        toy("OwnGainsAndLosses"),
        toy("PaidAtTheCut"),
        toy("RareDraw", kwargs={"pays": [1, 1]}),
        toy("RareDraw", kwargs={"pays": [0.5, 0]}),
    ],
)
def test_a_game_that_is_not_zero_sum_is_refused_however_it_ends(config):
    with pytest.raises(UsageError, match="not zero-sum"):
        describe(config)
    with pytest.raises(UsageError, match="not zero-sum"), EnvPool(config, training=False) as pool:
        pool.describe()


def test_one_that_shows_it_only_in_training_is_refused_then():
    with Environment(toy("OwnPoints"), seed=0, training=True) as env:

        def play(move):
            for _ in range(40):
                env.reset()
                while not env.step(move).game_over:
                    pass

        play(0)
        with pytest.raises(UsageError, match="paid its players 12 and 12"):
            play(2)


def test_a_cut_may_come_between_a_payment_and_its_charge():
    assert describe(toy("ChargedLater")).is_game


@pytest.mark.parametrize("pay", [1e-4, -0.1, 0.5])
def test_a_draw_that_pays_both_alike_counts_as_nothing(pay):
    config = toy("RareDraw", kwargs={"pays": [pay, pay]})
    assert describe(config).is_game
    with Environment(config, seed=0, training=True) as env:
        env.reset()
        env.game.env.pile = 1
        step = env.step(0)
    assert (step.reward, step.terminated) == (0, True)


def test_a_player_with_no_move_needs_a_pass():
    with pytest.raises(EnvError, match=r"allows no action.*add a pass"):
        describe(toy("Stuck"))


def test_a_tensor_that_omits_part_of_the_position_is_refused():
    with pytest.raises(UsageError, match="tensor omits part of the position"):
        describe(EnvConfig(id="openspiel/quoridor"))
    for game in ("quoridor(board_size=5,wall_count=0)", "checkers", "einstein_wurfelt_nicht"):
        assert describe(EnvConfig(id=f"openspiel/{game}")).is_game


@pytest.mark.parametrize("game", ["chess", "shogi", "xiangqi"])
def test_at_the_start_each_player_finds_its_own_pieces_on_its_own_side(game):
    state = pyspiel.load_game(game).new_initial_state()
    for first, second in zip(view(state, 0)[:-1], view(state, 1)[:-1], strict=True):
        turned = (first[::-1], first[:, ::-1], first[::-1, ::-1])
        assert any(np.array_equal(second, each) for each in turned)


def test_each_player_of_hex_finds_its_stone_in_the_same_plane_and_old_frames_are_brought_along():
    state = pyspiel.load_game("hex(board_size=5)").new_initial_state().child(11).child(13)
    own = [view(state, player)[:-1, 2, 1 + 2 * player].argmax() for player in (0, 1)]
    assert own[0] == own[1]
    states, config = [state, state.child(0)], EnvConfig(id="openspiel/hex(board_size=5)")
    old, new = (np.array([read_state(s, rule)[0] for s in states]) for rule in ("counts", "owners"))
    assert not np.array_equal(old, new)
    np.testing.assert_array_equal(recoloured(old, config, "counts", "owners"), new)
    np.testing.assert_array_equal(recoloured(new, config, "owners", "counts"), old)


def test_a_stored_agent_keeps_the_swap_that_it_learned(untrained):
    game = "hex(board_size=5)"
    path, config = (
        untrained(f"openspiel/{game}", "env.colour_swap=counts"),
        EnvConfig(id=f"openspiel/{game}"),
    )
    state, agent = pyspiel.load_game(game).new_initial_state().child(11), mullzero.load_agent(path)
    old, new = (read_state(state, rule) for rule in ("counts", "owners"))
    values = [agent.explain(*given).network_value for given in ([state], old, new)]
    assert values[0] == values[1] != values[2]
    opponent = load_opponent(str(path), config, describe(config))
    np.testing.assert_array_equal(opponent.view(new[0][None])[0], old[0])


def mirror(board, policy):
    return [(board[..., ::-1], policy[::-1])]


def upside_down(board, policy):
    return [(board[:, ::-1], policy)]


def board_alone(board, policy):
    return [(board[..., ::-1], policy)]


def shifted(board, policy):
    """Of tic-tac-toe. Only the diagonals tell."""
    return [(np.roll(board, 1, 2), np.roll(policy.reshape(3, 3), 1, 1).ravel())]


def square_mirror(board, policy):
    side = board.shape[-1]
    moves = policy[: side * side].reshape(side, side)[:, ::-1].ravel()
    return [(board[..., ::-1], np.concatenate([moves, policy[side * side :]]))]


def with_symmetry(game, function):
    source = game if "/" in game else f"openspiel/{game}"
    return EnvConfig(id=source, symmetries=f"{__name__}:{function.__name__}")


@pytest.mark.parametrize(
    ("game", "function"),
    [
        ("connect_four", upside_down),
        ("connect_four", board_alone),
        ("pettingzoo/connect_four_v3", mirror),
        ("tic_tac_toe", shifted),
        ("hex(board_size=5)", square_mirror),
        ("othello", board_alone),
    ],
)
def test_a_symmetry_that_the_rules_contradict_is_refused(game, function):
    with pytest.raises(UsageError, match=r"env\.symmetries .* contradict"):
        describe(with_symmetry(game, function))


@pytest.mark.parametrize(
    ("game", "function"),
    [("connect_four", mirror), ("go(board_size=5)", square_mirror), ("othello", square_mirror)],
)
def test_a_true_one_passes_even_if_it_changes_the_start(game, function):
    assert len(describe(with_symmetry(game, function)).symmetries) == 1
