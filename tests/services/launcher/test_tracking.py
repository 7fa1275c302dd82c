"""The real libraries: W&B offline, MLflow with a local store, and both with servers that fail."""

import json
import select
import shutil
import signal
import socket
import struct
from contextlib import suppress
from importlib.metadata import PackageNotFoundError
from pathlib import Path
from urllib.parse import unquote

import psutil
import pytest
from harness import PATIENCE, background, wait_for
from toys import ODD_KEYS

import mullzero
from mullzero.config import load_config
from mullzero.runs.record import RunRecord
from mullzero.runs.scalars import read_scalars

STORE = "sqlite:///store.db"


@pytest.fixture(autouse=True)
def _no_outside_world(empty_folder, monkeypatch):
    """Whatever would leave this machine comes to a proxy, which must hear nothing."""
    monkeypatch.setenv("HOME", str(Path.cwd()))
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")  # for this process's own client
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, url(proxy))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.setenv(name, "127.0.0.1")
        yield
        assert requests_to_forward(proxy) == []


def url(server):
    return f"http://127.0.0.1:{server.getsockname()[1]}"


def is_called(server):
    return bool(select.select([server], [], [], 0)[0])


def requests_to_forward(proxy):
    """Not what a client in another test sends to a dead service, whose port the proxy now has."""
    lines = []
    while is_called(proxy):
        with proxy.accept()[0] as caller, suppress(OSError):
            caller.settimeout(5)
            lines.append(caller.recv(200).partition(b"\r")[0])
    return [line for line in lines if line.startswith(b"CONNECT ") or b" http://" in line]


