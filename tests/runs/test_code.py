"""An edit of the user's code makes another run."""

import os
import sys
import time
from pathlib import Path
from types import ModuleType

import pytest
from harness import SMALL, summary
from services.schemes.cluster import run_to_the_end

import mullzero
from mullzero.config import load_config
from mullzero.envs import describe
from mullzero.runs.code import user_code
from mullzero.runs.command import Command
from mullzero.runs.folder import RunFolder
from mullzero.runs.record import RunRecord
from mullzero.runs.volume import Volume
from mullzero.services.launcher.processes.run_choice import choose_run

TASK = """
import toys
class Task(toys.Counter):
    def __init__(self, **_):
        from shop.prices import PAY
        super().__init__(PAY)
"""
TINY = (*SMALL, "budget.env_steps=240")


@pytest.fixture(autouse=True)
def project(empty_folder, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Edits here come within a second.
    write({"task.py": TASK, "shop/__init__.py": "", "shop/prices.py": "PAY = 20"})
    yield
    for name, module in [*sys.modules.items()]:
        if str(Path.cwd()) in repr(getattr(module, "__spec__", "")):
            del sys.modules[name]


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)


def digests(*overrides):
    return user_code(load_config("atari", ["env.family=null", *overrides])).digests


def test_a_repaired_reward_trains_afresh_and_by_name_is_scored_anew(caplog):
    def train(**options):
        result = mullzero.train("task:Task", TINY, single_process=True, quiet=True, **options)
        return result.run_dir.name, result.eval_return

    assert train() == ("task-Task-seed0", 100)
    write({"shop/prices.py": "PAY = 2"})
    assert train() == train() == ("task-Task-seed0-2", 10)
    assert "has changed" not in caplog.text

    write({"shop/prices.py": "PAY = 1"})
    first = RunFolder(Path("runs/task-Task-seed0"))
    assert train(run_dir=first.path) == ("task-Task-seed0", 5)
    assert "has changed: shop.prices" in caplog.text
    assert RunRecord.load(first.record).best_return == 5
    assert Command("task:Task", TINY).find_run(None)[1].path.name == "task-Task-seed0-3"

    write({"shop/prices.py": "PAY = -1"})  # and the services score it anew as well
    stored = RunRecord.load(first.record)
    code = user_code(stored.config).digests
    RunRecord.open(first.record, stored.config, stored.spec, code=code).save(first.record)
    run_to_the_end(first.path, stored.config, ["evaluator"])
    assert summary(first.path)["eval_return"] == RunRecord.load(first.record).best_return == -5


