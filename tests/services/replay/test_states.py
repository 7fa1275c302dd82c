"""What replay keeps and sends for a search with the true rules."""

from dataclasses import replace

import numpy as np
import pytest
from episodes import Episode, Sender, make_config, make_spec

from mullzero.data.records import Assignment, Refresh, Searches, Values
from mullzero.data.versions import version_of
from mullzero.rpc.codec import decode, encode
from mullzero.runs.stored_agent import StoredAgent
from mullzero.services.replay.replay import Replay
from mullzero.v1 import records_pb2

VERSION = version_of(1, 7)


def assigned(sender):
    encode(sender.replay.assign(0, VERSION), message := records_pb2.Assignment())
    return decode(message, Assignment, sender.layout)


def test_each_search_gets_its_own_state_after_a_restart_and_after_damage(tmp_path, caplog):
    config = make_config(search__model="rules", learner__batch_size=20, replay__capacity=40)
    sender, episode = Sender(config, make_spec(), tmp_path), Episode(7, [1.0] * 60, "terminated")
    for _ in range(3):
        sender.append(sender.chunk([episode] * 20))

    def times_searched():
        times = set()
        for drawn in (assigned(sender) for _ in range(30)):
            frames = np.append(drawn.frames, drawn.later_frames)[drawn.stack[: len(drawn.legal)]]
            seen = np.frombuffer(frames.tobytes(), np.float32)[1::2].astype(int).tolist()
            assert drawn.state.tolist() == [episode.state(t) for t in seen]
            times |= set(seen)
        return times

    sender.restart()
    assert times_searched() == set(range(20, 60))
    sender.replay.close()
    path = tmp_path / "steps.sqlite"
    path.write_bytes(path.read_bytes().replace(episode.state(45), episode.state(44) + b"!"))
    sender.replay = Replay(config, sender.spec, tmp_path, "run")
    assert "2 stored steps are lost" in caplog.text  # The next has lost its frame.
    assert times_searched() == set(range(20, 60)) - {45, 46}


def test_rewards_are_only_scaled_and_those_who_search_are_told_by_how_much(tmp_path):
    config = make_config(search__model="rules", env__reward_scale=None)
    sender = Sender(config, make_spec(), tmp_path)
    sender.send(Episode(0, [1000.0, 1001.0] * 10, "truncated"))
    drawn, scale = assigned(sender), pytest.approx(1 / 1000.5)
    assert sender.replay.reward_units == {"reward_scale": scale, "reward_offset": 0}
    assert (drawn.reward_scale, sender.replay.lease("actor", 1, 0).reward_scale) == (scale, scale)


def test_the_first_searches_have_the_scale_of_the_weights_that_the_run_starts_from(tmp_path):
    config = make_config(search__model="rules", env__reward_scale=None)
    start = tmp_path / "start.safetensors"
    StoredAgent(config=config, spec=make_spec(), weights={}, version=0, reward_scale=0.25).save(
        start
    )
    config = make_config(search__model="rules", env__reward_scale=None, start__weights=str(start))
    assert Sender(config, make_spec(), tmp_path).replay.lease("actor", 1, 0).reward_scale == 0.25


@pytest.mark.parametrize("is_game", [False, True])
def test_a_value_is_a_fresh_searchs_and_in_a_game_an_actors_serves_until_then(tmp_path, is_game):
    config = make_config(search__model="rules", reanalyzer__ratio=0.25)
    sender = Sender(config, make_spec().model_copy(update={"is_game": is_game}), tmp_path)
    chunk = sender.chunk([Episode(0, [0.0] * 4, "terminated")] * 4)
    chunk.steps.values.value[:], chunk.steps.searches.version[:] = 5, 3
    sender.append(chunk)
    drawn = assigned(sender)
    assert (len(drawn.legal), len(drawn.position)) == (1, 1 if is_game else 4)
    assert set(drawn.values.tolist()) == ({0, 5} if is_game else {0})

    values = replace(sender.layout.zeros(Values, 4), version=np.full(4, VERSION))
    none, searches = np.zeros(0, np.int64), sender.layout.zeros(Searches, 0)
    unsearched = Refresh(searched=none, searches=searches, valued=2 * np.arange(4), values=values)
    sender.replay.refresh(unsearched)
    drawn = assigned(sender)
    assert drawn.value_at[0, 0] == drawn.search_at[0, 0] == 0
