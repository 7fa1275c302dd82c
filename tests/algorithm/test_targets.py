"""From steps, through replay and the reanalyzer, to targets: against a per-sample oracle."""

import itertools

import lz4.block
import numpy as np
import pytest
from episodes import Episode, Sender, make_config, make_spec, random_chunks, random_episodes

from mullzero.algorithm.targets import (
    gae_returns,
    n_step_returns,
    q_lambda,
    q_lambda_returns,
    value_prefixes,
)
from mullzero.config.targets import TargetsConfig
from mullzero.data.frames import unpack_frames
from mullzero.data.versions import version_of
from mullzero.planner import Plan
from mullzero.services.reanalyzer.reanalyzer import Reanalyzer
from mullzero.spec import EnvSpec

REWARDS = np.array([[1.0, 0, 2, 1]])


@pytest.mark.parametrize(
    ("returns", "setting", "last_value", "expected"),
    [
        (n_step_returns, 3, 0, [3.7135, 2.61, 2.9, 1]),
        (n_step_returns, 3, 4, [3.7135, 5.526, 6.14, 4.6]),
        (gae_returns, 0.5, 0, [3.16281, 2.30625, 3.125, 1]),
        (gae_returns, 0.5, 4, [3.49086, 3.03525, 4.745, 4.6]),
    ],
)
def test_worked_returns(returns, setting, last_value, expected):
    values = np.array([[3, 2.5, 2, 1.5, last_value]])
    if returns is n_step_returns:
        values = values[:, [3, 4, 4, 4]]
    found = returns(REWARDS, values, np.array([4]), np.array([setting]), 0.9)
    assert found[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("lam", "length", "expected"),
    [
        (0, 4, [3, 2.5, 2, 1.5, 4]),
        (1, 4, [5.9734, 5.526, 6.14, 4.6, 4]),
        (0.5, 2, [2.9675, 2.15, 2, 1.5, 4]),
    ],
)
def test_worked_q_lambda_returns(lam, length, expected):
    values = np.array([[3, 2.5, 2, 1.5, 4]])
    found = q_lambda_returns(REWARDS, values, np.array([length]), np.full((1, 4), lam / 1), 0.9)
    assert found[0] == pytest.approx(expected)


def test_the_horizon_of_q_lambda_moves_from_its_first_length_to_its_last():
    config = TargetsConfig(gae_lambda=0.9, final_lambda=0.5)
    horizons = [1 / (1 - q_lambda(update, config)) for update in (0, 3000, 10**6)]
    assert horizons == pytest.approx([10, 6, 2])
    assert q_lambda(10**6, TargetsConfig(gae_lambda=0.9, final_lambda=None)) == 0.9


def test_worked_value_prefix():
    assert value_prefixes(np.array([[1.0, 0, 2, 1, 3]]), 3).tolist() == [[1, 1, 3, 1, 4]]


def network_value(number, t):
    return np.sin(3.0 * number + t) * 4


def root_value(number, t):
    return np.cos(number + 2.0 * t) * 4


def known_network(reanalyzer, version=1):
    """Give a reanalyzer answers that follow from the frame. Returns the frames that it searches."""
    planner, searched = reanalyzer.planner, []
    planner.version = version_of(1, version)
    planner.values = lambda inputs, rng: network_value(*inputs[:, -2:].T).astype(np.float32)
    empty = planner._empty_plan()

    def zeros(like, count):
        return np.zeros((count, *like.shape[1:]), like.dtype)

    def plan(inputs, legal, rng, states):
        searched.extend(map(tuple, inputs[:, -2:].tolist()))
        policy = zeros(empty.policy, len(inputs))
        policy[np.arange(len(inputs)), inputs[:, -1].astype(int) % 3] = 1
        return Plan(
            action=zeros(empty.action, len(inputs)),
            policy=policy,
            candidates=zeros(empty.candidates, len(inputs)),
            root_value=root_value(*inputs[:, -2:].T).astype(np.float32),
            network_value=planner.values(inputs, rng),
            improved_value=planner.values(inputs, rng) + 0.25,
        )

    planner.plan = plan
    return searched


def oracle_value(episode, t, j, age, config, update):
    """The value target at position j of the sample at t."""
    end, gamma = len(episode.ids), config.discount
    terminal = episode.is_closed and episode.ending == "terminated"

    def v(i):
        return 0.0 if i == end and terminal else network_value(episode.number, i)

    aged = age / config.aging_steps if config.value == "sarsa" and config.aging_steps else 0
    if config.returns == "n_step":
        e = min(max(config.td_steps - int(aged), 1), end - j)
        y = sum(gamma**i * episode.rewards[j + i] for i in range(e)) + gamma**e * v(j + e)
    else:
        lam, advantage = max(config.gae_lambda - 0.1 * aged, 0.65), 0.0
        window = max(config.unroll_steps + 1, config.gae_max_steps)
        for i in reversed(range(j, min(t + window, end))):
            advantage = episode.rewards[i] + gamma * v(i + 1) - v(i) + gamma * lam * advantage
        y = v(j) + advantage
    u = root_value(episode.number, j)
    early = update < config.mixed_start_updates or age < config.mixed_min_age
    return {"sarsa": y, "search": u, "max": max(y, u), "mixed": y if early else u}[config.value]


