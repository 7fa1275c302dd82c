"""Ends a run as a spot instance's end does, and reads what its successor says of that."""

import re
import shutil
import signal
import sqlite3
from contextlib import closing, suppress

from harness import wait_for
from services.resilience.runs import alive


def steps_on_disk(folder):
    """Replay acknowledges a step once it is there."""
    uri = f"{(folder / 'replay/steps.sqlite').absolute().as_uri()}?mode=ro"
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(uri, uri=True)) as journal:
        return journal.execute("SELECT count(*) FROM steps").fetchone()[0]
    return 0


def kill(train):
    processes = train.children()
    train.signal_group(signal.SIGKILL)
    train.wait()
    wait_for(lambda: not alive(processes))


def lose_the_machine(train, folder):
    """Returns the steps that it had."""
    kill(train)
    steps = steps_on_disk(folder)
    shutil.rmtree(folder)
    return steps


def told_of_the_loss(output):
    """The steps that were restored, and those that were lost."""
    found = re.search(r"Restored ([\d,]+) steps from \S+, and lost ([\d,]+) of", output)
    assert found, output
    return [int(count.replace(",", "")) for count in found.groups()]
