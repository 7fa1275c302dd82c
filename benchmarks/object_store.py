"""The object store, against SeaweedFS on loopback. It needs scripts/install-deploy-tools.

python benchmarks/object_store.py increments   what one costs, with ten times the replay
python benchmarks/object_store.py loss         CartPole loses its machine, and goes on to its target
python benchmarks/object_store.py outage       the store is frozen, then dead, for a minute in all
"""

import argparse
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import groupby
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from harness import Background, background, mullzero, summary, wait_for
from rig import Chunks, filled_run
from services.resilience.runs import stored_frames
from store.losing import kill, lose_the_machine, steps_on_disk, told_of_the_loss
from store.seaweed import Seaweed, seaweed

from mullzero.config import load_config
from mullzero.services.replay.replay import Replay
from mullzero.services.replay.storage.increments import stored_steps
from mullzero.store.bucket import Bucket
from mullzero.store.snapshots import Shelf

URL = "s3://runs/cartpole"
INTERVAL = 5
INCREMENT = 500


def increments(_: Seaweed, __: Path) -> None:
    """Each replay has been uploaded increment by increment, and then the two take turns."""

    def add(replay: Replay, chunks: Chunks) -> tuple[float, int]:
        lease = replay.lease("filler", INCREMENT, now=0)
        replay.append("filler", lease.token, replay.env_steps + 1, chunks.take(lease.steps))
        assert replay.backup
        start, sent = time.perf_counter(), replay.backup.writer.sent_bytes
        assert replay.backup.task.flush(60), replay.backup.task.error
        return time.perf_counter() - start, replay.backup.writer.sent_bytes - sent

    with ExitStack() as stack:
        sides = {}
        for steps in (25_000, 250_000):
            keys = ["pace.scheme=free", "budget.env_steps=1_000_000", "budget.warmup_steps=0"]
            keys += [f"replay.capacity={steps}", f"store.url={URL}-{steps}"]
            config = load_config("cartpole", keys)
            _folder, replay = stack.enter_context(filled_run(config, 0))
            sides[steps] = side = stack.enter_context(closing(replay)), Chunks(config)
            while replay.env_steps < steps:
                add(*side)
        turns = [[add(*side) for side in sides.values()] for _turn in range(40)]
    costs = [
        [statistics.median(figure) for figure in zip(*side, strict=True)]
        for side in zip(*turns, strict=True)
    ]
    for steps, (seconds, size) in zip(sides, costs, strict=True):
        print(f"{INCREMENT} steps on {steps:,}: {1000 * seconds:.1f} ms, {size:,.0f} bytes")
    print(
        f"Ratios: {costs[1][0] / costs[0][0]:.2f} in time, {costs[1][1] / costs[0][1]:.3f} in bytes"
    )


def loss(_: Seaweed, folder: Path) -> None:
    with _training(words := _command(folder), folder) as train:
        history = _watch(folder, 2.5 * INTERVAL)
        played = lose_the_machine(train, folder)
    restored, lost = told_of_the_loss(mullzero(*words).stdout)
    seconds = history[-1][0] - max(at for at, steps in history if steps <= restored)
    print(f"Of {played:,} steps, {restored:,} were restored, and it told of {lost:,} as lost.")
    print(f"The lost ones took {seconds:.1f} s to play, with store.seconds={INTERVAL}.")
    print(summary(folder))


def outage(server: Seaweed, folder: Path) -> None:
    words = _command(folder, "budget.target_return=null")
    with _training(words, folder) as train:
        before = _watch(folder, 15)
        server.process.send_signal(signal.SIGSTOP)
        during = _watch(folder, 30)
        server.kill()  # with the uploads that it has been holding
        during += _watch(folder, 30)
        server.start()
        wait_for(lambda: stored_steps(Shelf(Bucket(URL), "replay")) >= during[-1][1])
        kill(train)
    played = stored_frames(folder)
    folder.rename(folder.with_name("lost"))
    with _training(words, folder) as train:
        restored = told_of_the_loss(wait_for(lambda: "had last" in train.output and train.output))[
            0
        ]
        kill(train)
    for name, history in (("Before the outage", before), ("During it", during)):
        (start, first), (end, last) = history[0], history[-1]
        rests = ([at for at, _ in same] for _, same in groupby(history, lambda seen: seen[1]))
        print(
            f"{name}: {(last - first) / (end - start):.0f} steps a second, and none for at most "
            f"{max(rest[-1] - rest[0] for rest in rests):.1f} s"
        )
    assert restored >= during[-1][1]
    assert stored_frames(folder)[:restored] == played[:restored]
    print(f"All {restored:,} restored steps are those that were played.")


def _command(folder: Path, *keys: str) -> list[object]:
    store = [f"store.url={URL}", f"store.seconds={INTERVAL}"]
    return ["train", "cartpole", "budget.env_steps=50_000", *store, *keys, "--run-dir", folder]


@contextmanager
def _training(words: list[object], folder: Path) -> Iterator[Background]:
    """From when the warm-up is over."""
    with background(*words) as train:
        wait_for(lambda: steps_on_disk(folder) > 600)
        yield train


def _watch(folder: Path, seconds: float) -> list[tuple[float, int]]:
    """The steps that have been acknowledged, over time. The pace ties updates to them."""
    history, deadline = [], time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(0.1)
        history.append((time.monotonic(), steps_on_disk(folder)))
    return history


if __name__ == "__main__":
    trials = {trial.__name__: trial for trial in (increments, loss, outage)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("trial", choices=trials)
    trial = trials[parser.parse_args().trial]
    with tempfile.TemporaryDirectory() as scratch, seaweed(Path(scratch, "seaweed")) as s3:
        trial(s3, Path(scratch, "run"))
