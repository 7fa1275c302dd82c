"""The real `docker compose`, wherever there is an engine. It builds the image, which takes long."""

import json
import shutil
import uuid
from urllib.request import ProxyHandler, build_opener

import pytest
from deploy.tools import compose_environment, run
from harness import ROOT, wait_for

BUILD_SECONDS = 1800


def has_engine():
    commands = (("docker", "compose", "version"), ("docker", "info"))
    return shutil.which("docker") and not any(run(*c, check=False).returncode for c in commands)


pytestmark = pytest.mark.skipif(not has_engine(), reason="needs a Docker engine, with Compose")


@pytest.fixture
def compose():
    """A project of its own, on free ports, so that it leaves a user's run alone."""
    project = f"mullzero-test-{uuid.uuid4().hex[:8]}"
    command = ["docker", "compose", f"--project-name={project}", "--env-file=/dev/null"]
    env = compose_environment({"MULLZERO_GRAFANA_PORT": "0", "MULLZERO_PROMETHEUS_PORT": "0"})

    def compose(*words):
        return run(*command, *words, cwd=ROOT, env=env, timeout=BUILD_SECONDS).stdout

    yield compose
    print(compose("logs", "--tail=30"))
    compose("down", "--volumes")


def status(compose):
    command = "mullzero status /data --token-file /secrets/token --json"
    return json.loads(compose("exec", "-T", "param_server", *command.split()))


def ask_grafana(compose, path):
    url = f"http://{compose('port', 'grafana', '3000').strip()}/api/{path}"
    with build_opener(ProxyHandler({})).open(url, timeout=30) as response:
        return json.load(response)


def reanalyzers_at_work(compose):
    query = "datasources/proxy/uid/mullzero/api/v1/query?query=mullzero_batches_total"
    return len(ask_grafana(compose, query)["data"]["result"])


@pytest.mark.timeout(2 * BUILD_SECONDS)
def test_up_scale_down_and_up_again(compose):
    compose("up", "--build", "--wait")
    wait_for(lambda: reanalyzers_at_work(compose) == 1)
    boards = {board["uid"] for board in ask_grafana(compose, "search?tag=mullzero")}
    assert boards == {"mullzero-learning", "mullzero-bottleneck", "mullzero-services"}

    containers = set(compose("ps", "--quiet").split())
    compose("up", "--detach", "--scale", "reanalyzer=2")
    wait_for(lambda: reanalyzers_at_work(compose) == 2)
    assert containers < set(compose("ps", "--quiet").split())

    before = status(compose)
    compose("down")
    compose("up", "--wait")
    wait_for(lambda: status(compose)["updates"] > before["updates"])
    assert status(compose)["run_id"] == before["run_id"]
