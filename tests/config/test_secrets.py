"""A secret reaches the user's code, and nothing that a run writes."""

import json
import os
import shutil
import sys
from hashlib import md5
from pathlib import Path

import pytest
from harness import SMALL, mullzero
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from mullzero import UsageError
from mullzero.config import Config, load_config
from mullzero.config.env import EnvConfig
from mullzero.config.secrets import reveal
from mullzero.experiments.plan import parse_grid
from mullzero.runs.command import Command
from mullzero.services.launcher.sweep.job import _with_secrets_of

pytestmark = pytest.mark.usefixtures("empty_folder")

KEY, PASSWORD, NAMED = "Zq81-mulberry-77x", "quince/9@Tt4", "named-apricot-51"
VARIABLE = "MULLZERO_SECRET_ENV_KWARGS_API_KEY"

LICENSED = """
import gymnasium, hashlib

def make(fail=False, **given):
    print("connecting with", given)
    if fail or hashlib.md5(repr(sorted(given.items())).encode()).hexdigest() != "{}":
        raise RuntimeError(f"refused: {{given}}")
    return gymnasium.make("CartPole-v1")
"""


def license_for(**given):
    """An environment that needs these arguments, and whose file does not hold them."""
    digest = md5(repr(sorted(given.items())).encode()).hexdigest()
    Path("licensed.py").write_text(LICENSED.format(digest))
    sys.modules.pop("licensed", None)


def holders(*secrets):
    files = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    return [path for path, data in files.items() if any(each.encode() in data for each in secrets)]


@pytest.mark.parametrize(
    "kwargs",
    [
        {"api_key": KEY},
        {"apiKey": KEY, "X-Auth-Token": KEY, "licence": KEY, "db_passwd": KEY, "token": KEY},
        {"password": 73915528},
        {"url": f"postgresql://me:{PASSWORD}@db:5432/x"},
        {"url": f"redis://:{KEY}@db", "mirror": f"https://{KEY}@example.org/x"},
        {"url": f"https://example.org/v1?level=2&access_token={KEY}"},
        {"proxy": f"me:{PASSWORD}@proxy:3128", "hook": f"https://chat/api/webhooks/1/{KEY}"},
        {"dsn": f"host=db user=me password={KEY} port=1"},
        {"client": {"headers": {"Authorization": f"Bearer {KEY}"}}},
        {"credentials": {"id": KEY}, "auth": ["me", KEY], "api_keys": [KEY]},
        {"arguments": ["--level", "2", "--password", KEY], "command": f"sim --api-key {KEY}"},
        {"options": json.dumps({"secret": KEY})},
        {"anything": f"sk-{KEY}"},
    ],
)
def test_a_config_holds_no_secret_and_code_gets_it_whole(kwargs):
    config = Config(
        env=EnvConfig(id="task:Task", kwargs=kwargs), model={"factory": "a:b", "kwargs": kwargs}
    )
    text = config.model_dump_json() + repr(config)
    assert not any(secret in text for secret in (KEY, PASSWORD, "73915528"))
    again = Config.model_validate_json(config.model_dump_json())
    assert again == config
    assert reveal(again.env.kwargs, "") == reveal(again.model.kwargs, "") == kwargs


def test_other_arguments_stay_as_they_are():
    kwargs = {"keys": 2, "max_tokens": 1_000_000, "key": "red", "secret": 7, "use_auth": True}
    kwargs |= {"obs_key": "observation", "key_file": "licence.key", "passengers": "a-dozen"}
    kwargs |= {"filter_keys": ["robot0_joints"], "door_key": "yellow_1", "stop_token": "<|end|>"}
    kwargs |= {"url": "http://localhost:8000/a@b", "price": "$5 ${x}"}
    assert EnvConfig(id="task:Task", kwargs=kwargs).kwargs == reveal(kwargs, "") == kwargs


@pytest.mark.parametrize("typed", ["007123", "1e5000", "*star", "!bang#1", "0x1F2E3D"])
def test_a_password_is_taken_as_it_is_typed(typed):
    config = load_config("cartpole", [f"env.kwargs.password={typed}"])
    assert reveal(config.env.kwargs, "") == {"password": typed}


def test_two_configs_keep_their_own_secrets():
    first, second = (EnvConfig(id="task:Task", kwargs={"api_key": each}) for each in (KEY, NAMED))
    assert [reveal(each.kwargs, "")["api_key"] for each in (first, second)] == [KEY, NAMED]
    del os.environ[f"{VARIABLE}__2"]  # as in another process
    assert reveal(second.kwargs, "") == {"api_key": os.environ[VARIABLE]}


def test_another_value_is_another_run_unless_the_run_is_named(command, monkeypatch):
    Path("levels.py").write_text(
        "import gymnasium\ndef make(**_): return gymnasium.make('CartPole-v1')"
    )
    words = [*SMALL, "budget.env_steps=220", "env.kwargs.map=${LEVEL}"]

    def folder(key, level, run_dir=None):
        monkeypatch.setenv("LEVEL", level)
        return Command("levels:make", [*words, f"env.kwargs.key={key}"]).find_run(run_dir)[1].path

    def train(key, *more):
        command("train", "levels:make", *words, f"env.kwargs.key={key}", "--single-process", *more)

    first = folder("level_001", "forest")
    train("level_001")
    assert folder("level_002", "forest") != first
    assert folder("level_001", "desert") != first
    assert folder("level_001", "forest") == first
    train("level_002", "--run-dir", first)
    assert holders("level_001", "level_002", "forest") == []


