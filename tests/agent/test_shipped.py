import shutil

import pyspiel
import pytest

import mullzero
from mullzero.presets import TRAINED

pytestmark = pytest.mark.usefixtures("empty_folder")


@pytest.mark.parametrize("simulations", [0, None], ids=["policy", "search"])
def test_connect_four_takes_wins_and_blocks(simulations):
    agent = mullzero.load_agent("connect-four", simulations=simulations)
    best = {
        "": 3,  # the only opening that wins
        "151515": 1,  # a win, before a block
        "13131": 1,  # a block of a column
        "001122": 3,  # a win in a row
        "32425": 6,  # a block of a row
        "1223343441": 4,  # a win on a diagonal
    }
    for moves, move in best.items():
        for shown in (lambda column: column, lambda column: 6 - column):
            state = pyspiel.load_game("connect_four").new_initial_state()
            for column in moves:
                state.apply_action(shown(int(column)))
            agent.reset()
            assert agent.act(state) == shown(move), f"\n{state}"


def test_the_name_serves_as_an_opponent_and_gives_way_to_a_folder(untrained, cartpole, command):
    novice = untrained("openspiel/connect_four")
    match = mullzero.evaluate(novice, opponent="connect-four", episodes=4, simulations=0)["match"]
    assert match["losses"] == 4
    assert "shipped agent: connect-four" in command("play", "connect_four", status=2)
    shutil.copytree(cartpole, "connect-four")
    assert "CartPole" in command("eval", "connect-four", "--episodes", 1, "--simulations", 0)


def test_the_file_names_no_path():
    header = (data := TRAINED["connect-four"].read_bytes())[
        8 : 8 + int.from_bytes(data[:8], "little")
    ]
    assert b"/" not in header.replace(b"openspiel/connect_four", b"")
