import os
import signal
import threading

import numpy as np
import pytest
from harness import summary

from mullzero import MullZeroError, UsageError
from mullzero.runs.scalars import ScalarsTail, append_scalars, read_scalars
from mullzero.services.launcher.callbacks import Callbacks

LONGER = (
    "budget.env_steps=400",
    "budget.updates_per_step=0.06",
    "evaluator.weights_interval=4",
    "pace.slack=2",
)
"""Twelve updates."""


def evaluated(events):
    return [event.scalars["eval_update"] for event in events if event.kind == "evaluation"]


def logged(run_dir):
    rows = read_scalars(run_dir / "scalars.jsonl")
    return [row["eval_update"] for row in rows if "eval_update" in row]


def test_a_callback_stops_a_run_at_its_step_and_the_run_resumes(train_tiny, tmp_path):
    events = []
    callbacks = [lambda event: np.int64(event.env_steps) < 300, events.append]
    stopped = train_tiny("toys:Counter", *LONGER, run_dir=tmp_path, callbacks=callbacks)
    assert stopped.status == summary(tmp_path)["status"] == "interrupted"
    assert 300 <= stopped.env_steps <= 316  # one lease
    assert [event.kind for event in events].index("end") == len(events) - 1
    assert events[-1].env_steps == stopped.env_steps
    assert "eval_return" not in events[-1].scalars

    done = train_tiny("toys:Counter", *LONGER, run_dir=tmp_path, callbacks=[events.append])
    assert (done.status, done.env_steps, done.updates) == ("completed", 400, 12)
    assert events[-1].scalars["eval_return"] == done.eval_return
    assert any("loss" in event.scalars for event in events if event.kind == "progress")

    events.clear()
    train_tiny("toys:Counter", *LONGER, run_dir=tmp_path, callbacks=[events.append])
    assert [(event.kind, event.updates) for event in events] == [("end", 12)]


def test_each_evaluation_is_told_once_though_each_stops_the_run(train_tiny, tmp_path):
    events = []
    callbacks = [events.append, lambda event: event.kind != "evaluation"]
    statuses = [
        train_tiny("toys:Counter", *LONGER, run_dir=tmp_path, callbacks=callbacks).status
        for _ in range(3)
    ]
    assert statuses == ["interrupted"] * 2 + ["completed"]
    assert evaluated(events) == logged(tmp_path) == [4, 8, 12]


@pytest.mark.parametrize("error", [ZeroDivisionError(), SystemExit(3), UsageError("mine")])
def test_a_callbacks_error_comes_after_the_run_is_saved(train_tiny, tmp_path, error):
    def fail(event):
        heard.append(event)
        raise error

    heard, events = [], []
    with pytest.raises(type(error)) as raised:
        train_tiny("toys:Counter", run_dir=tmp_path, callbacks=[fail, events.append])
    assert raised.value is error
    assert (len(heard), events[-1].kind) == (1, "end")
    assert summary(tmp_path)["status"] == "interrupted"
    assert summary(tmp_path)["env_steps"] == heard[0].env_steps > 0


def test_ctrl_c_is_not_taken_for_a_callbacks_stop(train_tiny):
    def press(_):
        os.kill(os.getpid(), signal.SIGINT)
        return False

    with pytest.raises(KeyboardInterrupt):
        train_tiny("toys:Counter", callbacks=[press])


def test_a_failed_run_has_an_end_too(train_tiny):
    events = []
    with pytest.raises(MullZeroError, match="failed at step 1"):
        train_tiny("toys:Counter", "env.kwargs.pay=much", callbacks=events.append)
    assert events[-1].kind == "end"


def test_a_run_that_cannot_write_its_summary_has_an_end_too(train_tiny, tmp_path):
    def move(event):
        kinds.append(event.kind)
        if len(kinds) == 1:
            (tmp_path / "here").rename(tmp_path / "there")

    kinds = []
    with pytest.raises(MullZeroError, match="moved"):
        train_tiny("toys:Counter", run_dir=tmp_path / "here", callbacks=[move])
    assert kinds[-1] == "end"


def test_what_cannot_be_called_is_refused_before_the_run_starts(train_tiny, tmp_path):
    with pytest.raises(UsageError, match="functions of one event, and not None"):
        train_tiny("toys:Counter", run_dir=tmp_path / "run", callbacks=[print, None])
    assert not (tmp_path / "run").exists()


def test_callbacks_stop_the_services_from_the_callers_thread(train_tiny, tmp_path):
    def stop(event):
        threads.add(threading.current_thread())
        if len(evaluated(events)) >= 2:
            raise LookupError("enough")

    events, threads = [], set()
    words = (*LONGER, "budget.env_steps=1000000")
    options = {"run_dir": tmp_path, "single_process": False}
    with pytest.raises(LookupError, match="enough"):
        train_tiny("toys:Counter", *words, callbacks=[events.append, stop], **options)
    assert threads == {threading.current_thread()}
    assert summary(tmp_path)["status"] == "interrupted"

    goal = events[-1].env_steps + 200
    callbacks = [events.append, lambda event: event.env_steps < goal or "loss" not in event.scalars]
    result = train_tiny("toys:Counter", *words, callbacks=callbacks, **options)
    assert result.status == "interrupted"
    assert result.env_steps == events[-1].env_steps >= goal
    assert evaluated(events) == logged(tmp_path) == sorted(set(logged(tmp_path)))
    assert any("loss" in event.scalars for event in events if event.kind == "progress")


def test_a_row_is_read_once_and_only_when_it_is_whole(tmp_path):
    tail = ScalarsTail.from_end(path := tmp_path / "scalars.jsonl")
    assert tail.read() == []
    append_scalars(path, {"a": 1})
    append_scalars(path, {"a": 2})
    whole = path.read_bytes()
    path.write_bytes(whole[:-2])
    assert tail.read() == [{"a": 1}]
    path.write_bytes(whole + b'\n{"cut')
    append_scalars(path, {"a": 3})
    assert (tail.read(), tail.read()) == ([{"a": 2}, {"a": 3}], [])


def test_a_lone_callback_that_is_also_iterable_is_called():
    class Recorder(list):
        __call__ = list.append

    Callbacks(events := Recorder()).tell_progress(100, 1, {})
    assert [event.env_steps for event in events] == [100]
