"""What replay makes of rewards with a large constant, large penalties, or a size that grows."""

import itertools

import numpy as np
import pytest
from episodes import Episode, Sender, look_into, make_config, make_spec

from mullzero.data.frames import unpack_frames
from mullzero.services.replay.contexts import Draw
from mullzero.services.replay.reward_fit import Paid, RewardFit

REVIEW = 20
"""Steps, at this many updates a step."""
KEYS = {"budget__updates_per_step": 10, "budget__env_steps": 1000}
RNG = np.random.default_rng(0)
CUES = RNG.integers(2, size=400)


class Run(Sender):
    def __init__(self, folder, **overrides):
        super().__init__(
            make_config(env__reward_scale=None, **KEYS | overrides), make_spec(), folder
        )
        self.numbers = itertools.count()

    def play(self, rewards, ending="truncated", *, chosen=False):
        chunk = self.chunk([episode := Episode(next(self.numbers), rewards, ending)] * len(rewards))
        chunk.steps.searches.version[:] = 0
        chunk.steps.searches.chosen[:] = (
            chunk.steps.action if chosen else (chunk.steps.action + 1) % 3
        )
        self.append(chunk)
        return episode

    def trained(self, episode):
        """The rewards that reanalysis is given for its steps, before the scale."""
        ids = np.array(episode.ids)
        drawn = Draw(ids=ids, weight=ids, padding=0, reward_scale=1.0)
        context = look_into(self.replay, drawn)
        assert (unpack_frames(context.frames, self.spec)[:, 0, 0] == episode.number).all()
        return context.reward[:, 0].tolist()

    def metric(self, name):
        return self.replay.metrics().get(f"reward_{name}")


def fitted(rewards):
    steps = len(rewards)
    paid = Paid(reward=np.float32(rewards), terminated=np.zeros(steps, bool), time=np.arange(steps))
    return RewardFit.of(paid, 0.99, may_floor=True)


@pytest.mark.parametrize(
    "rewards",
    [
        np.ones(400),
        CUES,
        np.r_[-np.ones(399), 0],
        np.r_[RNG.normal(0, 2, 396), [-100] * 4],
        -(RNG.uniform(0, 2, 400) ** 2),
        -(RNG.uniform(0, 2, 400) ** 4),
        np.exp(-RNG.uniform(0, 30, 400)),
        np.r_[np.full(398, -0.01), 100, 100],
        RNG.uniform(1.6, 2, 400),
    ],
)
def test_ordinary_rewards_only_get_a_root_mean_square_of_one(rewards):
    fit = fitted(rewards)
    assert (fit.offset, fit.has_floor) == (0, False)
    assert fit.scale == pytest.approx(np.mean(rewards[rewards != 0] ** 2.0) ** -0.5)


@pytest.mark.parametrize("unit", [2**-10, 1, 64])
@pytest.mark.parametrize("offset", [0, 100, -1e5])
@pytest.mark.parametrize(("penalty", "count"), [(0, 0), (100, 100), (1e6, 1), (1e4, 150)])
def test_small_differences_set_the_scale(unit, offset, penalty, count):
    fit = fitted(unit * (offset + np.r_[CUES[count:], [-penalty] * count]))
    assert fit.scale * unit == pytest.approx(1, rel=0.01)
    assert abs(fit.offset / unit - offset) <= 1
    assert fit.has_floor == bool(penalty)


@pytest.mark.parametrize("discount", [0.9, 1.0])
@pytest.mark.parametrize("offset", [1000, -1000])
def test_every_return_falls_alike_however_soon_its_episode_ends(discount, offset):
    fit = RewardFit(scale=1, offset=offset, longest_ended=6, longest_unended=5)
    for start in range(6):
        falls = []
        for length in range(start + 1, 7):
            time = np.arange(start, length)
            paid = Paid(
                reward=offset + RNG.random(len(time)), terminated=time == length - 1, time=time
            )
            falls.append((paid.reward - fit.shaped(paid, discount)) @ discount ** (time - start))
        assert falls == pytest.approx(
            [offset * sum(discount**k for k in range(6 - start))] * len(falls)
        )


def test_an_end_costs_what_it_forgoes_by_the_length_that_is_known(tmp_path, caplog):
    run = Run(tmp_path, budget__warmup_steps=12, budget__offline_updates=10_000)  # so no floor
    whole = [run.play([100, 101, 100], "terminated") for _ in range(4)][-1]
    assert "around 100," in caplog.text
    early = run.play([101], "terminated")
    run.restart()
    assert run.trained(whole) == [0, 1, 0]
    assert run.trained(early) == pytest.approx([1 - 90 - 81])
    run.play([100])
    run.play([100] * 3)  # so nothing is known to end an episode
    assert run.trained(whole) == pytest.approx([0, 1, -900])


