"""The programs of others that these tests drive, and the files that they are driven with."""

import json
import os
import re
import shutil
import subprocess

import pytest
from harness import PATIENCE, ROOT

DEPLOY = ROOT / "deploy"
WORKERS = ("replay", "learner", "reanalyzer", "actor", "evaluator")
ROLES = ("param_server", *WORKERS)
STATEFUL = ("param_server", "replay", "learner")


def needs(*programs):
    missing = ", ".join(program for program in programs if not shutil.which(program))
    reason = f"needs {missing}: run scripts/install-deploy-tools"
    return pytest.mark.skipif(bool(missing), reason=reason)


def run(*words, check=True, timeout=PATIENCE, **options):
    done = subprocess.run(
        list(map(str, words)), capture_output=True, text=True, timeout=timeout, **options
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def compose_environment(variables):
    """This process's, without the settings that its user has for a run of their own."""
    prefixes = ("MULLZERO_", "COMPOSE_", "AWS_", "GOOGLE_", "AZURE_")
    return {k: v for k, v in os.environ.items() if not k.startswith(prefixes)} | variables


def compose_services(*overrides, **variables):
    """The services as Compose itself resolves them."""
    files = [f"--file={ROOT / name}" for name in ("docker-compose.yml", *overrides)]
    command = ["docker-compose", *files, f"--env-file={os.devnull}", "config", "--format=json"]
    done = run(*command, env=compose_environment(variables))
    assert not done.stderr, done.stderr
    # It prints a file that it could read again, in which `$$` stands for `$`.
    return json.loads(done.stdout.replace("$$", "$"))["services"]


def seconds(duration):
    """Of one of Compose's, such as 2m20s."""
    units = {"h": 3600, "m": 60, "s": 1}
    return sum(int(count) * units[unit] for count, unit in re.findall(r"(\d+)([a-z]+)", duration))


def dashboard_queries():
    """Every panel's title with each of its queries, as Grafana would send them."""
    return [
        (panel["title"], target["expr"].replace("$__rate_interval", "20s"))
        for path in sorted(DEPLOY.glob("grafana/dashboards/*.json"))
        for panel in json.loads(path.read_text())["panels"]
        for target in panel["targets"]
    ]
