import shutil
from contextlib import closing
from operator import attrgetter
from pathlib import Path

import minari
import numpy as np
import pytest
from episodes import look_into
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import mullzero
from mullzero.data.frames import unpack_frames
from mullzero.data.versions import ABSENT
from mullzero.envs import describe
from mullzero.runs.completing import training_config
from mullzero.runs.stored_agent import StoredAgent
from mullzero.services.actor.actor import Actor
from mullzero.services.replay.replay import Replay

OFFLINE = ("budget.env_steps=0", "budget.offline_updates=5", "learner.batch_size=16")

pytestmark = [
    pytest.mark.usefixtures("empty_folder"),
    pytest.mark.filterwarnings("ignore::UserWarning:minari"),
]


def record(name="counter-v0", rewards=(4.0,) * 8, actions=None):
    """Episodes of `toys:Counter`, made by Minari's own means. Each has one of the rewards."""
    buffers = [
        EpisodeBuffer(
            observations=np.float32([[time, 11] for time in range(6)]),
            actions=[11, 12, 11, 11, 12],
            rewards=[reward] * 5,
            terminations=[False] * 4 + [True],
            truncations=[False] * 5,
            infos={"action_mask": np.int8([np.arange(3) != time % 3 for time in range(6)])},
        )
        for reward in rewards
    ]
    minari.create_dataset_from_buffers(
        name,
        buffers,
        observation_space=spaces.Box(0, 20, (2,)),
        action_space=actions or spaces.Discrete(3, start=10),
    )


def open_replay(*overrides, source="toys:Counter"):
    config = training_config(source, [*OFFLINE, "start.data=counter-v0", *overrides])
    return closing(Replay(config, describe(config.env), Path("replay"), "run"))


def episodes(folder):
    columns = attrgetter("observations", "actions", "rewards", "terminations", "truncations")
    return [
        [*columns(each), *each.infos.values()]
        for each in minari.MinariDataset(Path(folder, "data"))
    ]


def test_imported_steps_are_drawn_as_played_ones_are():
    record()
    with open_replay("env.frame_stack=2") as replay:
        context, metrics = look_into(replay, 0), replay.metrics()
    assert (metrics["env_steps"], metrics["replay_steps"], metrics["reward_scale"]) == (0, 40, 0.25)
    time = context.position[:, 0] // 2 % 5
    spec = describe(training_config("toys:Counter").env)
    shown = unpack_frames(context.frames[:, :3], spec)[..., 0]
    assert (shown == np.maximum(time[:, None] + [-1, 0, 1], 0)).all()
    assert (context.action[:, 0] == np.take([1, 2, 1, 1, 2], time)).all()
    assert (context.legal[:, 0].argmin(1) == time % 3).all()
    assert (context.length == 5 - time).all()
    assert (context.reward[:, 0] == 1).all()
    assert context.terminated.all()
    assert (context.searches.version == ABSENT).all()


def test_the_import_is_whole_or_absent_and_happens_once():
    record(rewards=[1.0] * 7 + [np.nan])
    with pytest.raises(mullzero.UsageError, match="episode 7: it holds a NaN"):
        open_replay()
    shutil.rmtree("minari")
    record()
    for _ in range(2):
        with open_replay() as replay:
            assert (replay.metrics()["replay_steps"], replay.metrics()["reward_scale"]) == (
                40,
                0.25,
            )
        shutil.rmtree("minari", ignore_errors=True)