def test_a_sweeps_run_resumes_with_its_own_secret_whichever_came_first():
    stored, asked = (load_config("cartpole", {"env.kwargs.key": each}) for each in (KEY, NAMED))
    resumed = _with_secrets_of(asked.model_dump(mode="json"), stored)
    assert reveal(resumed.env.kwargs, "") == {"key": NAMED}


def test_references(monkeypatch):
    monkeypatch.setenv("SEATS", "3")
    kwargs = {"a": "n=${SEATS}", "b": "${json:SEATS}", "password": "${plain:apple}"}
    kept = EnvConfig(id="task:Task", kwargs=kwargs).kwargs
    assert (kept, reveal(kept, "")) == (kwargs, {"a": "n=3", "b": 3, "password": "apple"})
    with pytest.raises(UsageError, match=r"env\.kwargs\.a .* variable UNSET\. Set it"):
        reveal({"a": "${UNSET}"}, "env.kwargs")


def test_a_grid_of_secrets_is_refused_since_its_runs_would_look_alike():
    with pytest.raises(UsageError, match="two different secrets"):
        parse_grid([f"env.kwargs.api_key={KEY},{NAMED}"])
    assert len(parse_grid(["env.kwargs.api_key='${A}','${B}'"])["env.kwargs.api_key"]) == 2


def test_a_secret_that_an_earlier_release_stored_still_serves_and_goes_no_further(
    train_tiny, command
):
    license_for(api_key=KEY)
    train_tiny("licensed:make", f"env.kwargs.api_key={KEY}", run_dir="run")
    reference = "${" + VARIABLE + "}"
    for path in Path("run").glob("param_server/*.safetensors"):
        metadata = safe_open(path, "numpy").metadata()
        config = metadata["config"].replace(reference, KEY)
        save_file(load_file(path), path, metadata | {"config": config})
    record = Path("run/param_server/run.json")
    record.write_text(record.read_text().replace(reference, KEY))
    del os.environ[VARIABLE]
    command("export", "run", "-o", "agent.safetensors")
    command("eval", "run", "--episodes=1")
    assert {path.parent for path in holders(KEY)} == {record.parent}
    command("train", "licensed:make", "store.url=file:store", "--run-dir=run", "--single-process")
    assert Path("store").exists()
    assert holders(KEY) == []


def test_a_run_trains_resumes_and_is_exported_tracked_and_stored_without_its_secrets(
    command, monkeypatch
):
    url = f"tcp://me:{PASSWORD}@simulator:9"
    license_for(api_key=KEY, url=url, seat=NAMED)
    monkeypatch.setenv("SEAT", NAMED)
    monkeypatch.setenv("HOME", str(Path.cwd()))
    train = ["train", "licensed:make", *SMALL, "--run-dir=run", "store.url=file:store"]
    train += [f"env.kwargs.api_key={KEY}", f"env.kwargs.url={url}", "env.kwargs.seat=${SEAT}"]
    first = mullzero(*train, "budget.env_steps=220")  # whose services must learn the secrets too
    said = first.stdout + first.stderr
    assert VARIABLE in said
    assert "connecting with" in Path("run/logs/actor-0.log").read_text()
    shutil.copytree("run", "first")
    shutil.rmtree("run")

    assert f"{VARIABLE}. Set it" in command("eval", "first", "--allow=SEAT", status=2)
    tracked = ["tracking.wandb=offline", "tracking.mlflow=file:mlruns", "--single-process"]
    said += command(*train, "budget.env_steps=240", *tracked)
    assert json.loads(Path("run/summary.json").read_text())["env_steps"] == 240
    assert [*Path("mlruns").rglob("agent.safetensors")]
    assert [*Path("run/wandb").rglob("*.wandb")]
    said += command("export", "run", "-o", "agent.safetensors")
    said += command("eval", "agent.safetensors", "--episodes=1")
    said += command("report", "run", "--markdown")
    said += command("config", "licensed:make", *train[-3:])
    failure = command("config", "licensed:make", *train[-3:], "env.kwargs.fail=true", status=1)
    assert f"'api_key': '${{{VARIABLE}}}'" in failure
    Path("output").write_text(said + failure)
    assert holders(KEY, PASSWORD, NAMED) == []


def test_a_trackers_uri_may_hold_a_password():
    uri = f"postgresql://me:{KEY}@db/mlflow"
    kept = load_config("cartpole", [f"tracking.mlflow={uri}"]).tracking.mlflow
    assert kept == "postgresql://me:${MULLZERO_SECRET_TRACKING_MLFLOW}@db/mlflow"
    assert reveal(kept, "") == uri


def test_in_a_container_every_command_has_the_secrets_of_the_runs_command(command, monkeypatch):
    monkeypatch.setenv("MULLZERO_DEPLOYMENT", "compose")
    monkeypatch.setenv("MULLZERO_SOURCE", "cartpole")
    monkeypatch.setenv("MULLZERO_OVERRIDES", f"seed=1 env.kwargs.api_key={KEY}")
    command("status", "nowhere", status=2)
    assert os.environ[VARIABLE] == KEY
