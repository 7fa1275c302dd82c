"""Which commands take the run that a store holds. None of this trains."""

import shutil
import sys
from pathlib import Path

import pytest

from mullzero.envs import describe
from mullzero.errors import UsageError
from mullzero.runs.command import Command
from mullzero.runs.folder import RunFolder
from mullzero.runs.in_store import RunBackup
from mullzero.runs.record import RunRecord

TASK = "import gymnasium\ndef make():\n    return gymnasium.make('CartPole-v1'{})\n"
STORED = {"store.url": "file:store", "seed": 1, "search.simulations": 4, "budget.env_steps": 5000}


@pytest.fixture(autouse=True)
def _lost_run(empty_folder):
    Path("lost_task.py").write_text(TASK.format(""))
    command, folder = Command("lost_task:make", STORED), RunFolder(Path("lost"))
    folder.of("param_server").mkdir(parents=True)
    config = command.fresh
    record = RunRecord.open(
        folder.record, config, describe(config.env), command.origin, command.code.digests
    )
    (backup := RunBackup(folder, record)).open()
    backup.close()
    shutil.rmtree("lost")
    yield
    sys.modules.pop("lost_task", None)


def found(keys, run_dir=None):
    return Command("lost_task:make", keys).find_run(run_dir and Path(run_dir))[0]


@pytest.mark.parametrize("run_dir", [None, "new"])
def test_a_key_that_is_left_out_is_not_taken_from_the_store(run_dir):
    assert found(STORED | {"actor.replicas": 2}, run_dir).seed == 1
    for key in ("seed", "search.simulations"):
        with pytest.raises(UsageError, match=f"{key} is {STORED[key]} there"):
            found({k: value for k, value in STORED.items() if k != key}, run_dir)


def test_another_budget_or_other_code_takes_the_run_only_by_name():
    longer = STORED | {"budget.env_steps": 9000}
    with pytest.raises(UsageError, match="is 5000 there and 9000 here"):
        found(longer)
    Path("lost_task.py").write_text(TASK.format(", max_episode_steps=9"))
    with pytest.raises(UsageError, match="its code"):
        found(STORED)
    assert found(longer, "new").budget.env_steps == 9000
