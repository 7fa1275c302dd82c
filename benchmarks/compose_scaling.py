"""Updates per second of a Compose run with a deep search, before and after a reanalyzer joins.

It runs the Compose file's commands in network namespaces, as tests/deploy does, and so needs root
and what scripts/install-deploy-tools installs.
"""

import re
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from deploy.container import Container
from deploy.image import mullzero_image
from deploy.stack import Stack, obstacle, open_stack
from deploy.tools import WORKERS
from rig import row

SECONDS = 25
MARK = 1.2
"""On two cores the second reanalyzer shares one with the learner, the actor and the evaluator."""


def read(container: Container, metric: str) -> float:
    page = container.execute("wget", "-qO-", "http://127.0.0.1:8000/metrics", check=False).stdout
    found = re.search(rf"^mullzero_{metric}\S* (\S+)", page, re.MULTILINE)
    return float(found[1]) if found else 0.0


def updates_per_second(stack: Stack) -> float:
    """Once every reanalyzer is at work."""
    stack.until(lambda: all(read(each, "batches_total") > 5 for each in stack.named("reanalyzer")))
    (learner,) = stack.named("learner")
    before, start = read(learner, "updates"), time.monotonic()
    time.sleep(SECONDS)
    return (read(learner, "updates") - before) / (time.monotonic() - start)


def measure() -> list[dict]:
    if reason := obstacle():
        raise RuntimeError(f"This benchmark {reason}.")
    with (
        tempfile.TemporaryDirectory() as name,
        open_stack(mullzero_image(Path(name)), Path(name)) as stack,
    ):
        stack.configure(MULLZERO_OVERRIDES="search.simulations=64 reanalyzer.ratio=1")
        stack.start("param_server", *WORKERS)
        one = updates_per_second(stack)
        stack.start("reanalyzer")
        two = updates_per_second(stack)
    return [
        row("Compose run, 1 reanalyzer", one, "updates/s"),
        row("Compose run, 2 reanalyzers", two, "updates/s"),
        row("Compose run, 2 against 1", two / one, "×", MARK),
    ]
