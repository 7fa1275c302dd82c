import json
import re
import sys
from pathlib import Path

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from PIL import Image, ImageSequence
from scipy import stats

import mullzero
from mullzero.agent.evaluation import Score

pytestmark = pytest.mark.usefixtures("empty_folder")


@pytest.mark.parametrize(("count", "t"), [(2, 12.706), (10, 2.262), (100, 1.984), (5000, 1.960)])
def test_the_interval_follows_students_table(count, t):
    returns = np.arange(count) ** 2
    margin = t * returns.std(ddof=1) / count**0.5
    low, high = Score(returns.tolist()).interval
    assert [returns.mean() - low, high - returns.mean()] == pytest.approx([margin] * 2, rel=1e-3)


def test_counts_of_simulations_are_compared_on_the_same_episodes(untrained, command):
    path = untrained("Pendulum-v1", "env.eval_max_episode_steps=5")
    report = json.loads(command("eval", path, "--json", "--episodes", 4, "--simulations", "8,0,2"))
    by_count = report["by_simulations"]
    assert list(by_count) == ["0", "2", "8"]
    assert (report["simulations"], report["returns"]) == (8, by_count["8"]["returns"])
    single = mullzero.evaluate(path, episodes=4, simulations=2)
    assert "by_simulations" not in single
    assert single["returns"] == by_count["2"]["returns"] != by_count["0"]["returns"]
    assert list(by_count["8"]["differences"]) == ["0", "2"]
    paired = stats.ttest_rel(by_count["8"]["returns"], by_count["2"]["returns"])
    low, high = by_count["8"]["differences"]["2"]["confidence_interval"]
    assert (low, high) == pytest.approx(paired.confidence_interval(), rel=1e-3)
    # Where the pendulum starts decides most of a return, and that cancels.
    assert high - low < np.ptp(report["confidence_interval"]) / 5
    *_, head, _, last = command("eval", path, "--episodes", 1, "--simulations", "0,2").splitlines()
    assert ("Gain over 0" in head, last.split()[0], "±" in last) == (True, "2", False)
    assert "'x' is no whole number" in command("eval", path, "--simulations", "0,x", status=2)
    for wrong in ({"simulations": []}, {"simulations": "16"}, {"episodes": 0}):
        with pytest.raises(mullzero.UsageError, match=next(iter(wrong))):
            mullzero.evaluate(path, **wrong)


def costly_pendulum():
    return gymnasium.wrappers.TransformReward(gymnasium.make("Pendulum-v1"), lambda r: 1e4 * r)


def test_large_scores_and_margins_are_written_out(untrained, command):
    path = untrained(source := f"{__name__}:costly_pendulum")
    table = command("eval", path, "--allow", source, "--episodes", 2, "--simulations", "0,2")
    assert re.search(r"Mean return -\d{7}", table)
    assert re.search(r"±\d{7}", table)
    assert "e+" not in table


@pytest.mark.parametrize("opponent", ["random", "mcts:3"])
def test_an_opponents_luck_belongs_to_the_episode(untrained, opponent):
    path = untrained("openspiel/tic_tac_toe")
    few, many = (
        mullzero.evaluate(path, episodes=episodes, simulations=[0, 2], opponent=opponent)
        for episodes in (20, 40)
    )
    assert few["by_simulations"]["0"]["returns"] == many["by_simulations"]["0"]["returns"][:20]
    assert len(set(few["by_simulations"]["0"]["returns"])) > 1
    assert many["by_simulations"]["0"]["match"]["opponent"] == opponent


def test_the_environments_own_numbers_are_reported(untrained, command):
    path = untrained("simulators:Walk")
    assert "Mean info['time']: 6" in command("eval", path, "--episodes", 2)
    assert json.loads(command("eval", path, "--json"))["info"] == {"time": 6}


def test_episodes_that_were_cut_are_counted(untrained, command, monkeypatch):
    monkeypatch.setattr("mullzero.envs.environment.DEFAULT_EVAL_STEPS", 4)
    path = untrained("simulators:Walk")
    assert "Cut off before their end: 2 of the 2" in command("eval", path, "--episodes", 2)


def test_atari_gets_a_human_normalised_score(untrained, command):
    pytest.importorskip("ale_py")
    path = untrained("ALE/Pong-v5", "env.eval_max_episode_steps=2", "env.image_size=16")
    report = command("eval", path, "--episodes", 1, "--simulations", 0)
    assert f"Human-normalised score: {20.7 / (14.6 + 20.7):.3f}" in report


def test_a_gif_shows_every_position_slowly_and_large(untrained, command):
    command("eval", untrained("toys:Counter"), "--episodes", 2, "--video", "a.gif")
    with Image.open("a.gif") as gif:
        greys = [frame.convert("L").getpixel((0, 0)) for frame in ImageSequence.Iterator(gif)]
        assert (gif.size, gif.info["duration"]) == ((208, 162), 250)
    assert greys == [0, 40, 80, 120, 160, 200] * 2


def test_an_mp4_is_cut_off_at_its_seconds(untrained, command):
    words = ("--video", "a.mp4", "--seconds", 2, "--fps", 5, "--json")
    report = command("eval", untrained("toys:Counter"), *words)
    assert json.loads(report)["mean_return"] == 10
    _, *frames = imageio_ffmpeg.read_frames("a.mp4")
    assert [frame[0] for frame in frames] == pytest.approx([40 * (i % 6) for i in range(10)], abs=4)


def test_a_video_that_cannot_be_made_says_why(untrained, command, monkeypatch):
    path = untrained("toys:Counter")
    Path("mine.gif").write_text("mine")
    assert "--overwrite" in command("eval", path, "--video", "mine.gif", status=2)
    assert Path("mine.gif").read_text() == "mine"
    assert ".gif or .mp4" in command("eval", path, "--video", "a.avi", status=2)
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    assert 'pip install "mullzero[video]"' in command("eval", path, "--video", "a.mp4", status=2)
    monkeypatch.setattr("toys.Counter.render", lambda _: None)
    assert "gives no picture" in command("eval", path, "--video", "a.gif", status=2)
    assert not Path("a.gif").exists()


def test_an_environment_that_has_changed_is_refused(untrained, command, monkeypatch):
    path = untrained("toys:Counter")
    monkeypatch.setattr("toys.Counter.action_space", Discrete(4))
    assert "have changed" in command("eval", path, status=2)
