"""What a user does with a game's run."""

import io
import json

import numpy as np
import onnxruntime
import pyspiel
import pytest
from harness import summary
from PIL import Image

import mullzero
from mullzero.agent.matches import Rating, Tally
from mullzero.config import load_config
from mullzero.datasets.reading import DataSet
from mullzero.envs import describe
from mullzero.envs.games.openspiel import read_state

pytestmark = pytest.mark.usefixtures("empty_folder")

GAME = "openspiel/tic_tac_toe"


@pytest.fixture(scope="module")
def run(train_tiny):
    symmetries = "env.symmetries=toy_games:turns_and_mirrors"
    return train_tiny(
        GAME, symmetries, "budget.env_steps=400", "evaluator.weights_interval=10"
    ).run_dir


@pytest.fixture
def learned(untrained):
    return untrained(GAME, "search.model=learned")


@pytest.fixture
def play(run, command, monkeypatch):
    def typing(text, *options):
        monkeypatch.setattr("sys.stdin", io.StringIO(text))
        return command("play", run, *options)

    return typing


def test_a_rating_is_elo_and_its_interval_narrows_with_more_games():
    few, many = (Rating(100, 0).after(Tally(6 * n, 3 * n, n)) for n in (100, 10_000))
    assert many.elo == pytest.approx(100 + 400 * np.log10(3), abs=0.1)
    assert few.margin == pytest.approx(10 * many.margin, rel=0.01)
    assert Rating(0, 0).after(Tally(50, 0, 50)).margin == pytest.approx(68, abs=1)


def test_matches_are_in_the_scalars_and_the_plot(run, command, tmp_path):
    rows = map(json.loads, (run / "scalars.jsonl").read_text().splitlines())
    last = [row for row in rows if "rating" in row][-1]
    for opponent in ("eval", "champion"):
        shares = [last[f"{opponent}_{outcome}"] for outcome in ("wins", "draws", "losses")]
        assert sum(shares) == pytest.approx(1)
    command("plot", run, "-o", "matches.svg")
    assert "rating" in (tmp_path / "matches.svg").read_text().lower()


def test_eval_plays_a_match_against_each_kind_of_opponent(run, command):
    def match(opponent):
        words = "--opponent", opponent, "--episodes", 20, "--json"
        return json.loads(command("eval", run, *words))["match"]

    strong, mirror = match("MCTS:1000"), match(run)
    assert strong["losses"] > strong["wins"] + 5
    assert match("random")["points"] > strong["points"]
    assert mirror["wins"] == mirror["losses"] > 0, "Each opening is played from both sides."
    assert mirror["pairs"] == {"wins": 0, "draws": 10, "losses": 0}


def test_either_side_of_a_match_may_have_either_model(run, learned, command):
    def match(own, other):
        return json.loads(command("eval", own, "--opponent", other, "--episodes", 30, "--json"))

    assert match(run, learned)["mean_return"] > 0 > match(learned, run)["mean_return"]


def test_the_rules_prove_a_win_and_an_observation_alone_gets_the_policy(run, caplog):
    state = pyspiel.load_game("tic_tac_toe").new_initial_state()
    for move in (4, 1, 0, 8):  # x wins by a fork, at 3 or 6
        state.apply_action(move)
    thinker, agent = mullzero.load_agent(run, simulations=300), mullzero.load_agent(run)
    for thought in (thinker.explain(state), agent.explain(state, seconds=1)):
        assert (thought.action in (3, 6), thought.proven) == (True, True)
        assert thought.value == pytest.approx(1)
    assert state.history() == [4, 1, 0, 8]

    seen, policy = read_state(state), mullzero.load_agent(run, simulations=0)
    assert agent.act(*seen) == agent.act(*seen) == policy.act(*seen)
    assert caplog.text.count("by its policy alone") == 1
    with pytest.raises(mullzero.UsageError, match="env="):
        thinker.act(*seen)
    with pytest.raises(mullzero.UsageError, match="env="):
        agent.act(*seen, seconds=1)
    with pytest.raises(mullzero.UsageError, match="no time to think"):
        agent.act(state, seconds=float("nan"))


