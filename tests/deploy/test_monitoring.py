"""Rules and dashboards, apart from a live run."""

import json
import re
import sys

import pytest
from deploy.tools import DEPLOY, WORKERS, dashboard_queries, needs, run

from mullzero.config.text import read_yaml
from mullzero.services.param_server.members import Member, Members
from mullzero.services.param_server.verdict import verdict
from mullzero.telemetry.catalogue import METRICS
from mullzero.v1 import param_server_pb2 as pb

PROMETHEUS, GRAFANA = DEPLOY / "prometheus", DEPLOY / "grafana"
RULES = PROMETHEUS / "rules.yml"


@needs("promtool")
def test_prometheus_accepts_the_config():
    run("promtool", "check", "config", PROMETHEUS / "prometheus.yml")


@needs("promtool")
def test_alerts():
    run("promtool", "test", "rules", PROMETHEUS / "rules.test.yml")


@needs("promtool")
@pytest.mark.parametrize(
    ("busy", "starved", "paced", "replay", "idle", "gpu", "role", "words"),
    [
        (0.8, 0.1, 0.0, 0.9, 0, None, "learner", "The learner is"),
        (0.4, 0.2, 0.1, 0.1, 1, None, "learner", "The learner is"),
        (0.2, 0.7, 0.0, 0.76, 1, 0.2, "replay", "Replay is"),
        (0.2, 0.4, 0.3, 0.74, 0.5, None, "reanalyzer", "add reanalyzers"),
        (0.2, 0.3, 0.4, 0.1, 1, None, "actor", "add actors"),
        (0.2, 0.4, 0.3, 0.1, 0.3, None, "cores", "no idle core"),
        (0.2, 0.4, 0.3, 0.1, 0.3, 0.37, "host", "The host"),
        (0.8, 0.1, 0.0, 0.1, 1, 0.9, "gpu", "The learner's GPU is the"),
    ],
)
def test_the_dashboard_and_status_name_the_same_bottleneck(
    busy, starved, paced, replay, idle, gpu, role, words, tmp_path
):
    learner = {"busy": busy, "starved": starved, "paced": paced}
    shares = {"learner": learner, "replay": {"busy": replay}}
    gauges = {who: {"idle_cores": idle} for who in WORKERS}
    for who in ("learner", "reanalyzer") if gpu else ():
        gauges[who]["gpu_busy_ratio"] = gpu
    assert words in verdict(pb.PHASE_TRAINING, members_after_a_second(shares, gauges), now=1)

    series = [
        {"series": f'mullzero_{state}_seconds_total{{role="{who}"}}', "values": f"0+{share}x40"}
        for who, states in shares.items()
        for state, share in states.items()
    ]
    series += [
        {"series": f'mullzero_{name}{{role="{who}"}}', "values": f"{value}x40"}
        for who in WORKERS
        for name, value in gauges[who].items()
    ]
    series.append({"series": "mullzero_phase", "values": f"{pb.PHASE_TRAINING}x40"})
    check = {"expr": "count by (role) (mullzero:bottleneck:ratio)", "eval_time": "40s"}
    check["exp_samples"] = [{"labels": f'{{role="{role}"}}', "value": 1}]
    case = {"interval": "1s", "input_series": series, "promql_expr_test": [check]}
    suite = {"rule_files": [str(RULES)], "evaluation_interval": "5s", "tests": [case]}
    (tmp_path / "test.yml").write_text(json.dumps(suite))
    run("promtool", "test", "rules", tmp_path / "test.yml")


def members_after_a_second(shares, gauges):
    members = Members()
    for role in WORKERS:
        members.append(member := Member("host"))
        for now in (0, 1):
            spent = {f"{s}_seconds_total": now * share for s, share in shares.get(role, {}).items()}
            spent |= gauges[role]
            member.hear(pb.Worker(role=role, address="host:1", metrics=spent), now)
    return members


def test_rules_and_panels_ask_only_for_metrics_that_exist():
    text = RULES.read_text() + " ".join(query for _, query in dashboard_queries())
    names = set(re.findall(r"\bmullzero_(?!rpc_|build_info)(\w+)", text))
    assert {"diverged", "gpu_memory_bytes"} <= names <= METRICS.keys()


def test_the_dashboards_are_what_grafanas_sdk_builds(tmp_path):
    pytest.importorskip("grafana_foundation_sdk")
    run(sys.executable, GRAFANA / "build.py", tmp_path)
    built, committed = (
        {path.name: path.read_text() for path in folder.iterdir()}
        for folder in (tmp_path, GRAFANA / "dashboards")
    )
    assert built == committed, "Run deploy/grafana/build.py and commit the result."


def test_every_panel_uses_the_provisioned_source():
    (source,) = read_yaml(GRAFANA / "provisioning/datasources/prometheus.yml")["datasources"]
    boards = [json.loads(path.read_text()) for path in GRAFANA.glob("dashboards/*.json")]
    used = {panel["datasource"]["uid"] for board in boards for panel in board["panels"]}
    assert used == {source["uid"]}
