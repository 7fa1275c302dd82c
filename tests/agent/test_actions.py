"""Agents for environments with masks, and with actions of every form."""

import json

import numpy as np
import pytest

import mullzero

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
