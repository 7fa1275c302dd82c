import os
import signal

from harness import summary, wait_for
from services.resilience.runs import NumberedRun, serving
from services.resilience.test_chaos import scrape

from mullzero.cli.arguments import SERVICES


def test_a_game_run_outlives_a_kill_of_each_service(tmp_path):
    run = NumberedRun(tmp_path)
    run.source = ("openspiel/tic_tac_toe", "budget.env_steps=6000", "learner.batch_size=16")
    with run.start("replay.lease_seconds=3", "learner.checkpoint_updates=10") as train:
        status = run.status_when(lambda s: s.matches and len(serving(s)) == len(SERVICES), train)
        (server,) = (worker for worker in status.workers if worker.role == "param_server")
        wait_for(lambda: "mullzero_rating_margin" in scrape(server.metrics_address), 10)
        for victim in serving(status).values():
            os.kill(victim, signal.SIGKILL)
        assert train.wait() == 0
        assert all(f"Restarting {role}" in train.output for role in SERVICES)
    assert "model: rules" in (run.folder / "config.yaml").read_text()
    assert summary(run.folder)["env_steps"] == 6000
