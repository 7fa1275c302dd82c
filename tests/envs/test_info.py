"""An environment's own numbers, from its `info` to each output."""

import json
import math
import urllib.request
from pathlib import Path
from xml.etree import ElementTree

import gymnasium
import numpy as np
import pytest
from harness import summary
from prometheus_client.parser import text_string_to_metric_families
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import ODD_KEYS

from mullzero.envs.info import InfoMeans, checked_info
from mullzero.errors import InvalidMessageError
from mullzero.rpc.status import merged_metrics
from mullzero.runs.scalars import read_scalars
from mullzero.v1.param_server_pb2 import Worker

pytestmark = pytest.mark.usefixtures("empty_folder")

TOLD = {"is_success": 1, "time": 5, **ODD_KEYS}


def means(*infos, episodes=None):
    kept = InfoMeans(episodes)
    for info in infos:
        kept.add(info)
    return checked_info(kept.means())


def test_a_mean_is_over_the_latest_episodes_that_gave_the_key():
    infos = [{"a": 100, "gone": 1}, {"a": True}, {"a": np.False_, "b": 3}, {"a": np.float32([2])}]
    assert means(*infos, episodes=3) == {"a": 1, "b": 3}


def test_only_numbers_count():
    others = ["1", None, math.nan, -math.inf, 10**400, 1j, np.ones(2), np.str_("1"), [1], object()]
    info = {**dict(enumerate(others)), 70: 7, "a": {"b": {"c": 2}}, "new\nline\ud800": 3}
    assert means(None, info) == {"70": 7, "a.b.c": 2, r"new\nline\ud800": 3}


def test_ever_new_keys_fill_their_places_and_no_more(caplog):
    kept = means(*({f"key{number}": number} for number in range(1000)), {"is_success": True})
    assert kept == {f"key{number}": number for number in range(30)} | {"is_success": 1}
    assert [record.message[:35] for record in caplog.records] == [
        "The environment's info['key30'] is "
    ]


def test_little_is_read_of_a_vast_or_endless_info():
    class Counted:
        read = 0

        def __str__(self):
            Counted.read += 1
            return "x" * 101

    endless = {"n": 1}
    endless["again"] = endless
    assert means({Counted(): 1 for _ in range(10_000)} | {"is_success": 0}) == {"is_success": 0}
    assert Counted.read == 256
    assert means(endless)["again.again.n"] == 1


@pytest.mark.parametrize(
    "info", [{"a": math.nan}, {"a\n": 1}, {"a" * 101: 1}, {str(n): n for n in range(33)}]
)
def test_a_service_takes_no_more_than_an_actor_would_send(info):
    with pytest.raises(InvalidMessageError, match="info holds up to 32"):
        checked_info(info)


def test_actors_are_averaged_whatever_a_key_ends_in():
    actors = [Worker(metrics={"episodes_total": n}, info={"cost_total": n}) for n in (1, 3)]
    assert merged_metrics(actors) == {"episodes_total": 4, "train_info/cost_total": 2}


def check_files(run_dir):
    rows = read_scalars(run_dir / "scalars.jsonl")
    events = EventAccumulator(str(run_dir / "tensorboard")).Reload()
    for kind in ("train_info", "eval_info"):
        row = next(row for row in rows if f"{kind}/time" in row)
        assert {key: row[f"{kind}/{key}"] for key in TOLD} == TOLD
        assert {key: events.Scalars(f"{kind}/{key}")[0].value for key in TOLD} == TOLD
    assert summary(run_dir)["eval_info"] == TOLD


def test_the_numbers_are_recorded_and_drawn_under_their_own_names(train_tiny, command):
    run_dir = train_tiny("toys:Teller").run_dir
    check_files(run_dir)
    name = f"eval_info/{next(iter(ODD_KEYS))}"
    command("plot", run_dir, "--y", name, "-o", "plot.svg")
    ElementTree.parse("plot.svg")
    assert name in Path("plot.svg").read_text()


def test_services_pass_the_numbers_on_to_prometheus(train_tiny):
    def scrape(event):
        if event.kind != "progress" or not Path("run/prometheus.json").exists():
            return True
        (address,) = json.loads(Path("run/prometheus.json").read_text())[0]["targets"]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{address}/metrics") as page:
            for family in text_string_to_metric_families(page.read().decode()):
                if family.name.endswith(("train_info", "eval_info")):
                    found[family.name] = {each.labels["key"]: each.value for each in family.samples}
        is_logged = any("train_info/time" in row for row in read_scalars(Path("run/scalars.jsonl")))
        return not (is_logged and found and all(found.values()))

    found, words = {}, ("budget.env_steps=1000000", "evaluator.weights_interval=2")
    train_tiny("toys:Teller", *words, run_dir="run", single_process=False, callbacks=[scrape])
    assert found == {"mullzero_train_info": TOLD, "mullzero_eval_info": TOLD}
    check_files(train_tiny("toys:Teller", run_dir="run", single_process=False).run_dir)


@pytest.mark.parametrize(
    ("threshold", "target", "times"), [(10, "null", 1), (10, 11, 1), (10.5, "null", 0), (10, 10, 0)]
)
def test_a_run_says_once_that_it_has_passed_the_threshold(
    train_tiny, caplog, monkeypatch, threshold, target, times
):
    spec = gymnasium.envs.registration.EnvSpec("Paid-v0", "toys:Counter", threshold)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    for steps in (220, 240):
        words = (f"budget.env_steps={steps}", f"budget.target_return={target}")
        train_tiny("Paid-v0", *words, run_dir="run")
    told = [record.message for record in caplog.records if "threshold" in record.message]
    assert [text.rpartition(" ")[2] for text in told] == ["budget.target_return=10"] * times
    assert Path("run/scalars.jsonl").read_text().count("passed_threshold") == times
