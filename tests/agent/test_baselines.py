import json
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import mullzero
from mullzero.envs.spaces.own_actions import fitted
from mullzero.runs.scalars import read_scalars

pytestmark = pytest.mark.usefixtures("empty_folder")


@pytest.fixture
def module():
    """Writes `mine.py` in the working folder."""
    yield Path("mine.py").write_text
    sys.modules.pop("mine", None)


def baseline(path, player, **options):
    options = {"episodes": 3, "simulations": 0} | options
    return mullzero.evaluate(path, baseline=player, **options)["baseline"]


def test_a_function_is_compared_on_the_same_episodes(untrained, command, module):
    module(
        "def lean(observation):\n    print('hm')\n    return observation[2] + observation[3] > 0"
    )
    words = ("eval", untrained("CartPole-v1", "env.eval_max_episode_steps=40"), "--baseline")
    report = json.loads(command(*words, "mine:lean", "--json", "--simulations", "0,2"))
    assert report["baseline"]["returns"] == [40] * 10
    assert report["baseline"]["difference"]["mean"] == pytest.approx(report["mean_return"] - 40)
    alone = report["by_simulations"]["0"]
    assert alone["differences"]["baseline"]["mean"] == pytest.approx(alone["mean_return"] - 40)
    assert "the baseline is better" in command(*words, "mine:lean", "--simulations", 0)


@pytest.mark.parametrize("source", ["Taxi-v4", "openspiel/tic_tac_toe"])
def test_the_agent_as_its_own_baseline_differs_by_nothing(untrained, source):
    path = untrained(source, "env.eval_max_episode_steps=30")
    agent = mullzero.load_agent(path, simulations=0)
    assert baseline(path, agent.act, episodes=6)["difference"]["confidence_interval"] == (0, 0)


def test_a_class_begins_each_episode_afresh_and_sees_no_history(untrained):
    seen = []

    class Counting:
        def __init__(self):
            seen.append([])

        def __call__(self, observation, info):
            seen[-1].append((observation[0], observation.shape, type(info)))
            return 0

    baseline(untrained("simulators:Walk", "env.history=3"), Counting)
    assert seen[-3:] == [[(step, (2,), dict) for step in range(6)]] * 3


@pytest.mark.parametrize("apart", [False, True])
def test_a_baseline_may_act_beyond_the_agents_range(untrained, apart):
    path = untrained("awkward_actions:Dial", f"env.subprocesses={apart}")
    assert baseline(path, lambda seen: seen["aim"], episodes=1)["returns"] == [50]


@pytest.mark.parametrize("name", ["ShownDoors", "Cockpit"])
def test_random_play_is_legal_and_repeats(untrained, name):
    path = untrained(f"awkward_actions:{name}")
    first, second = (baseline(path, "random", episodes=n)["returns"] for n in (4, 8))
    assert first == second[:4]


def test_an_action_of_several_parts_is_played(untrained):
    path = untrained("awkward_actions:Cockpit")

    def fly(observation, action_mask):
        gear, lever = action_mask["gear"].argmax() - 1, action_mask["panel"][1][0].argmax() + 1
        return {"gear": gear, "stick": [-30, 2.5], "panel": ([0, 1], [lever, 0])}

    assert baseline(path, fly)["returns"] == [10] * 3


def test_a_game_shows_its_state_and_refuses_a_taken_square(untrained):
    path = untrained("openspiel/tic_tac_toe")
    found = baseline(path, lambda _, env: env.legal_actions()[0], opponent="mcts:500", episodes=4)
    assert found["match"]["losses"] > found["match"]["wins"]
    with pytest.raises(mullzero.UsageError, match="returned 4, which the action mask forbids"):
        baseline(path, lambda _: 4)


BOX, PARTS = spaces.Box(-0.4, 0.4, (1,)), spaces.Dict(a=spaces.Tuple([spaces.Discrete(2)]))


@pytest.mark.parametrize(
    ("action", "space", "why"),
    [
        (0.7, spaces.Discrete(2), "whole"),
        ("1", spaces.Discrete(2), "numbers"),
        (None, spaces.Discrete(2), "numbers"),
        (2, spaces.Discrete(2), "outside"),
        ([256], spaces.MultiBinary(1), "outside"),
        ([0, 0], BOX, "shape"),
        (np.nan, BOX, "finite"),
        (0.5, BOX, "outside"),
        ({"b": (0,)}, PARTS, "keys"),
        ({"a": (0, 1)}, PARTS, "2 parts"),
    ],
)
def test_what_is_no_action_is_refused(action, space, why):
    with pytest.raises(ValueError, match=why):
        fitted(action, space)


def test_an_action_is_taken_as_users_write_it():
    assert BOX.contains(fitted(0.4, BOX))
    assert fitted({"a": [np.array([1.0])]}, PARTS) == {"a": (1,)}


def test_a_baseline_that_cannot_work_says_why(untrained, command, module):
    module("def two(a, b): pass\ndef raises(o): 1 / 0\ndef mute(o): pass\n")
    Path("broken.py").write_text("def (")
    path = untrained("simulators:Walk")
    for name, why in {
        "greedy": "module:function",
        "mine.py:two": "module:function",
        "absent:f": "no module absent",
        "broken:f": "SyntaxError",
        "mine:other": "no function other",
        "mine:two": "action_mask, info, env",
        "mine:raises": 'mine.py", line 2',
        "mine:mute": "returned None, which is no action in Discrete(2)",
    }.items():
        assert why in command("eval", path, "--baseline", name, status=2)


def test_a_run_draws_its_baseline_and_outlasts_its_failure(train_tiny, command, module, caplog):
    module("def left(observation): return 0\ndef mute(observation): pass\n")
    run = train_tiny("simulators:Walk", "evaluator.baseline=mine:left").run_dir
    row = next(row for row in read_scalars(run / "scalars.jsonl") if "eval_return" in row)
    assert (row["baseline_return"], row["policy_return"], row["search_return"]) == (6, 6, 6)
    command("plot", run, "-o", "a.svg")
    for label in ("baseline: mine:left", "policy alone", "with the search"):
        assert f"<!-- {label} -->" in Path("a.svg").read_text()
    assert train_tiny("simulators:Walk", "evaluator.baseline=mine:mute").status == "completed"
    assert "goes on without evaluator.baseline" in caplog.text
    stored = run / "config.yaml"
    stored.write_text(stored.read_text().replace("mine:left", "math:floor"))
    assert "--allow math:floor" in command("train", stored, status=2)
