"""What an actor makes of instances that crash or share state."""

from contextlib import closing

import numpy as np
import pytest
from harness import SMALL

from mullzero.data.frames import unpack_frames
from mullzero.data.records import Lease
from mullzero.envs import describe
from mullzero.errors import UsageError
from mullzero.runs.completing import training_config
from mullzero.services.actor.actor import Actor
from mullzero.services.replay.replay import Replay

WARMUP = Lease(token=1, steps=200, weights_update=0, progress=0.0, warmup=True)


def setting(name, *overrides):
    config = training_config(f"simulators:{name}", [*SMALL, *overrides])
    return config, describe(config.env)


def test_a_crash_cuts_its_episode_and_invents_no_step():
    config, spec = setting("Flaky")
    with Actor(config, spec, 1) as actor:
        chunk, metrics = actor.play(WARMUP)
    steps = chunk.steps
    times = unpack_frames(steps.next_frame, spec)[:, 0]
    assert len(times) == 200
    assert (steps.reward == 1).all()
    for episode in chunk.opened:
        own = times[steps.episode == episode].tolist()
        assert own == list(range(1, len(own) + 1))
    assert metrics["env_crashes_total"] == 4
    assert [np.sum(steps.episode == episode) for episode in actor.abandoned] == [3] * 4
    assert metrics["train_return"] == 6


def test_the_last_steps_before_a_crash_can_be_drawn_though_they_were_sent_earlier(tmp_path):
    config, spec = setting("Flaky", "actor.environments=1", "env.kwargs.lasts=4")
    with Actor(config, spec, 1) as actor, closing(Replay(config, spec, tmp_path, "run")) as replay:
        for sequence in (1, 2):
            lease = replay.lease("actor", 3, now=0)
            chunk, _ = actor.play(lease)
            replay.append("actor", lease.token, sequence, chunk, actor.abandoned)
        drawable = replay._sampler.priorities(np.arange(6)) > 0
    assert drawable.tolist() == [True] * 3 + [False] * 3


@pytest.mark.parametrize("name", ["SharedClock", "SharedClockAndNoSeed", "SharedScore"])
def test_instances_that_disturb_each_other_are_refused_at_the_start(name):
    with pytest.raises(UsageError, match=r"disturb each other.*env\.instances=1"):
        Actor(*setting(name), 0)


@pytest.mark.parametrize("name", ["Walk", "Unseedable", "GloballyRandom", "Curriculum"])
def test_honest_instances_are_not(name, caplog):
    for _ in range(5):
        Actor(*setting(name), 0).close()
    assert not caplog.text


def test_the_check_changes_no_step():
    config, spec = setting("Walk")
    with Actor(config, spec, 0) as checked, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Actor, "_look_for_shared_state", lambda _: None)
        with Actor(config, spec, 0) as unchecked:
            ours, theirs = (actor.play(WARMUP)[0].steps for actor in (checked, unchecked))
    np.testing.assert_equal(ours.arrays(), theirs.arrays())
