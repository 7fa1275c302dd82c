import pytest
from harness import summary
from services.schemes.cluster import run_to_the_end, small


@pytest.mark.parametrize("setting", ["model.crowd_gain=0.25", "env.history=2"])
def test_the_learner_takes_the_gradients_of_a_grid_read_as_pairs(tmp_path, setting):
    pytest.importorskip("minatar")
    grid = ("env.id=MinAtar/Breakout-v1", "model.pair_reach=1", "budget.env_steps=280")
    run_to_the_end(tmp_path, small(*grid, setting, "learner.async_gradients=true"))
    assert summary(tmp_path)["status"] == "completed"
