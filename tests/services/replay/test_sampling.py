import numpy as np
import pytest
from episodes import Episode, Sender, look_into, make_config, make_spec

from mullzero.data.records import Priorities, Refresh, Searches, Values
from mullzero.data.versions import ABSENT, version_of
from mullzero.errors import StaleError
from mullzero.services.replay.sum_tree import SumTree


def filled(tmp_path, steps, **overrides):
    sender = Sender(make_config(**overrides), make_spec(), tmp_path)
    add_steps(sender, steps)
    return sender


def add_steps(sender, count):
    for _ in range(count):
        sender.send(Episode(len(sender.steps), [0.0], "terminated"))


def prioritize(sender, priorities, epoch=1, updates=0):
    ids, values = np.array([*priorities]), np.array([*priorities.values()], np.float32)
    sender.replay.note_updates(epoch, updates, Priorities(step_id=ids, priority=values))


def weights_by_id(sender, ticket=0):
    context = look_into(sender.replay, ticket)
    return dict(zip((context.position[:, 0] // 2).tolist(), context.weight.tolist(), strict=True))


def drawn_ids(sender, batches=60):
    return {step for _ in range(batches) for step in weights_by_id(sender)}


@pytest.mark.parametrize("alpha", [0, 0.5, 1])
def test_draws_follow_the_priorities_to_the_power_alpha(alpha):
    tree, rng = SumTree(5, alpha), np.random.default_rng(0)
    priorities = np.array([1, 4, 0, 9, 16], np.float32)
    tree.set(np.arange(5), priorities)
    counts = np.bincount([tree.draw(1, rng)[0][0] for _ in range(20_000)], minlength=5)
    masses = np.where(priorities > 0, priorities**alpha, 0)
    assert counts / 20_000 == pytest.approx(masses / masses.sum(), abs=0.012)


@pytest.mark.parametrize("seed", range(5))
def test_the_tree_keeps_its_count_and_maximum_and_never_draws_twice(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(1, 70))
    tree, plain = SumTree(size, 1.0), np.zeros(size, np.float32)
    for _ in range(200):
        slots = rng.permutation(size)[: rng.integers(size + 1)]
        plain[slots] = 10 ** rng.uniform(-6, 30, len(slots)) * (rng.random(len(slots)) < 0.7)
        tree.set(slots, plain[slots])
        assert (tree.drawable, tree.largest) == (np.count_nonzero(plain), plain.max())
        assert sorted(tree.draw(tree.drawable, rng)[0]) == np.flatnonzero(plain).tolist()


def test_importance_weights_follow_beta_as_it_rises_and_have_a_floor(tmp_path):
    sender = filled(tmp_path, 4, replay__alpha=0.5, replay__beta=0.5, budget__env_steps=400)
    prioritize(sender, {0: 1, 1: 16, 2: 81, 3: 1e6})
    assert weights_by_id(sender, 0) == pytest.approx({0: 1, 1: 1 / 2, 2: 1 / 3, 3: 0.1})
    assert weights_by_id(sender, 50)[1] == pytest.approx(4**-0.75)
    assert weights_by_id(sender, 100) == pytest.approx({0: 1, 1: 1 / 4, 2: 1 / 9, 3: 0.1})


def test_beta_goes_on_from_where_it_stands_when_the_budget_grows(tmp_path):
    settings = {"replay__alpha": 1, "replay__beta": 0}
    sender = filled(tmp_path, 4, budget__env_steps=400, **settings)
    prioritize(sender, {0: 1, 1: 4, 2: 1, 3: 1}, updates=50)
    sender.restart(make_config(budget__env_steps=1000, **settings))
    assert [weights_by_id(sender, ticket)[1] for ticket in (50, 150, 250)] == pytest.approx(
        [4**-0.5, 4**-0.75, 4**-1]
    )


@pytest.mark.parametrize(("reward", "priority"), [(2.0, 5), (-8.0, 8)])
def test_a_new_step_gets_the_largest_priority_or_its_error(tmp_path, reward, priority):
    sender = filled(tmp_path, 3, replay__alpha=1, replay__beta=1)
    prioritize(sender, {0: 1, 1: 5, 2: 1})
    sender.send(Episode(3, [reward], "terminated"))
    assert weights_by_id(sender)[3] == pytest.approx(1 / priority)


def test_the_oldest_steps_are_evicted_and_updates_to_them_are_dropped(tmp_path):
    sender = filled(tmp_path, 12, replay__capacity=8, replay__beta=1)
    prioritize(sender, {0: 100, 12: 100, 2**62: 100})
    assert drawn_ids(sender) == set(range(4, 12))
    assert sender.replay.metrics()["replay_max_priority"] == 1


def test_only_the_window_is_drawn_from(tmp_path):
    sender = filled(tmp_path, 30, replay__window=9)
    prioritize(sender, {20: 100})
    assert drawn_ids(sender) == set(range(21, 30))
    sender.restart()
    assert drawn_ids(sender) == set(range(21, 30))


def test_a_step_is_drawn_once_its_look_ahead_exists_or_its_lease_has_ended(tmp_path):
    sender = Sender(make_config(), make_spec(), tmp_path)
    sender.send(Episode(0, [0.0] * 9, None))
    assert drawn_ids(sender) == set(range(5))
    sender.replay.expire_leases(now=11)
    assert drawn_ids(sender) == set(range(9))


def refresh(sender, step, version, value):
    searches, values = sender.layout.zeros(Searches, 1), sender.layout.zeros(Values, 1)
    searches.version[:] = values.version[:] = version
    searches.root_value[:] = values.value[:] = value
    position = np.array([2 * step])
    fresh = Refresh(searched=position, searches=searches, valued=position + 1, values=values)
    sender.replay.refresh(fresh)


def stored(sender, step):
    """The root value before a step and the value after it, each None if there is none."""
    while step not in (ids := (context := look_into(sender.replay, 0)).position[:, 0] // 2):
        pass
    row = ids.tolist().index(step)
    search, value = context.searches[row, 0], context.values[row, 1]
    return tuple(
        None if version == ABSENT else float(number)
        for version, number in ((search.version, search.root_value), (value.version, value.value))
    )


def test_write_backs_that_are_older_evicted_or_of_an_old_epoch_are_ignored(tmp_path):
    sender = filled(tmp_path, 8, replay__capacity=8)
    refresh(sender, 0, version_of(1, 20), 1.0)
    refresh(sender, 0, version_of(1, 10), 2.0)
    assert stored(sender, 0) == (1.0, 1.0)
    add_steps(sender, 1)
    refresh(sender, 0, version_of(1, 30), 3.0)
    assert stored(sender, 8) == (None, None)
    sender.replay.note_updates(2, 0, None)
    refresh(sender, 8, version_of(1, 40), 4.0)
    assert stored(sender, 8) == (None, None)
    refresh(sender, 8, version_of(2, 0), 5.0)
    assert stored(sender, 8) == (5.0, 5.0)


def test_trace_coefficients_follow_the_newest_search_and_are_1_without_one(tmp_path):
    sender = filled(tmp_path, 0, targets__cut_returns=True)
    sender.send(Episode(0, [0.0] * 4, "terminated"))  # It plays 0, 1, 2, 0.
    searches = sender.layout.zeros(Searches, 2)
    searches.policy[:], searches.version[:] = [0.1, 0.8, 0.1], version_of(1, 1)
    none, values = np.zeros(0, np.int64), sender.layout.zeros(Values, 0)
    sender.replay.refresh(
        Refresh(searched=np.array([2, 4]), searches=searches, valued=none, values=values)
    )
    context = look_into(sender.replay, 0)
    assert context.trace_coefficient[context.position[:, 0].argmin(), :4] == pytest.approx(
        [1, 1, 1 / 8, 1]
    )


def test_an_old_epoch_changes_no_priority(tmp_path):
    sender = filled(tmp_path, 4)
    prioritize(sender, {0: 2}, epoch=2)
    with pytest.raises(StaleError):
        prioritize(sender, {0: 9}, epoch=1)
    assert sender.replay.metrics()["replay_max_priority"] == 2


@pytest.mark.parametrize("size", [1e-4, -3.0, 1e4])
def test_the_reward_scale_is_fixed_once_from_the_first_rewards(tmp_path, size):
    sender = filled(tmp_path, 6, env__reward_scale=None, budget__warmup_steps=4)
    assert "reward_scale" not in sender.replay.metrics()
    sender.send(Episode(6, [size], "terminated"))
    sender.send(Episode(7, [50 * size], "terminated"))
    sender.restart()
    assert sender.replay.metrics()["reward_scale"] == pytest.approx(1 / abs(size))
    rewards = {
        round(float(r), 3) for _ in range(40) for r in look_into(sender.replay, 0).reward[:, 0]
    }
    assert rewards == {0, np.sign(size), 50 * np.sign(size)}


def test_later_draws_follow_the_priorities_of_what_is_left():
    tree, rng = SumTree(3, 1.0), np.random.default_rng(0)
    tree.set(np.arange(3), np.array([6, 3, 1]))
    second = np.bincount([tree.draw(2, rng)[0][1] for _ in range(10_000)]) / 10_000
    expected = [0.3 * 6 / 7 + 0.1 * 6 / 9, 0.6 * 3 / 4 + 0.1 * 3 / 9, 0.6 / 4 + 0.3 / 7]
    assert second == pytest.approx(expected, abs=0.015)
