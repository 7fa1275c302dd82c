from types import SimpleNamespace

from mullzero.experiments.plan import Plan
from mullzero.experiments.run_queue import RunQueue
from mullzero.services.launcher.sweep import progress as sweep_progress


def test_the_time_left_covers_the_waiting_runs_and_leaves_out_the_start(
    tmp_path, monkeypatch, capsys
):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(sweep_progress, "time", clock)
    run_queue = RunQueue(Plan(["cartpole"], ["budget.env_steps=5000"], 3).over({}), tmp_path, 10)
    run_queue.open(None)
    progress = sweep_progress.SweepProgress(run_queue, quiet=False)
    progress.started(entry := run_queue.take().entry)
    for clock.now, steps in ((100.0, 1), (160.0, 3000)):
        progress.heard(entry.name, steps, 7.0)
    progress.refresh()
    assert capsys.readouterr().out == (
        "0/3 runs are over, time left about 0:04:00\n  cartpole seed=0: 3,000/5,000 steps, eval 7\n"
    )
