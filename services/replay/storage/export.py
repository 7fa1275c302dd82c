"""Replay's steps as a Minari data set."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from mullzero.base.files import unwritable
from mullzero.data.frames import unpack_frames
from mullzero.data.layout import Layout
from mullzero.data.records import Chunk, Steps
from mullzero.datasets import Episode, write_data_set
from mullzero.errors import UsageError
from mullzero.runs.folder import RunFolder
from mullzero.runs.in_store import PATIENCE_SECONDS, borrowed
from mullzero.runs.record import RunRecord
from mullzero.runs.stored_agent import StoredAgent
from mullzero.spec import EnvSpec
from mullzero.store.bucket import Bucket, patiently
from mullzero.store.snapshots import Shelf

from .increments import restore_journal
from .journal import JOURNAL_NAME, Journal
from .repair import copy_journal, repair

log = logging.getLogger(__name__)


def export_replay(folder: RunFolder, destination: Path) -> tuple[int, int]:
    """The data set appears whole or not at all. Returns the numbers of episodes and of steps."""
    if destination.exists():
        raise UsageError(f"{destination} exists. Name a new folder for the data set.")
    run = StoredAgent.load(folder.stored_weights("latest"))
    if not (path := folder.of("replay") / JOURNAL_NAME).exists():
        raise UsageError(f"There is no {path}. Give a run folder that has replay's state in it.")
    acknowledged = RunRecord.load(folder.record).env_steps if folder.record.exists() else 0
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(".partial", ".", destination.parent) as scratch:
            copy, draft = Path(scratch, ".replay", JOURNAL_NAME), Path(scratch, destination.name)
            copy.parent.mkdir()
            copy_journal(path, copy.parent)
            if loss := repair(copy, run.config, run.spec, acknowledged, aside=False):
                log.warning(f"{path} is damaged: {loss}")
            with closing(Journal(copy, Layout(run.config, run.spec))) as journal:
                episodes = _episodes(journal.chunks(), run.spec)
                counts = write_data_set(draft, episodes, run.config.env, run.spec)
            draft.rename(destination)
    except OSError as error:
        raise unwritable(destination, error.strerror) from error
    return counts


def export_stored_replay(url: str, destination: Path) -> tuple[int, int]:
    """The same from an object store."""
    with borrowed(url) as folder:
        record, path = RunRecord.load(folder.record), folder.of("replay") / JOURNAL_NAME
        folder.of("replay").mkdir()
        layout, shelf = Layout(record.config, record.spec), Shelf(Bucket(url), "replay")
        steps = patiently(lambda: restore_journal(shelf, path, layout), PATIENCE_SECONDS)
        if loss := repair(path, record.config, record.spec, steps, aside=False):
            log.warning(f"{shelf} is damaged: {loss}")
        record.env_steps = 0  # What the store lacks has been told, or is still to be uploaded.
        record.save(folder.record)
        return export_replay(folder, destination)


def _episodes(chunks: Iterable[Chunk], spec: EnvSpec) -> Iterator[Episode]:
    """Sort interleaved steps into episodes. Those that never ended count as truncated."""
    unfinished: dict[int, tuple[bytes, list[Steps]]] = {}
    for chunk in chunks:
        for number, stack in zip(chunk.opened.tolist(), chunk.opening_frames, strict=True):
            unfinished[number] = (stack[-1], [])
        for number in np.unique(chunk.steps.episode).tolist():
            steps = chunk.steps[chunk.steps.episode == number]
            unfinished[number][1].append(steps)
            if steps.terminated[-1] or steps.truncated[-1]:
                yield _episode(*unfinished.pop(number), spec)
    for first_frame, parts in unfinished.values():
        yield _episode(first_frame, parts, spec)


def _episode(first_frame: bytes, parts: list[Steps], spec: EnvSpec) -> Episode:
    frames = [first_frame, *(frame for part in parts for frame in part.next_frame)]
    return Episode(
        frames=unpack_frames(np.fromiter(frames, object), spec),
        action=np.concatenate([part.action for part in parts]),
        reward=np.concatenate([part.reward for part in parts]),
        legal=np.concatenate([part.legal for part in parts]) if spec.takes_masks else None,
        terminated=bool(parts[-1].terminated[-1]),
        turn=np.concatenate([part.arrays()["turn"] for part in parts]) if spec.has_turns else None,
    )
