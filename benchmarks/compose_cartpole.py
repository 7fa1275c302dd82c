"""Solves CartPole by the Compose file's commands, with a reanalyzer added on the way.

    python benchmarks/compose_cartpole.py [key=value ...]

It prints the parameter server's log and the score on fresh episodes, and fails if that is below
CartPole's mark. Like tests/deploy, it needs root and what scripts/install-deploy-tools installs.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from compose_scaling import read
from deploy.image import mullzero_image
from deploy.stack import Stack, obstacle, open_stack
from deploy.tools import ROLES, WORKERS

EPISODES, MARK = 100, 475
PATIENCE_SECONDS = 900


def train(stack: Stack) -> None:
    if not stack.up(*ROLES):
        sys.exit("The parameter server did not start.")
    (learner,) = stack.named("learner")
    updates = stack.until(lambda: read(learner, "updates"))
    stack.start("reanalyzer")
    added = stack.containers[-1]
    stack.until(lambda: read(added, "batches_total"))
    print(f"A reanalyzer was added at update {updates:.0f}, and has delivered batches.")
    workers = stack.named(*WORKERS)
    stack.until(lambda: all(worker.has_finished for worker in workers), PATIENCE_SECONDS)


def main() -> str | None:
    if reason := obstacle():
        return f"This benchmark {reason}."
    with (
        tempfile.TemporaryDirectory() as name,
        open_stack(mullzero_image(Path(name)), Path(name)) as stack,
    ):
        stack.configure(MULLZERO_SOURCE="cartpole", MULLZERO_OVERRIDES=" ".join(sys.argv[1:]))
        start = time.monotonic()
        try:
            train(stack)
            seconds, (server,) = time.monotonic() - start, stack.named("param_server")
            scoring = server.execute(*f"mullzero eval /data --episodes {EPISODES} --json".split())
        finally:
            print(*(each.log.read_text() for each in stack.named("param_server")))
    score = json.loads(scoring.stdout)["mean_return"]
    print(f"{score:.1f} over {EPISODES} fresh episodes, after {seconds:.0f} s.")
    return None if score >= MARK else f"That is below {MARK}."


if __name__ == "__main__":
    sys.exit(main())