def test_a_sweep_goes_through_played_steps_and_not_imported_ones():
    record()
    words = ["pace.scheme=rounds", "pace.round_sweep=true", "pace.round_steps=32"]
    words += ["targets.td_steps=10"]
    words += ["budget.env_steps=32", "budget.warmup_steps=0", "actor.environments=1"]
    config = training_config("toys:Counter", [*OFFLINE, *words])
    with open_replay(*words) as replay, Actor(config, describe(config.env), 0) as actor:
        replay.note_updates(1, 0, None)
        lease = replay.lease("actor", 32, now=0)
        replay.append("actor", lease.token, 1, actor.play(lease)[0])
        ids = [look_into(replay, ticket).position[:, 0] // 2 for ticket in range(2)]
    assert sorted(np.concatenate(ids)) == list(range(40, 72))


@pytest.mark.parametrize(
    ("source", "overrides", "complaint"),
    [
        ("toys:Counter", ["start.data=absent-v0"], "minari download absent-v0"),
        ("toys:Counter", ["start.data=wider-v0"], r"its actions, Discrete\(4"),
        ("toys:Counter", ["start.data=cut-v0"], "cannot be read"),
        ("toys:Counter", ["learner.batch_size=64"], "cannot fill one batch"),
        ("toys:Counter", ["replay.capacity=39", "targets.td_steps=1"], "Raise it to 40"),
        ("cartpole", [], r"frames of \(2,\), not \(4,\)"),
    ],
)
def test_data_that_cannot_be_used_is_refused(source, overrides, complaint):
    record()
    record("wider-v0", actions=spaces.Discrete(4, start=10))
    record("cut-v0")
    Path("minari/cut-v0/data/main_data.hdf5").write_bytes(b"\x89HDF")
    with pytest.raises(mullzero.UsageError, match=complaint):
        open_replay(*overrides, source=source)


@pytest.mark.parametrize("source", ["toys:Counter", "toys:Screen"])
def test_an_export_survives_training_offline_and_exporting_again(train_tiny, command, source):
    shape = ("env.frame_stack=2", "model.flatten_images=true")
    played = train_tiny(source, *shape, "replay.capacity=150")
    assert "150 steps" in command("export", played.run_dir, "--data", "first")
    offline = train_tiny(source, *shape, *OFFLINE, "start.data=first")
    assert (offline.status, offline.env_steps, offline.updates) == ("completed", 0, 5)
    command("export", offline.run_dir, "--data", "second")
    for first, second in zip(episodes("first"), episodes("second"), strict=True):
        for column, again in zip(first, second, strict=True):
            np.testing.assert_allclose(column, again, atol=1e-5)
    assert "exists" in command("export", played.run_dir, "--data", "second", status=2)
    with pytest.raises(mullzero.UsageError, match=r"env\.action_repeat=1"):
        train_tiny(source, *OFFLINE, "start.data=first", "env.action_repeat=2")


def test_an_export_holds_the_episodes_as_played_while_replay_is_open(train_tiny, command):
    run_dir = train_tiny("toys:Counter", "budget.env_steps=244").run_dir
    stored, run_id = StoredAgent.find(run_dir), (run_dir / "replay/run_id").read_text()
    with closing(Replay(stored.config, stored.spec, run_dir / "replay", run_id)):
        command("export", run_dir, "--data", "minari/mine/counter-v1")
    data = minari.load_dataset("mine/counter-v1")
    assert (data.total_steps, data.action_space) == (244, spaces.Discrete(3, start=10))
    for episode in data:
        count = len(episode)
        assert episode.observations[:, 0].tolist() == list(range(count + 1))
        assert (episode.observations[1:, 1] == episode.actions).all()
        assert (episode.infos["action_mask"][:count].argmin(1) == np.arange(count) % 3).all()
        assert episode.rewards.tolist() == [2] * count
        assert (episode.terminations[-1], episode.truncations[-1]) == (count == 5, count < 5)


def test_a_run_starts_from_anothers_weights_and_reward_scale(train_tiny, untrained):
    source = untrained("cartpole", reward_scale=0.5)
    result = train_tiny("cartpole", f"start.weights={source}", "learner.learning_rate=1e-9")
    before, after = StoredAgent.find(source), StoredAgent.find(result.run_dir)
    assert after.reward_scale == 0.5
    for name in before.weights:
        if not name.startswith(("inputs.", "error.")):  # running statistics
            np.testing.assert_allclose(after.weights[name], before.weights[name], atol=1e-5)


def test_a_run_takes_the_layers_of_another_task_that_fit(train_tiny, cartpole, caplog):
    result = train_tiny("toys:Counter", f"start.weights={cartpole}", "learner.learning_rate=1e-9")
    before, after = (StoredAgent.find(run).weights for run in (cartpole, result.run_dir))
    np.testing.assert_allclose(after["encoder.3.weight"], before["encoder.3.weight"], atol=1e-5)
    assert "Starts afresh: encoder.0 ([" in caplog.text


def test_weights_of_which_no_layer_fits_are_refused(train_tiny, cartpole):
    sizes = ("model.hidden_size=5", "model.latent_size=5")
    with pytest.raises(mullzero.UsageError, match=r"No layer .* Set model\.latent_size="):
        train_tiny("cartpole", f"start.weights={cartpole}", *sizes)
