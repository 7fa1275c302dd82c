"""How an actor chooses, as the run goes on."""

import pytest
from episodes import make_config

from mullzero.data.records import Lease
from mullzero.envs import describe
from mullzero.services.actor.actor import Actor


def temperatures_searched(progress=0.0, warmup=False, **overrides):
    config, used = make_config(**overrides), []
    with Actor(config, describe(config.env), 0) as actor:
        plan = actor.planner.plan
        actor.planner.plan = lambda *a, temperature, **_: used.append(temperature) or plan(*a)
        actor.play(Lease(token=1, steps=1, weights_update=0, progress=progress, warmup=warmup))
    return used


@pytest.mark.parametrize(("progress", "expected"), [(0, 1), (0.49, 1), (0.5, 0.5), (0.9, 0.25)])
def test_the_temperature_follows_its_schedule(progress, expected):
    assert temperatures_searched(progress) == [expected]


def test_the_warmup_is_searched_only_on_request():
    assert temperatures_searched(warmup=True) == []
    assert temperatures_searched(warmup=True, actor__random_warmup=False) == [1]
