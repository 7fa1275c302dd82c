import io
import json
import re
import shutil
import socket
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
from harness import background, wait_for
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mullzero.errors import UsageError
from mullzero.experiments.watching.__main__ import film
from mullzero.experiments.watching.charts import Charts
from mullzero.runs.scalars import append_scalars
from mullzero.runs.stored_agent import StoredAgent

pytestmark = pytest.mark.usefixtures("empty_folder")


def row(steps, **scalars):
    return {"seconds": steps, "env_steps": steps, "updates": steps / 10, **scalars}


def test_tensorboard_shows_runs_as_they_come_with_a_film(cartpole, tmp_path, monkeypatch):
    shutil.copytree(cartpole, "runs/first")
    before = sorted(Path("runs").rglob("*"))
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    with background("watch", "runs", "--listen", "127.0.0.1:0") as watch:
        url = watch.wait_for(lambda: re.search(r"http://127.0.0.1:\d+/", watch.output))[0]

        def get(path, **query):
            with build_opener(ProxyHandler({})).open(f"{url}{path}?{urlencode(query)}") as answer:
                return answer.read()

        def tags(plugin, run):
            return json.loads(get(f"data/plugin/{plugin}/tags")).get(run)

        assert b"TensorBoard" in get("")
        assert min(watch.wait_for(lambda: tags("scalars", "first"))) == "1_score/eval_return"
        watch.wait_for(lambda: tags("images", "first"))
        (entry,) = json.loads(get("data/plugin/images/images", run="first", tag="1_score/film"))
        gif = get("data/plugin/images/individualImage", blob_key=entry["query"].partition("=")[2])
        assert (entry["step"], Image.open(io.BytesIO(gif)).n_frames > 5) == (240, True)
        assert sorted(Path("runs").rglob("*")) == before

        Path("runs/sweep/second").mkdir(parents=True)
        append_scalars(Path("runs/sweep/second/scalars.jsonl"), row(10, loss=1))
        assert "2_learning/loss" in watch.wait_for(lambda: tags("scalars", "sweep/second"))
        children = watch.children()
        watch.process.terminate()
        assert watch.process.wait() == 0
        wait_for(lambda: not any(c.is_running() and c.status() != "zombie" for c in children), 20)
        assert not list(scratch.glob("mullzero-*"))


def test_an_evaluation_is_charted_where_its_weights_were_made(tmp_path):
    def charted(folder):
        events = EventAccumulator(folder).Reload().Scalars("1_score/eval_return")
        return [(each.step, each.value) for each in events]

    scalars, charts = Path("scalars.jsonl"), Charts(tmp_path, Path("events"), "env_steps")
    for each in (row(100), row(300, eval_update=20, eval_return=5, baseline_return=3)):
        append_scalars(scalars, each)
        charts.update()
    assert (charted("events"), charted("events/baseline")) == ([(200, 5)], [(200, 3)])
    scalars.unlink()  # for another run in its place
    append_scalars(scalars, row(50, eval_update=5, eval_return=1))
    charts.update()
    assert charted("events")[-1] == (50, 1)


@pytest.mark.parametrize(
    ("keys", "why"),
    [({"instances": 1}, "env.instances"), ({"id": "math:floor"}, "--allow math:floor")],
)
def test_a_film_takes_no_seat_in_a_simulator_and_runs_no_strangers_code(cartpole, keys, why):
    stored = StoredAgent.find(cartpole)
    config = stored.config.model_copy(update={"env": stored.config.env.model_copy(update=keys)})
    replace(stored, config=config).save(path := Path("agent.safetensors"))
    with pytest.raises(UsageError, match=why):
        film(path, Path("a.gif"))


def test_what_cannot_be_watched_says_why(command, cartpole, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    for folder in ("absent", "."):
        assert "holds no run" in command("watch", folder, status=2)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert "another --listen" in command("watch", cartpole, "--listen", address, status=2)
