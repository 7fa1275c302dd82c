"""Runs that may build only so many instances of their environment."""

import asyncio

import numpy as np
import pytest
from harness import SMALL
from services.schemes.cluster import cluster

import mullzero
from mullzero.config import load_config
from mullzero.errors import UsageError
from mullzero.services.replay.replay import Replay

pytestmark = pytest.mark.usefixtures("empty_folder")

LENGTH = 7
SHORT = (
    *("budget.warmup_steps=40", "budget.env_steps=160", "budget.updates_per_step=0.125"),
    *("pace.slack=2", "evaluator.weights_interval=3"),
)
"""Fifteen updates, and an evaluation due at every third, mostly in mid-game."""


@pytest.fixture
def seated(tmp_path):
    kwargs = {"folder": tmp_path, "length": LENGTH}
    return [*SMALL, *SHORT, *(f"env.kwargs.{key}={value}" for key, value in kwargs.items())]


@pytest.fixture
def diary(tmp_path):
    return lambda: (tmp_path / "diary").read_text().split()


@pytest.fixture
def stored(monkeypatch):
    """Each stored step's episode and whether it ended that. No episode may be abandoned."""
    steps, append = [], Replay.append

    def appending(replay, actor_id, token, sequence, chunk, abandoned):
        assert not abandoned
        append(replay, actor_id, token, sequence, chunk, abandoned)
        steps.extend(zip(chunk.steps.episode, chunk.steps.terminated, strict=True))

    monkeypatch.setattr(Replay, "append", appending)
    return steps


def whole_games(steps):
    return [(step // LENGTH, step % LENGTH == LENGTH - 1) for step in range(steps)]


def train(words, **options):
    options = {"single_process": True, "quiet": True, "run_dir": "run"} | options
    return mullzero.train("simulators:Seated", words, **options)


def test_one_instance_serves_a_whole_run_and_no_game_is_cut(seated, diary, stored):
    events = []
    result = train([*seated, "env.instances=1"], callbacks=[events.append])
    assert (result.status, result.env_steps, result.eval_return) == ("completed", 160, LENGTH)
    assert diary() == ["built", "closed"]
    assert stored == whole_games(160)
    assert sum(event.kind == "evaluation" for event in events) >= 3
    assert mullzero.load_agent("run").act(np.float32([0, 0])) in (0, 1)


def test_a_resumed_run_and_an_eval_each_build_one(seated, diary, command):
    train([*seated, "env.instances=1"])
    assert train([*seated, "budget.env_steps=176"]).env_steps == 176
    assert "Mean return 7 over 10" in command("eval", "run")
    assert diary() == ["built", "closed"] * 3


def test_the_services_build_one_and_stop_at_the_target(seated, diary):
    words = ["env.instances=1", "budget.env_steps=20_000", f"budget.target_return={LENGTH}"]
    result = train([*seated, *words], single_process=False)
    assert (result.status, result.eval_return) == ("target_reached", LENGTH)
    assert result.env_steps < 20_000
    assert diary() == ["built", "closed"]


def test_served_by_hand_the_actor_evaluates_between_games(seated, diary, stored, tmp_path):
    config = load_config("cartpole", [*seated, "env.id=simulators:Seated", "env.instances=1"])

    async def serve():
        async with cluster(tmp_path / "run", config) as running:
            running.start("replay", "learner", "actor", "reanalyzer", "evaluator")
            await running.finish()

    asyncio.run(serve())
    assert '"status": "completed"' in (tmp_path / "run/summary.json").read_text()
    assert diary() == ["built", "closed"] * 2  # the parameter server's look at its spaces
    assert stored == whole_games(160)


def test_without_the_key_the_error_names_it_and_the_run_then_takes_it(seated, diary):
    with pytest.raises(UsageError, match=r"set env\.instances=3"):
        train([*seated, "env.kwargs.seats=3"])
    before = len(diary())
    assert train([*seated, "env.kwargs.seats=3", "env.instances=3"]).status == "completed"
    assert diary()[before:].count("built") == 3


@pytest.mark.parametrize(
    ("instances", "actors", "each", "evaluator"),
    [(1, 1, 1, 1), (2, 1, 1, 1), (6, 2, 2, 2), (20, 1, 4, 16)],
)
def test_instances_are_shared_out(instances, actors, each, evaluator):
    words = [*SMALL, f"env.instances={instances}", f"actor.replicas={actors}"]
    config = load_config("cartpole", words)
    assert (config.actor_instances, config.evaluator_instances) == (each, evaluator)


def test_more_actors_than_instances_are_refused():
    with pytest.raises(UsageError, match=r"set actor\.replicas=1"):
        load_config("cartpole", ["env.instances=2", "actor.replicas=2"])
