"""Named arrays on their way out to a data set, and back in."""

from pathlib import Path

import minari
import numpy as np
import pytest
from awkward_observations import Rover
from gymnasium.vector.utils import batch_space, iterate
from minari.data_collector import EpisodeBuffer

from mullzero.config.env import EnvConfig
from mullzero.datasets import DataSet, Episode, write_data_set
from mullzero.envs import Environment, Translator, describe

pytestmark = [
    pytest.mark.usefixtures("empty_folder"),
    pytest.mark.filterwarnings("ignore::UserWarning:minari"),
]


def played(config):
    """The same episode, under any reading of its observations."""
    with Environment(config, seed=0, training=True) as env:
        action = np.float32([[0.5, -1], [0, 1]]) if env.spec.continuous else np.array([2, 1])
        frames = [env.reset().frame, *(env.step(each).observation.frame for each in action)]
    steps = {"action": action, "reward": np.ones(2), "legal": None, "terminated": False}
    return Episode(frames=np.stack(frames), **steps), env.spec


@pytest.mark.parametrize(
    ("source", "written", "read", "tolerance"),
    [
        ("Rover", {}, {}, 0),
        ("Rover", {"history": 3}, {}, 0),
        ("Rover", {}, {"history": 3}, 0),
        ("Whisper", {"history": 3}, {"history": 2}, 0),
        ("Flaky", {"history": 3}, {}, 0),
        ("Rover", {"observations": "flat"}, {}, 1e-6),  # as 2c3d770 wrote it
        ("Ledger", {"observations": "flat"}, {}, 0.002),
    ],
    ids=str,
)
def test_an_export_gives_the_frames_that_play_would(source, written, read, tolerance):
    before, after = (EnvConfig(id=f"awkward_observations:{source}", **k) for k in (written, read))
    episode, spec = played(before)
    write_data_set(Path("data"), [episode], before, spec)
    expected, spec = played(after)
    (found,) = DataSet("data", after, spec).episodes()
    assert found.frames.dtype == expected.frames.dtype
    for name in found.frames.dtype.names or [...]:
        np.testing.assert_allclose(found.frames[name], expected.frames[name], 0, tolerance)


def test_another_recorders_dicts_become_records():
    space = Rover.observation_space
    observations = (batched := batch_space(space, 3)).sample()
    buffer = EpisodeBuffer(
        observations=observations,
        actions=np.float32([[1, 0], [0, -1]]),
        rewards=[0.0, 1.0],
        terminations=[False, True],
        truncations=[False, False],
    )
    spaces = {"observation_space": space, "action_space": Rover.action_space}
    minari.create_dataset_from_buffers("rover-v0", [buffer], **spaces, jpeg_encoding=False)
    spec = describe(config := EnvConfig(id="awkward_observations:Rover", history=4))
    (episode,) = DataSet("rover-v0", config, spec).episodes()
    pairs = zip(iterate(batched, observations), [None, [1, 0], [0, -1]], strict=True)
    assert (episode.frames == np.stack([Translator(spec).frame(*pair) for pair in pairs])).all()