def test_an_agent_takes_a_state_of_openspiel(run):
    state, agent = pyspiel.load_game("tic_tac_toe").new_initial_state(), mullzero.load_agent(run)
    while not state.is_terminal():
        move = agent.act(state)
        assert move in state.legal_actions()
        state.apply_action(move)
    first, second = (state.get_game().new_initial_state().child(move) for move in (0, 4))
    assert list(agent.act([first, second])) == [agent.act(first), agent.act(second)]
    with pytest.raises(ValueError, match="No player is to move"):
        agent.act(state)


def test_a_mistyped_move_asks_again_and_undo_takes_two_moves_back(play):
    _, *answers = play("undo\n9\ncentre\n X(1, 1)\r\n4\nhint\nUNDO\n").split("> ")
    early, number, word, played, taken, hint, undone, _ = answers
    assert "no move yet" in early
    assert all("no legal move" in answer for answer in (number, word, taken))
    assert "The agent plays" in played
    assert "The agent would play" in hint
    assert "...\n...\n..." in undone


def test_a_person_may_go_second_and_play_to_the_end(play):
    shown = play("\n".join(map(str, range(9))) + "\n", "--side", "second", "--simulations", 0)
    assert shown.index("The agent plays") < shown.index("Your moves")
    assert any(outcome in shown for outcome in ("You win.", "The agent wins.", "A draw."))


def test_a_game_is_filmed(run, command):
    command("eval", run, "--episodes", 2, "--video", "game.gif")
    with Image.open("game.gif") as film:
        assert film.n_frames >= 10


def test_a_run_starts_from_another_and_plays_it_from_any_folder(
    run, train_tiny, command, monkeypatch
):
    command("export", run, "-o", "old.safetensors")
    keys = "start.weights=old.safetensors", "evaluator.opponent=old.safetensors"
    result = train_tiny(GAME, *keys, "evaluator.episodes=3")
    assert summary(result.run_dir)["eval_episodes"] == 4
    monkeypatch.chdir(result.run_dir)
    said = command("eval", ".")
    assert "old.safetensors: won" in said
    assert "In pairs of games" in said
    assert "eval_pair_losses" in (result.run_dir / "scalars.jsonl").read_text()


def test_a_sweep_takes_a_game_with_parameters(command):
    source = "openspiel/hex(board_size=3)"
    assert "budget.env_stesp" in command(
        "sweep", source, "budget.env_stesp=1", "--out", "s", status=2
    )


def test_only_a_game_can_be_played(cartpole, command):
    assert "no game of two players" in command("play", cartpole, status=2)


def test_the_rules_export_no_onnx_step(run, command, tmp_path):
    command("export", run, "-o", "agent.onnx")
    assert [path.name for path in tmp_path.glob("*.onnx")] == ["agent.onnx"]


def test_the_onnx_step_says_who_moves_next_and_what_is_legal(learned, command):
    command("export", learned, "-o", "agent.onnx")
    root, step = map(onnxruntime.InferenceSession, ("agent.onnx", "agent.step.onnx"))
    board, _ = read_state(pyspiel.load_game("tic_tac_toe").new_initial_state())
    (state,) = root.run(["state"], {"observation": board.reshape(1, -1)})
    turn, legal = step.run(["turn", "legal"], {"state": state, "action": np.array([4])})
    assert -1 <= turn[0] <= 1
    assert legal.shape == (1, 9)


def test_exported_games_keep_their_turns(train_tiny, command, tmp_path):
    command("export", train_tiny("toy_games:ExtraTurns").run_dir, "--data", "games")
    env = load_config("toy_games:ExtraTurns").env
    episodes = list(DataSet(str(tmp_path / "games"), env, describe(env)).episodes())
    assert len(episodes) > 20
    for episode in episodes:
        expected = np.where(episode.action == 1, 1, -1)
        expected[-1] *= not episode.terminated
        assert episode.turn.tolist() == expected.tolist()
