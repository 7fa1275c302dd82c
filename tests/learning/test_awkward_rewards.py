"""The default agent, with nothing set but a budget."""

import pytest

import mullzero

pytestmark = pytest.mark.usefixtures("empty_folder")


def train(name, steps, **kwargs):
    keys = {"budget.env_steps": steps, "env.kwargs": kwargs}
    return mullzero.train(f"awkward_rewards:{name}", keys, single_process=True, quiet=True)


def test_tips_are_earned_beside_a_wage_and_a_fine_and_nobody_goes_home_early():
    result = train("Shift", 1500, wage=500, tip=0.125, fine=1e5)
    assert result.eval_return == 4 * 500.125
    why = mullzero.load_agent(result.run_dir).explain(1)
    assert why.line_rewards[0] + why.reward_offset == pytest.approx(500.125, abs=0.05)
    assert "leave out 500 a step" in str(why)


def test_where_every_step_costs_going_home_at_once_is_best():
    assert train("Shift", 1000, wage=-500).eval_return == -500


def test_a_gamble_that_the_first_floor_flatters_is_given_up():
    result = train("Shift", 3600, fine=1000, risk=0.1)
    assert mullzero.load_agent(result.run_dir, weights="latest").act([0, 1]).tolist() == [0, 1]


def test_returns_that_grow_beyond_the_networks_range_are_followed(caplog):
    assert train("Streak", 3000).eval_return == sum(4 ** min(7, step) for step in range(12))
    assert "too large" not in caplog.text
