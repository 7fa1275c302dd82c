"""Agents for environments with masks, and with actions of every form."""

import json

import numpy as np
import pytest
from awkward_actions import Cockpit
from gymnasium.vector.utils import batch_space

import mullzero
from mullzero.data.actions import are_legal
from mullzero.datasets import DataSet
from mullzero.envs import describe
from mullzero.runs.completing import training_config

pytestmark = pytest.mark.usefixtures("empty_folder")


@pytest.mark.parametrize("kind", ["AskedDoors", "ShownDoors"])
def test_evaluation_plays_only_legal_actions(untrained, command, kind):
    path = untrained(f"awkward_actions:{kind}", "search.simulations=1", "search.candidates=1")
    assert len(json.loads(command("eval", path, "--episodes", 2, "--json"))["returns"]) == 2


def test_the_mask_in_an_observation_is_obeyed(untrained):
    agent = mullzero.load_agent(untrained("awkward_actions:ShownDoors"))
    rows = [{"clock": [0], "action_mask": mask} for mask in np.eye(4)]
    assert [agent.act(row) for row in rows] == [0, 1, 2, 3]
    assert agent.act(rows).tolist() == [0, 1, 2, 3]
    assert agent.act({"clock": np.zeros((4, 1)), "action_mask": np.eye(4)}).tolist() == [0, 1, 2, 3]
    assert agent.explain(rows[2]).policy.tolist() == [0, 0, 1, 0]
    assert agent.act(rows[0], action_mask=[0, 0, 0, 1]) == 3


def test_nested_actions_are_given_as_an_environment_or_a_vector_of_them_takes_them(untrained):
    agent, env = mullzero.load_agent(untrained("awkward_actions:Cockpit")), Cockpit()
    observation, _ = env.reset()
    for _ in range(3):
        observation, *_ = env.step(agent.act(observation, env.action_masks()))
    batch = agent.act(np.zeros((3, 1)), [{"gear": mask} for mask in np.eye(3)])
    assert batch_space(env.action_space, 3).contains(batch)
    assert batch["gear"].tolist() == [-1, 0, 1]
    assert agent.act(np.zeros((3, 1)), {"gear": np.eye(3)})["gear"].tolist() == [-1, 0, 1]
    why = agent.explain(observation, {"gear": [0, 0, 1]})
    assert all(map(env.action_space.contains, why.options + why.line))
    assert str(why).startswith("Action {gear: 1, panel: ([")


def test_nested_masks_are_taken_as_a_vector_environment_gathers_them(untrained):
    agent = mullzero.load_agent(untrained("awkward_actions:Cockpit"))
    gathered = {"gear": np.int8([[0, 0, 1], [0, 0, 0], [1, 0, 0]]), "_gear": np.bool_([1, 0, 1])}
    assert agent.act(np.zeros((3, 1)), gathered)["gear"][::2].tolist() == [1, -1]


def test_a_run_with_nested_masked_actions_resumes_and_its_data_starts_another(
    train_tiny, command, caplog
):
    source = "awkward_actions:Cockpit"  # which fails on any illegal action
    run_dir = train_tiny(source).run_dir
    assert "-1 to 1, 2 to 3" in caplog.text
    assert train_tiny(source, "budget.env_steps=280", run_dir=run_dir).updates > 10
    command("export", run_dir, "--data", "flown")
    config = training_config(source)
    episodes = list(DataSet("flown", config.env, describe(config.env)).episodes())
    assert sum(len(episode.action) for episode in episodes) == 280
    for episode in episodes:
        assert are_legal(episode.action, episode.legal).all()
        assert episode.legal[0, 2:5].tolist() == [0, 1, 1]
        np.testing.assert_allclose(episode.reward, 2.5 + episode.action[:, 1] / 2, atol=1e-5)