@pytest.mark.parametrize(
    ("task", "override"),
    [
        ("import part", ""),
        ("from shop import inner", ""),
        ("def later():\n    import part", ""),
        ("import gymnasium\ngymnasium.register('Mine-v7', 'part:Env')", "env.id=task:Mine-v7"),
        ("import sys\nsys.path.append('lib')\nimport hidden", ""),
        ("import importlib\ndef f(n): importlib.import_module(f'shop.{n}')", ""),
        ("import importlib\ndef f(n): importlib.import_module(n)", "env.kwargs.level=part"),
        ("import runpy\ndef f(): runpy.run_path('lib/hidden.py')", ""),
        ("", "env.kwargs.wrappers=[part:Wrapper]"),
        ("", "model.factory=part:make"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_every_way_to_the_users_other_files_counts(monkeypatch, task, override):
    monkeypatch.setattr("gymnasium.envs.registration.registry", {})
    others = {"part.py": "import shop.inner", "shop/inner.py": "from . import prices"}
    write({"task.py": task, "lib/hidden.py": "from shop.prices import *", **others})
    keys = ["env.id=task:Task", *override.split()]
    before = digests(*keys)
    write({"plots.py": "unused = 1", "shop/prices.py": '"""Prices."""\n\nPAY = (20)  # as before'})
    assert digests(*keys) == before
    write({"shop/prices.py": "PAY = 21"})
    assert digests(*keys) != before


def test_files_that_it_reads_count_but_not_those_that_it_may_write():
    write({"rewards.yaml": "goal: 1", "maze.txt": "#", "shop/levels.json": "[]", "log.csv": ""})
    write(
        {"task.py": "import shop.prices\nF = 'rewards.yaml'", "shop/prices.py": "F = 'levels.json'"}
    )
    keys = ("env.id=task:Task", "env.kwargs.maze=maze.txt")
    before = digests(*keys)
    for name in ("rewards.yaml", "maze.txt", "shop/levels.json"):
        write({name: "edited"})
        assert before != (before := digests(*keys))
    write({"task.py": "F = 'rewards.yaml'\nprint(1, file=open('log.csv', 'a'))"})
    assert digests(*keys).keys() == {"task", "rewards.yaml"}


def test_libraries_are_not_the_users_code_unless_the_config_names_them():
    assert digests("env.id=CartPole-v1") == digests("env.id=gymnasium:CartPole-v1") == {}
    assert digests("env.id=task:Task").keys() == {"task", "toys", "shop", "shop.prices"}
    assert digests("env.id=filelock:FileLock").keys() == {"filelock"}
    write({"task.py": "import lib", "target/lib.py": "", "target/lib-1.dist-info": ""})
    sys.path.append(str(Path("target").absolute()))  # as `pip install --target` leaves it
    assert digests("env.id=task:Task").keys() == {"task"}


def test_of_a_notebook_what_the_environment_uses_counts(monkeypatch):
    def run(cells):
        monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))
        exec(cells, vars(main))
        main.Task().pay()
        return digests("env.id=__main__:Task")

    sys.path.append(str(Path.cwd()))
    cells = (
        "from shop import prices\n"
        "BONUS, unused, calls = {'goal': 1}, 1, 0\n"
        "def scale(x): return 2 * x\n"
        "class Task:\n"
        "    limit = 5\n"
        "    def pay(self):\n"
        "        global calls; calls += 1\n"
        "        return [scale(prices.PAY) for _ in range(3)], BONUS\n"
    )
    first = run(cells)
    assert run("\n\n" + cells.replace("1, 0", "2, 7") + "print(Task)") == first
    for old, new in [("'goal': 1", "'goal': 2"), ("2 * x", "2 + x"), ("= 5", "= 6"), ("3", "4")]:
        assert run(cells.replace(old, new)) != first, new
    assert "shop.prices" in first


def start(command, folder, *, code=True):
    """Store what a start would, and train nothing."""
    config, folder = command.find_run(folder)
    digests = user_code(config).digests if code else None
    record = RunRecord.open(folder.record, config, describe(config.env), command.origin, digests)
    record.env_steps, record.best_return = 100, record.best_return if record.env_steps else 100
    folder.record.parent.mkdir(parents=True, exist_ok=True)
    folder.write_config(config)
    record.save(folder.record)
    return folder.path, record


def test_a_run_with_no_digests_is_found_unless_its_files_are_newer():
    path, _ = start(Command("task:Task", TINY), None, code=False)
    assert Command("task:Task", TINY).find_run(None)[1].path == path
    os.utime("shop/prices.py", (later := time.time() + 5, later))
    assert Command("task:Task", TINY).find_run(None)[1].path != path
    _, record = start(Command("task:Task", TINY), path)
    assert (record.env_steps, record.best_return, record.altered) == (100, None, False)


def test_a_volume_keeps_the_run_of_each_code_and_brings_it_back():
    server, worker = Volume(Path("server")), Volume(Path("worker"))

    def up(source="task:Task", *overrides):
        choose_run(command := Command(source, [*TINY, *overrides]), Path(source), server)
        RunFolder(server.path).require_no_strangers()
        _, record = start(command, server.path)
        worker.bring_state("replay", record.run_id)
        if not (mark := Path("worker/replay/run_id")).exists():
            mark.parent.mkdir(parents=True)
            mark.write_text(record.run_id)
        assert mark.read_text() == record.run_id
        return record.run_id, record.best_return

    first = up()
    Path("worker/replay/steps").touch()
    assert up("task:Task", "budget.env_steps=400") == first
    write({"shop/prices.py": "PAY = 2"})
    assert (second := up()) != first
    assert not Path("worker/replay/steps").exists()
    write({"shop/prices.py": "PAY = 20"})
    assert up() == first
    assert Path("worker/replay/steps").exists()
    for _ in range(2):  # by name, under code that is not its own
        assert up(f"server/earlier/{second[0]}/config.yaml") == (second[0], None)


@pytest.mark.parametrize(
    ("line", "file"),
    [("open('scene.xml', 'w')", "scene.xml"), ("Monitor(filename='monitor.csv')", "monitor.csv")],
)
def test_what_the_environment_writes_is_no_edit(line, file):
    write({"task.py": f"{TASK}\ndef record():\n    {line}"})
    before = digests("env.id=task:Task")
    write({file: "written"})
    assert digests("env.id=task:Task") == before
