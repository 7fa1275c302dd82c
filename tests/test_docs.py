"""Follows the guides from top to bottom, with every run cut down to a few updates."""

import importlib
import io
import re
import runpy
import shlex
import shutil
import tomllib
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import ROOT, background, mullzero

from mullzero.config import Config, load_config
from mullzero.config.loading import flatten
from mullzero.presets import PRESETS
from mullzero.search import Prediction
from mullzero.services.launcher.launch import launch

pytestmark = pytest.mark.usefixtures("empty_folder")

GUIDES = ("../README", "using", "data", "configuration", "environments")
GUIDES += ("networks", "extending", "search", "tracking", "games", "planning")
ADDRESS = r"127\.0\.0\.1:\d+"
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def page(name):
    return (ROOT / f"docs/{name}.md").read_text()


def blocks_of(name):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page(name), re.MULTILINE | re.DOTALL)
    assert blocks
    return blocks


def readers_own_model():
    """What the search's guide leaves to its reader."""
    zeros = torch.zeros(2)
    return {
        "dynamics": lambda latent, action: (latent + 1, action.float()),
        "value": lambda latent: latent[:, 0],
        "logits": lambda latent: latent,
        "root": Prediction(state=(torch.eye(2),), value=zeros, policy=torch.eye(2), reward=zeros),
        "rng": np.random.default_rng(0),
    }


@pytest.fixture
def short_runs(monkeypatch):
    def launch_briefly(config, folder, origin, callbacks, **_):
        keys = config.model_dump()
        budget = keys["budget"]
        steps = max(20, round(1.5 / (budget["updates_per_step"] or 1)))
        budget["env_steps"] = min(budget["env_steps"], budget["warmup_steps"] + steps)
        budget["offline_updates"] = min(budget["offline_updates"], 5)
        keys["evaluator"]["episodes"] = 2
        return launch(Config(**keys), folder, origin, callbacks=callbacks)

    monkeypatch.setattr("mullzero.services.launcher.launch.launch", launch_briefly)


@pytest.fixture
def shell(command, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO())

    def run(line):
        match shlex.split(line, comments=True):
            case ["cd", folder]:
                monkeypatch.chdir(folder)
            case ["pip", "install", requirement]:
                assert requirement.strip(".[]") in EXTRAS
            case ["scripts/test" | "scripts/setup"] | ["source", _]:  # what has led here
                pass
            case ["mullzero" | "scripts/mullzero", *words]:
                globbed = (sorted(Path().glob(word)) if "*" in word else [word] for word in words)
                command(*(word for found in globbed for word in found))
            case words:
                assert not words, f"This test cannot run: {line}"

    return run


@pytest.mark.usefixtures("short_runs")
@pytest.mark.parametrize("name", GUIDES)
def test_a_guide_works_as_written(name, shell):
    shutil.copytree(ROOT / "examples", "examples")
    variables = readers_own_model() if name == "search" else {}
    for language, text in blocks_of(name):
        if file := re.match(r"# (\w+\.(py|yaml))\n", text):
            Path(file[1]).write_text(text)
        elif language == "python":
            exec(text, variables)
        elif language in ("sh", ""):
            for line in text.replace("\\\n", "").splitlines():
                shell(line)


def test_the_tutorial_beats_its_heuristic_and_calls_the_served_agent(command):
    """In full, but on free ports."""
    said, variables, addresses = {}, {}, {}
    with ExitStack() as running:
        for language, text in blocks_of("tutorial")[1:]:  # after the installation
            if file := re.match(r"# (\w+\.py)\n", text):
                Path(file[1]).write_text(text)
            elif language == "python":
                exec(re.sub(ADDRESS, lambda found: addresses[found[0]], text), variables)
            elif language == "sh":
                _, *words = shlex.split(re.sub(ADDRESS, "127.0.0.1:0", text.replace("\\\n", "")))
                if written := re.search(ADDRESS, text):
                    server = running.enter_context(background(*words))
                    listening = server.wait_for(lambda s=server: re.search(ADDRESS, s.output))
                    addresses[written[0]] = listening[0]
                    if words[0] == "watch":  # before it spends time on a film
                        server.process.terminate()
                else:
                    said[words[0]] = (
                        mullzero(*words).stdout if words[0] == "train" else command(*words)
                    )
    assert "the agent is better" in said["eval"]
    assert variables["terminated"]
    assert variables["env"].flips <= 5  # which sort any five pancakes


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_the_readme_leads_to_every_page():
    pages = set(ROOT.glob("docs/*.md"))
    links = [
        (path, (path.parent / (file or path.name)).resolve(), anchor)
        for path in [ROOT / "README.md", *pages]
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([\w-]*)\)", path.read_text())
    ]
    assert pages <= {target for path, target, _ in links if path.name == "README.md"}
    assert [link for link in links if not link[1].exists()] == []
    assert [link for link in links if link[2] and link[2] not in anchors(link[1])] == []


def test_the_python_reference_lists_the_public_names():
    rows = re.findall(r"^\| `(mullzero[\w.]*)` \|(.*?)\|", page("api"), re.MULTILINE)
    assert rows
    for name, cell in rows:
        module, listed = importlib.import_module(name), set(re.findall(r"`(\w+)`", cell))
        assert [each for each in listed if not hasattr(module, each)] == []
        assert set(getattr(module, "__all__", ())) <= listed


def test_the_config_reference_is_fresh():
    fresh_page = runpy.run_path(str(ROOT / "docs/reference.py"))["fresh_page"]
    assert page("configuration") == fresh_page(), "Run scripts/reference."


def test_the_config_reference_gives_each_key_once_and_says_what_it_takes():
    keys = re.findall(r"^\| `([\w.]+)` \|", page("configuration").partition("-->")[2], re.MULTILINE)
    tls = [f"tls.{name}=a" for name in ("certificate", "key", "authority")]
    assert sorted(keys) == sorted(flatten(load_config("cartpole", tls).model_dump()))
    assert keys.index("learner.learning_rate") < 12
    assert "`0.99` † | number > 0 and ≤ 1 | γ for one" in page("configuration")
    assert "| `auto`, integer ≥ 0 and ≤ 64 | Convolutional" in page("configuration")


def test_every_preset_is_described():
    assert [name for name in PRESETS if f"`{name}`" not in page("configuration")] == []