def test_an_episode_that_a_restart_has_split_did_not_end_early(tmp_path):
    run = Run(tmp_path, budget__warmup_steps=12)
    for _ in range(4):
        run.play([100, 101, 100], "terminated")
    run.restart()
    rest, early = run.play([101], "terminated"), run.play([101], "terminated")
    for _ in range(2):
        assert run.trained(rest) + run.trained(early) == pytest.approx([1, -170])
        run.restart()


def test_a_cost_stays_where_ending_early_escapes_it(tmp_path):
    run = Run(tmp_path, budget__warmup_steps=13)
    for length in (1, 4, 4, 4):
        episode = run.play([-1000, -999, -1000, -1000][:length], "terminated")
    assert run.trained(episode) == episode.rewards


def test_the_floor_sinks_only_while_the_agent_keeps_choosing_penalties(tmp_path, caplog):
    run = Run(tmp_path)

    def review(penalties, chosen):
        run.play([-500] * penalties + [1] * (REVIEW - penalties), chosen=chosen)
        return run.metric("floor")

    first = run.play([-500, 1, 0, 0] * 5)
    assert "counts them as -5," in caplog.text
    assert [review(8, chosen=False) for _ in range(3)] == [-5] * 3
    run.restart()
    assert [review(count, chosen=True) for count in (16, 7, 3, 0)] == [-5] * 4
    assert run.trained(first)[:2] == [-5, 1]
    assert [review(1, chosen=True) for _ in range(6)] == [-20, -80, -320, -1280, -1280, -1280]
    assert run.trained(first)[:2] == [-500, 1]


@pytest.mark.parametrize(("first", "later"), [(1, -1000), (-1000, 1)])
def test_a_penalty_and_a_gain_need_not_both_come_in_the_warm_up(tmp_path, first, later):
    run = Run(tmp_path)
    run.play([first, 0, 0] * 4)
    run.play([later])
    assert (run.metric("scale"), run.metric("floor")) == (1, -5)


def test_a_run_that_hardly_plays_gets_no_floor(tmp_path):
    run = Run(tmp_path, budget__offline_updates=10_000)
    episode = run.play([-500, 1, 0, 0] * 5)
    assert run.trained(episode) == episode.rewards


@pytest.mark.parametrize("discount", [0.9, 0.999])
def test_the_scale_falls_only_when_the_network_would_clip(tmp_path, discount):
    run = Run(tmp_path, targets__discount=discount, model__value_limit=2e4)
    run.play([1] * REVIEW)
    run.play([900] * REVIEW)
    assert run.metric("scale") == 1
    run.play([1600] * REVIEW)
    assert run.metric("scale") == (1 if discount == 0.9 else pytest.approx(2e4 / 4 / 32_000))
    run.play([1e6])
    run.restart()
    assert run.metric("scale") * 1e6 == pytest.approx(2000 / 4)


@pytest.mark.parametrize(
    ("rewards", "turn", "lead"),
    [
        ([1, -1] * 20, -1, 40),  # one player gains by every move
        ([1] * 40, 1, 40),
        ([-1] * 20 + [1] * 35, 1, 35),  # what is yet to be gained counts, not the final lead
        ([1] * 40, -1, None),
    ],
)
def test_a_games_lead_is_never_clipped(tmp_path, rewards, turn, lead):
    keys = {"env__reward_scale": None, "targets__discount": 1, "model__value_limit": 30}
    game = Sender(make_config(**keys), make_spec().model_copy(update={"is_game": True}), tmp_path)
    chunk = game.chunk([Episode(0, rewards, "terminated")] * len(rewards))
    chunk.steps.turn[:] = turn
    game.append(chunk)
    assert game.replay.metrics()["reward_scale"] == pytest.approx(30 / 4 / lead if lead else 1)


def test_a_scale_of_release_0_1_is_all_that_its_run_gets(tmp_path):
    run = Run(tmp_path)
    with run.replay._journal.transaction():
        run.replay._journal.set_facts(reward_scale=0.5)
    run.restart()
    episode = run.play([1e4, 1e4 + 1, 1e4, -1e6] * 5, "terminated")
    assert (run.metric("scale"), run.trained(episode)) == (0.5, episode.rewards)
