import numpy as np
import pytest

from mullzero.services.actor.exploration import Bursts


@pytest.mark.parametrize("share", [0.05, 0.5, 1])
def test_bursts_cover_their_share_of_steps_and_hold_their_actions(share):
    rng, indices = np.random.default_rng(0), np.arange(200)
    bursts = Bursts(np.zeros(200, np.int64), rng)
    steps = [bursts.step(indices, share, np.full(200, time), None) for time in range(1500)]
    exploring, held = np.array(steps).swapaxes(0, 1)
    assert exploring.mean() == pytest.approx(share, rel=0.05)
    ages = (np.arange(1500)[:, None] - held)[exploring > 0]
    assert (ages.min(), ages.max() > 50) == (0, True)


def test_a_burst_ends_when_its_action_is_forbidden():
    indices = np.arange(100)
    bursts = Bursts(np.zeros(100, np.int64), np.random.default_rng(0))
    bursts.step(indices, 1, np.zeros(100, np.int64), None)
    _, held = bursts.step(indices, 1, np.ones(100, np.int64), np.tile([False, True], (100, 1)))
    assert held.all()


def test_blind_play_takes_long_turns_with_and_without_bursts():
    bursts, index = Bursts(np.zeros(1, np.int64), np.random.default_rng(0)), np.arange(1)
    shares = np.concatenate([bursts.blind_shares(index) for _ in range(30_000)])
    assert shares.mean() == pytest.approx(0.5, abs=0.15)
    assert 70 < np.count_nonzero(np.diff(shares)) < 130
