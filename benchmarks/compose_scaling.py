"""Batches a second in Compose's default run, before and after a second reanalyzer joins.

It runs the Compose file's commands in network namespaces, as tests/deploy does, and so needs root
and what scripts/install-deploy-tools installs. Each reanalyzer keeps to a core of its own. The
other services have the remaining cores, or share those two where there are no more.
"""

import json
import os
import re
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from deploy.container import Container
from deploy.image import mullzero_image
from deploy.stack import Stack, obstacle, open_stack
from deploy.tools import ROLES
from rig import row

SECONDS = 25
MARK = 1.8
SETTLING_BATCHES = 50
"""Early batches repeat the few stored positions, whose searches are reused."""


def read(container: Container, metric: str) -> float:
    page = container.execute("wget", "-qO-", "http://127.0.0.1:8000/metrics", check=False).stdout
    found = re.search(rf"^mullzero_{metric}\S* (\S+)", page, re.MULTILINE)
    return float(found[1]) if found else 0.0


def pin(container: Container, cores: list[int]) -> None:
    for thread in container.main_process().threads():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, cores)


def batches_per_second(stack: Stack, cores: list[int]) -> float:
    """Once every reanalyzer is at work. It prints what `status` then names as the limit."""
    reanalyzers, (server,) = stack.named("reanalyzer"), stack.named("param_server")
    stack.until(lambda: min(read(each, "batches_total") for each in reanalyzers) > SETTLING_BATCHES)
    for container in stack.containers:
        pin(container, cores[2:] or cores)
    for container, core in zip(reanalyzers, cores, strict=False):
        pin(container, [core])

    def count() -> tuple[float, float]:
        return sum(read(each, "batches_total") for each in reanalyzers), time.monotonic()

    def cpu_seconds() -> dict[str, float]:
        processes = {role: [each.main_process() for each in stack.named(role)] for role in ROLES}
        return {role: sum(sum(p.cpu_times()[:2]) for p in ps) for role, ps in processes.items()}

    used, (before, start) = cpu_seconds(), count()
    time.sleep(SECONDS)
    after, end = count()
    shares = (f"{role} {(x - used[role]) / (end - start):.2f}" for role, x in cpu_seconds().items())
    print("Cores used:", ", ".join(shares), file=sys.stderr)
    status = server.execute(
        *["mullzero", "status", "/data", "--token-file", "/secrets/token", "--json"]
    )
    print(f"With {len(reanalyzers)}: {json.loads(status.stdout)['verdict']}", file=sys.stderr)
    return (after - before) / (end - start)


def measure() -> list[dict]:
    cores = sorted(os.sched_getaffinity(0))
    if reason := obstacle() or (len(cores) < 2 and "needs two cores"):
        raise RuntimeError(f"This benchmark {reason}.")
    with (
        tempfile.TemporaryDirectory() as name,
        open_stack(mullzero_image(Path(name)), Path(name)) as stack,
    ):
        stack.configure()
        stack.start(*ROLES)
        one = batches_per_second(stack, cores)
        stack.start("reanalyzer")
        two = batches_per_second(stack, cores)
    return [
        row("Compose's default run, 1 reanalyzer", one, "batches/s"),
        row("Compose's default run, 2 reanalyzers", two, "batches/s"),
        row(f"Compose's default run, 2 against 1, on {len(cores)} cores", two / one, "×", MARK),
    ]
