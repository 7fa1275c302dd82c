"""Where a whole run's CPU time goes, by service and stage.

    python benchmarks/stages.py [SOURCE] [key=value ...]

It runs `train`'s own processes, with a thread's CPU clock around each stage. A stage that runs
inside another counts for itself alone.
"""

import functools
import gc
import json
import os
import pkgutil
import resource
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

CORE = ("search", "update")
STAGES = {
    "planner:Planner.plan": "search",
    "planner:Planner.values": "search",
    "planner:Planner.load": "loading weights",
    "training:Trainer.update": "update",
    "envs:Environment.step": "environment",
    "envs:Environment.reset": "environment",
    "rpc.worker:Worker._do": "other work",
    "services.replay.replay:Replay.append": "other work",
    "services.replay.replay:Replay.assign": "other work",
    "services.replay.replay:Replay.refresh": "other work",
    "services.replay.replay:Replay.note_updates": "other work",
}
REST = "gRPC, events, imports"


def be_the_fork_server(folder: Path) -> None:
    """With clocks, which each child reads out as it exits."""
    from mullzero.base.machine import limit_threads

    limit_threads(1)
    gc.disable()  # as the real one does while it imports
    from mullzero.services.launcher.processes.__main__ import main

    seconds, inner, exit_now = Counter[str](), threading.local(), os._exit

    def clocked(function, stage):
        @functools.wraps(function)
        def run(*arguments, **keywords):
            outer, inner.seconds, start = getattr(inner, "seconds", 0), 0, time.thread_time()
            try:
                return function(*arguments, **keywords)
            finally:
                seconds[stage] += (spent := time.thread_time() - start) - inner.seconds
                inner.seconds = outer + spent

        return run

    def report_and_exit(code):
        seconds[REST] = time.process_time() - seconds.total()
        (folder / f"{sys.argv[-1]}.{os.getpid()}").write_text(json.dumps(seconds))
        exit_now(code)

    for name, stage in STAGES.items():
        owner, _, method = name.rpartition(".")
        kind = pkgutil.resolve_name(f"mullzero.{owner}")
        setattr(kind, method, clocked(getattr(kind, method), stage))
    os._exit = report_and_exit
    main()


def profile(source: str, *overrides: str) -> dict[str, Counter[str]]:
    """It must be all that this process does, since the launcher's share is the process's own."""
    import mullzero
    from mullzero.services.launcher.processes import fork_server

    before = _children_seconds()
    with tempfile.TemporaryDirectory() as scratch:
        fork_server._COMMAND = (sys.executable, __file__, "--fork-server", scratch)
        print(mullzero.train(source, overrides, run_dir=Path(scratch, "run"), quiet=True))
        services: dict[str, Counter[str]] = {}
        for path in sorted(Path(scratch).glob("*.*")):
            services.setdefault(path.stem, Counter()).update(json.loads(path.read_text()))
    shared = _children_seconds() - before - sum(each.total() for each in services.values())
    return services | {"launcher": Counter({REST: time.process_time() + shared})}


def _children_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def core_share(services: dict[str, Counter[str]]) -> float:
    total = sum(services.values(), Counter())
    return sum(total[stage] for stage in CORE) / total.total()


def measure() -> list[dict]:
    from rig import row

    share = 100 * core_share(profile("pendulum"))
    return [row("Pendulum: CPU time in networks and search", share, "%", 70)]


def main() -> None:
    if sys.argv[1:2] == ["--fork-server"]:
        return be_the_fork_server(Path(sys.argv[2]))
    services = profile(*sys.argv[1:] or ["pendulum"])
    stages = [*dict.fromkeys(STAGES.values()), REST]
    print("| CPU seconds |", " | ".join(stages), "|\n|" + "---|" * (len(stages) + 1))
    for name, seconds in services.items():
        print(f"| {name} |", " | ".join(f"{seconds[stage]:.1f}" for stage in stages), "|")
    print(f"Networks and search: {core_share(services):.0%}")
    return None


if __name__ == "__main__":
    main()