def check_sample(sender, batch, row, update):
    config, stack = sender.config.targets, sender.spec.frame_stack
    step_id, targets = batch.step_id[row], batch.targets[row]
    episode, t = sender.steps[step_id]
    end, age = len(episode.ids), len(sender.steps) - step_id
    terminated = episode.is_closed and episode.ending == "terminated"
    absorbing, horizon = terminated and config.absorbing, sender.config.model.reward_horizon
    assert age <= sender.config.replay.capacity
    assert episode.is_closed or t + config.look_ahead <= end
    times = np.clip(np.arange(t - stack + 1, t + config.unroll_steps + 1), 0, end)
    frames = unpack_frames(batch.frames[row], sender.spec)
    assert frames.tolist() == [[episode.number, time] for time in times]
    for k, j in enumerate(range(t, t + config.unroll_steps + 1)):
        assert targets.policy_mask[k] == (j < end)
        assert targets.value_mask[k] == (j < end or (j == end and terminated) or absorbing)
        expected = oracle_value(episode, t, j, age, config, update) if j < end else 0
        assert targets.value[k] == pytest.approx(expected, abs=1e-4)
        assert j >= end or targets.policy[k].argmax() == j % 3
        if k:
            assert targets.consistency_mask[k - 1] == (j <= end)
            assert targets.reward_mask[k - 1] == (j <= end or absorbing)
            summed = episode.rewards[t + (k - 1) // horizon * horizon : min(j, end)]
            assert targets.reward[k - 1] == pytest.approx(sum(summed), abs=1e-5)
            assert j > end or targets.action[k - 1] == episode.action(j - 1)
    return episode.ending if episode.is_closed else None, min(end - t, config.look_ahead)


@pytest.mark.parametrize(
    ("seed", "value", "returns"),
    [
        (seed, *kinds)
        for seed, kinds in enumerate(
            itertools.product(["sarsa", "search", "max", "mixed", "sarsa"], ["n_step", "gae"])
        )
    ],
)
def test_targets_match_the_oracle(tmp_path, seed, value, returns):
    rng = np.random.default_rng(seed)
    config = make_config(
        replay__capacity=40,
        replay__alpha=0,
        learner__batch_size=8,
        reanalyzer__reuse=seed % 3 > 0,
        model__value_prefix=seed % 4 < 2,
        model__prefix_horizon=2,
        targets__unroll_steps=3,
        targets__value=value,
        targets__returns=returns,
        targets__gae_max_steps=6,
        targets__aging_steps=10 if seed < 8 else None,
        targets__mixed_start_updates=30,
        targets__mixed_min_age=20,
        targets__absorbing=seed % 2 == 0,
    )
    sender = Sender(config, make_spec(stack=1 + seed % 3), tmp_path)
    reanalyzer, seen = Reanalyzer(config, sender.spec, 0), set()
    known_network(reanalyzer)
    for update, episodes in enumerate(random_chunks(rng, random_episodes(rng, 70))):
        sender.append(sender.chunk(episodes))
        if sender.replay.can_sample:
            result = reanalyze_everything(sender, reanalyzer, update)
            seen |= {check_sample(sender, result.batch, row, update) for row in range(8)}
    offsets = range(1, config.targets.look_ahead + 1)
    assert seen >= {*itertools.product(["terminated", "truncated"], offsets), (None, offsets[-1])}


def reanalyze_everything(sender, reanalyzer, update=0):
    result = reanalyzer.draw(sender.replay.assign, update)[0]
    if result.refresh is not None:
        sender.replay.refresh(result.refresh)
    return result


@pytest.mark.parametrize("is_cut", [False, True])
def test_without_reuse_searches_go_back_only_to_judge_actions(tmp_path, is_cut):
    config = make_config(
        learner__batch_size=4, reanalyzer__reuse=False, targets__cut_returns=is_cut
    )
    sender = Sender(config, make_spec(), tmp_path)
    sender.send(Episode(0, [0.0] * 4, "terminated"))
    result = reanalyze_everything(sender, Reanalyzer(config, sender.spec, 0))
    assert (result.refresh is not None) == is_cut


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(("ratio", "fresh_samples"), [(0, 0), (0.5, 4), (0.7, 5), (1, 8)])
def test_the_ratio_decides_how_many_samples_get_fresh_searches(
    tmp_path, continuous, ratio, fresh_samples
):
    config = make_config(learner__batch_size=8, reanalyzer__ratio=ratio, targets__value="search")
    sender = Sender(config, make_spec(continuous=continuous), tmp_path)
    chunk = sender.chunk([Episode(number, [0.0], "terminated") for number in range(8)])
    chunk.steps.searches.version[:] = version_of(1, 0)
    chunk.steps.searches.root_value[:] = 77
    chunk.steps.searches.candidates[:] = 0.5
    sender.append(chunk)
    reanalyzer = Reanalyzer(config, sender.spec, 0)
    known_network(reanalyzer)
    batch = reanalyze_everything(sender, reanalyzer).batch
    fresh = root_value(batch.step_id[:fresh_samples], 0)
    assert batch.targets.value[:, 0] == pytest.approx([*fresh, *[77] * (8 - fresh_samples)], 1e-5)
    assert (batch.targets.candidates[:fresh_samples, 0] == 0).all()
    assert (batch.targets.candidates[fresh_samples:, 0] == 0.5).all()


def test_steps_without_a_search_get_one_whatever_the_ratio(tmp_path):
    sender = Sender(make_config(reanalyzer__ratio=0), make_spec(), tmp_path)
    sender.send(Episode(0, [1.0] * 4, "terminated"))
    reanalyzer = Reanalyzer(sender.config, sender.spec, 0)
    searched = known_network(reanalyzer)
    reanalyze_everything(sender, reanalyzer)
    assert sorted(searched) == [(0, t) for t in range(4)]


@pytest.mark.parametrize(("reuse", "searches"), [(True, [4, 0, 4]), (False, [9, 9, 9])])
def test_a_position_is_searched_once_for_each_version(tmp_path, reuse, searches):
    sender = Sender(make_config(reanalyzer__reuse=reuse), make_spec(), tmp_path)
    sender.send(Episode(0, [1.0] * 4, "truncated"))
    for version, expected in zip([1, 1, 2], searches, strict=True):
        reanalyzer = Reanalyzer(sender.config, sender.spec, 0)
        searched = known_network(reanalyzer, version)
        metrics = reanalyze_everything(sender, reanalyzer).metrics
        assert len(searched) == expected
        assert (metrics["positions_total"], metrics["reused_positions_total"]) == (9, 9 - expected)
        assert metrics.get("search_gain") == (pytest.approx(0.25) if expected else None)
        # The made-up search always chooses action 0, and its policy prefers t mod 3.
        assert metrics["policy_mismatches_total"] == sum(t % 3 != 0 for _, t in searched)


@pytest.mark.parametrize(("lam", "window"), [(0.95, 15), (0.9, 10), (0.5, 3)])
def test_gae_looks_as_far_as_its_lambda_reaches(lam, window):
    assert make_config(targets__gae_lambda=lam).targets.gae_window == window


def test_reanalysis_gives_no_weight_to_illegal_actions(tmp_path):
    sender = Sender(make_config(), make_spec(), tmp_path)
    chunk = sender.chunk([Episode(0, [1.0] * 4, "terminated")] * 4)
    chunk.steps.legal[np.arange(4), (chunk.steps.action + 1) % 3] = False
    sender.append(chunk)
    reanalyzer = Reanalyzer(sender.config, sender.spec, 0)
    reanalyzer.planner.version = version_of(1, 1)
    batch = reanalyze_everything(sender, reanalyzer).batch
    assert (batch.targets.policy[:, 0] > 0).tolist() == chunk.steps.legal[batch.step_id].tolist()


@pytest.mark.usefixtures("tiny_pictures_cached")
def test_an_assignment_holds_only_what_is_stale_and_each_frame_is_decompressed_once(
    tmp_path, monkeypatch
):
    spec = EnvSpec(frame_shape=(1, 8, 8), frame_stack=4, action_size=3, continuous=False)
    config = make_config(
        targets__returns="n_step",
        targets__td_steps=9,
        learner__batch_size=1,
        model__flatten_images=True,
    )
    sender = Sender(config, spec, tmp_path)
    sender.send(Episode(0, [1.0] * 11, None))  # only its first step has its look-ahead
    reanalyzer, decompress, calls = Reanalyzer(config, spec, 0), lz4.block.decompress, []
    version = reanalyzer.planner.version = version_of(1, 1)
    drawn = sender.replay.assign(0, version)
    assert drawn.position.tolist() == [0, 2, 4, 18, 20, 21]
    later = reanalyzer.cache.admit(0, drawn.carried)(drawn.later_frames)
    assert np.asarray(later)[:, 0, 0, 1].tolist() == [6, 7, 8, 9, 10, 11]
    monkeypatch.setattr(lz4.block, "decompress", lambda *a: calls.append(a) or decompress(*a))
    first = reanalyze_everything(sender, reanalyzer)
    assert len(calls) == 3 + 6
    drawn = sender.replay.assign(0, version)
    assert (len(drawn.position), len(drawn.later_frames), len(drawn.searches.policy)) == (0, 0, 3)
    again = reanalyze_everything(sender, reanalyzer)
    assert again.refresh is None
    np.testing.assert_equal(again.batch.arrays(), first.batch.arrays())