def wandb_records(path):
    """A LevelDB log: blocks of 32 KiB, in which each piece has a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, place, pieces = path.read_bytes(), 7, b""
    while place + 7 <= len(data):
        _, size, kind = struct.unpack_from("<IHB", data, place)
        pieces += data[place + 7 : (place := place + 7 + size)]
        if kind in (1, 4):  # a whole record, or its last piece
            yield Record.FromString(pieces)
            pieces = b""
        place += room if (room := -place % 32768) < 7 else 0


def values(items):
    return {each.key or each.nested_key[0]: json.loads(each.value_json) for each in items}


def check_wandb(result, rows):
    files = sorted(result.run_dir.glob("wandb/offline-run-*/*.wandb"))
    records = [record for file in files for record in wandb_records(file)]

    def of(kind):
        return [getattr(record, kind) for record in records if record.HasField(kind)]

    run_id = RunRecord.load(result.run_dir / "param_server/run.json").run_id
    assert len(files) == 2
    assert {(run.run_id, run.project) for run in of("run")} == {(run_id, "my $project")}
    history = [values(each.item) for each in of("history")]
    assert [row["_step"] for row in history] == list(range(len(rows)))
    assert [{k: v for k, v in row.items() if k[0] != "_"} for row in history] == rows
    settings = values(item for each in of("config") for item in each.update)
    assert settings["budget"]["env_steps"] == 240
    summary = values(item for each in of("summary") for item in each.update)
    assert (summary["status"], summary["final/eval_return"]) == ("completed", 10)
    (agent,) = [entry for each in of("artifact") for entry in each.manifest.contents]
    assert agent.path == "agent.safetensors"
    assert mullzero.load_agent(agent.local_path).act([0, 0]) in (10, 11, 12)


def mlflow_runs():
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{Path('store.db').resolve()}")
    return client, client.search_runs([each.experiment_id for each in client.search_experiments()])


def check_mlflow(result, rows):
    client, (run,) = mlflow_runs()
    assert (run.info.status, run.info.run_name) == ("FINISHED", "run")
    assert run.data.params["env.id"] == "toys:Teller"
    assert run.data.params["budget.env_steps"] == "230"
    assert run.data.tags["resumed.budget.env_steps"] == "240"
    history = client.get_metric_history(run.info.run_id, "seconds")
    sent = sorted((each.value, each.step) for each in history)
    assert sent == sorted({(row["seconds"], row["env_steps"]) for row in rows})
    final = {name: value for name, value in run.data.metrics.items() if "final/eval" in name}
    assert sorted(final.values()) == sorted([10, 4, 1, 5, *ODD_KEYS.values()])
    assert final["final/eval_info/_2e_._2f_é"] == ODD_KEYS["../é"]
    (agent,) = Path("mlruns").rglob("agent.safetensors")
    assert agent.read_bytes() == (result.run_dir / "param_server/best.safetensors").read_bytes()


def test_a_resumed_run_goes_on_as_one_tracked_run(train_tiny, caplog, cartpole):
    words = ["tracking.wandb=offline", f"tracking.mlflow={STORE}", "tracking.wait_seconds=200"]
    words += ["tracking.project=my $project", "budget.env_steps=230"]
    train_tiny("toys:Teller", *words, run_dir="run", callbacks=[lambda _: False])
    assert [run.info.status for run in mlflow_runs()[1]] == ["KILLED"]
    result = train_tiny("toys:Teller", run_dir="run")
    rows = read_scalars(result.run_dir / "scalars.jsonl")
    check_wandb(result, rows)
    check_mlflow(result, rows)
    assert "lacks some" not in caplog.text

    # A parameter server that is started by hand sends the end too, though it stays up.
    shutil.copytree(cartpole, "served")
    with background(
        "serve", "param_server", "cartpole", *words[1:3], "--run-dir", "served"
    ) as server:
        wait_for(lambda: [run.info.status for run in mlflow_runs()[1]] == ["FINISHED"] * 2)
        server.signal_group(signal.SIGTERM)
        assert server.wait() == 0


def test_servers_that_hang_cost_only_the_wait(train_tiny, caplog, monkeypatch):
    before = set(psutil.Process().children(recursive=True))
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        monkeypatch.setenv("WANDB_BASE_URL", url(one))
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)

        def hold_until_both_hang(_):
            wait_for(lambda: is_called(one) and is_called(two))
            started.update(set(psutil.Process().children(recursive=True)) - before)

        started = set()
        words = ("tracking.wandb=true", f"tracking.mlflow={url(two)}", "tracking.wait_seconds=0.2")
        result = train_tiny("toys:Counter", *words, callbacks=[hold_until_both_hang])
        assert (result.status, len(started) >= 2) == ("completed", True)
        assert "W&B lacks some of this run" in caplog.text
        assert "MLflow lacks some of this run" in caplog.text
        wait_for(lambda: not any(map(is_alive, started)), 30)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_store_that_comes_back_gets_all_that_it_missed(train_tiny, caplog, monkeypatch):
    def repair(_):
        wait_for(lambda: "MLflow has failed, and will be tried again" in caplog.text)
        if store.is_file():
            store.unlink()

    (store := Path("store").resolve()).touch()
    words = (f"tracking.mlflow={store.as_uri()}", "tracking.wait_seconds=200")
    run_dir = train_tiny("toys:Teller", *words, callbacks=[repair]).run_dir
    (seconds,) = store.rglob("metrics/seconds")
    assert len(seconds.read_text().splitlines()) == len(read_scalars(run_dir / "scalars.jsonl"))
    assert "lacks some" not in caplog.text


def test_databricks_is_asked_for_an_experiment_by_its_path(train_tiny, command, monkeypatch):
    def listen(_):
        while not (requests and b"experiment" in requests[-1]):
            with workspace.accept()[0] as caller:
                requests.append(caller.recv(4000))
                caller.sendall(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
        return False

    words, requests = ["tracking.mlflow=databricks", "tracking.wait_seconds=0"], []
    error = command("train", "cartpole", *words, "--single-process", status=2)
    assert "tracking.project=/Users/" in error
    with socket.create_server(("127.0.0.1", 0)) as workspace:
        workspace.settimeout(PATIENCE)
        for name, value in {"HOST": url(workspace), "TOKEN": "t", "AUTH_TYPE": "pat"}.items():
            monkeypatch.setenv(f"DATABRICKS_{name}", value)
        train_tiny("cartpole", *words, "tracking.project=/Users/me@a.org/b", callbacks=[listen])
    assert "experiment_name=/Users/me@a.org/b " in unquote(requests[-1])


@pytest.mark.parametrize("name", ["wandb", "mlflow"])
def test_a_missing_extra_is_named_before_anything_starts(command, monkeypatch, name):
    def absent(package):
        raise PackageNotFoundError(package)

    monkeypatch.setattr("mullzero.runs.tracking.processes.version", absent)
    error = command("train", "cartpole", f"tracking.{name}=true", "--single-process", status=2)
    assert f'pip install "mullzero[{name}]"' in error
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("setting", "remedy"),
    [
        ("mlflow=localhost:5000", "a URI such as http://host"),
        ("wandb=online", "Give true, false or offline"),
        ("project=me/mine", "without /"),
    ],
)
def test_a_setting_that_will_not_do_is_refused(setting, remedy):
    with pytest.raises(mullzero.UsageError, match=remedy):
        load_config("cartpole", [f"tracking.{setting}"])
