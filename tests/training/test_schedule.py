import pytest
from models.cases import VECTOR, make_trainer


def rates(trainer, count):
    return [trainer.step()["learning_rate"] for _ in range(count)]


def scheduled(total_updates, **settings):
    optimizer = {"learning_rate": 1.0, "weight_decay": 0} | settings
    return make_trainer(VECTOR, optimizer=optimizer, total_updates=total_updates)


def test_the_rate_warms_up_and_then_stays():
    trainer = scheduled(8, rate_warmup=0.5, decay_updates=1)
    assert rates(trainer, 8) == [0.25, 0.5, 0.75, 1, 1, 1, 1, 1]


def test_steps_count_from_the_end_of_the_warmup():
    trainer = scheduled(8, rate_warmup=0.25, schedule="step", decay_updates=2, decay_factor=0.5)
    assert rates(trainer, 8) == [0.5, 1, 1, 1, 0.5, 0.5, 0.25, 0.25]


def test_the_cosine_falls_to_its_floor_and_stays_there():
    trainer = scheduled(3, rate_warmup=0, schedule="cosine", decay_factor=0.2)
    assert rates(trainer, 5) == pytest.approx([1, 0.8, 0.4, 0.2, 0.2])


def test_a_longer_run_goes_on_from_where_the_rate_stands():
    settings = {"rate_warmup": 0.25, "schedule": "cosine", "decay_factor": 0}
    short, longer = scheduled(8, **settings), scheduled(40, **settings)
    rates(short, 5)
    longer.restore(short.state())
    rest = rates(longer, 36)
    assert rest[0] == rates(short, 1)[0] == pytest.approx(0.5)
    assert rest == sorted(set(rest), reverse=True)
    assert rest[-1] == pytest.approx(0)
