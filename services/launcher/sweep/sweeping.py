"""What `sweep` does: check every run, claim the folder, and keep its jobs busy to the end."""

import math
from contextlib import suppress
from functools import cache
from queue import Empty
from typing import Any

from mullzero.base.files import own_folder
from mullzero.base.machine import available_cores, available_memory
from mullzero.config import Config
from mullzero.config.env import EnvConfig
from mullzero.envs import describe
from mullzero.errors import BusyError, MullZeroError, UsageError
from mullzero.experiments import provenance
from mullzero.experiments.gathering import Found, observed
from mullzero.experiments.places import placed, sweep_id
from mullzero.experiments.plan import Planned, spoken
from mullzero.experiments.report import describe_runs
from mullzero.experiments.results import Entry
from mullzero.experiments.run_queue import RunQueue
from mullzero.runs.code import named_parts
from mullzero.runs.folder import RunFolder
from mullzero.runs.starting import run_spec

from ..interrupts import Interrupts
from ..launch import check_run
from .jobs import Job, News
from .progress import SweepProgress

_CORES_OF_A_RUN = 2
_BYTES_OF_A_RUN = 10**9
"""What the services of a small run keep busy, and what they need."""
_LONGEST_CAUSE = 500


def run_sweep(
    run_queue: RunQueue, *, jobs: int | None, single_process: bool, quiet: bool
) -> list[dict[str, Any]]:
    """Returns its runs. Raises KeyboardInterrupt if it was stopped, once every run is saved."""
    if RunFolder(run_queue.out).record.exists():
        raise UsageError(f"{run_queue.out} is one run's folder. Give the sweep another as --out.")
    _check(run_queue, single_process)
    by_cores = math.ceil(available_cores() / (1 if single_process else _CORES_OF_A_RUN))
    if any(entry.config["env"].get("instances") for entry in run_queue.samples()):
        jobs = jobs or 1  # The limit is likely to be the machine's, and not each run's.
    jobs = jobs or min(by_cores, available_memory() // _BYTES_OF_A_RUN)
    try:
        run_queue.out.mkdir(parents=True, exist_ok=True)
        lock = own_folder(run_queue.out, patience=1)
    except BusyError:
        raise BusyError(
            f"{run_queue.out} is in use by a live sweep. Stop that, or choose another --out."
        ) from None
    except OSError as error:
        raise UsageError(
            f"Cannot make {run_queue.out}: {error.strerror}. Choose another --out."
        ) from None
    try:
        with SweepProgress(run_queue, quiet=quiet) as progress, Interrupts() as interrupts:
            _Sweep(run_queue, jobs, single_process, progress, interrupts).run()
    finally:
        lock.release()
    if interrupts.happened:
        raise KeyboardInterrupt
    here = {name: path for name in run_queue.entries if (path := run_queue.out / name).exists()}
    return describe_runs(
        [Found(e, run_queue.out, here.get(e.name)) for e in run_queue.entries.values()]
    )


def _check(run_queue: RunQueue, single_process: bool) -> None:
    spec_of = cache(lambda env: describe(EnvConfig.model_validate_json(env)))
    one_seed_each = {repr(entry.config | {"seed": 0}): entry for entry in run_queue.samples()}
    for entry in one_seed_each.values():
        try:
            config = Config(**placed(entry, run_queue.out)[0].config)
            if any(n.startswith("__main__:") for n in (entry.env, *named_parts(config))):
                raise UsageError("A sweep's processes cannot import a script. Move it to a module.")
            spec = run_spec(config, spec_of(config.env.model_dump_json()))
            check_run(config, spec, run_queue.folder(entry.name), single_process=single_process)
        except UsageError as error:
            raise UsageError(f"{spoken(entry.source, entry.overrides)}: {error}") from None


class _Sweep:
    def __init__(
        self,
        run_queue: RunQueue,
        jobs: int,
        single_process: bool,
        progress: SweepProgress,
        interrupts: Interrupts,
    ) -> None:
        self._run_queue, self._progress, self._interrupts = run_queue, progress, interrupts
        self._single_process, self._commit = single_process, provenance.commit()
        run_queue.open(self._commit)
        over = sum(run_queue.is_over(entry) for entry in run_queue.entries.values())
        self._most = max(1, min(jobs, run_queue.total - over))
        self._machine = provenance.machine() | {
            "jobs": self._most,
            "single_process": single_process,
        }
        self._news, self._jobs = News(), dict[Job, Entry | None]()
        progress.tell(
            f"{run_queue.total:,} run{'s' * (run_queue.total != 1)} in {run_queue.out}, "
            f"{self._most} at a time.{f' Already over: {over:,}.' if over else ''}"
        )

    def run(self) -> None:
        try:
            while self._keep_busy():
                with suppress(Empty):
                    self._hear(*self._news.get(timeout=1))
                self._progress.refresh()
            if not self._interrupts.happened:
                self._progress.tell(self._run_queue.conclusion())
        finally:
            for job in self._jobs:
                job.stop()
            for job in self._jobs:
                job.wait()

    def _keep_busy(self) -> bool:
        """Stop what is no longer wanted, and start what can be. Returns whether any run is live."""
        for job, entry in self._jobs.items():
            if self._interrupts.happened or (entry and not self._run_queue.wants(entry.name)):
                job.stop()
        while self._live() < self._most and not self._interrupts.happened:
            if not (run := self._run_queue.take()):
                break
            self._start(run)
        return bool(self._live())

    def _live(self) -> int:
        return sum(entry is not None for entry in self._jobs.values())

    def _start(self, run: Planned) -> None:
        out, folder = self._run_queue.out, self._run_queue.folder(run.entry.name)
        try:
            entry, stored = placed(run.entry, out)
        except MullZeroError as error:
            self._progress.started(run.entry)
            self._end(run.entry, {"status": "failed", "cause": str(error)})
            return
        if stored:
            self._progress.tell(
                f"{entry.name} goes on from its {stored.env_steps:,} steps in "
                f"{entry.config['store']['url']}. For new runs, give another --out."
            )
        if stored and stored.outcome:  # The store does not say what trained it.
            self._run_queue.note(entry := entry.but(status="running", commit=None))
        elif not entry.is_finished:  # or else it is only scored again
            commits = dict.fromkeys(filter(None, [*(entry.commit or "").split("+"), self._commit]))
            entry = entry.but(status="running", cause=None, machine=self._machine)
            self._run_queue.note(entry := entry.but(commit="+".join(commits) or None))
        idle = (job for job, busy in self._jobs.items() if not (busy or job.is_stopping))
        job = next(idle, None) or Job(max(1, available_cores() // self._most), self._news)
        self._jobs[job] = entry
        self._progress.started(entry)
        job.order(
            run_dir=str(folder.path),
            config=entry.config,
            origin=run.origin.model_dump(mode="json") | {"sweep": sweep_id(out)},
            episodes=max(entry.episodes, self._run_queue.episodes),
            single_process=self._single_process,
        )

    def _hear(self, job: Job, message: dict[str, Any]) -> None:
        entry = self._jobs.get(job)
        if how := message.get("exit"):
            del self._jobs[job]
            if entry and (job.is_stopping or self._interrupts.happened):
                self._end(entry, {"status": "interrupted"})
            elif entry:
                logs = self._run_queue.folder(entry.name).logs
                self._end(entry, {"status": "failed", "cause": f"Its process {how}. See {logs}."})
            job.stop()
        elif entry and "status" in message:
            self._jobs[job] = None
            if "scores" not in message:  # whatever went wrong may have spoilt the process
                job.stop()
            self._end(entry, message)
        elif entry:
            self._progress.heard(entry.name, message["env_steps"], message["score"])
            if message["kind"] == "evaluation":
                self._run_queue.evaluated(entry.name)

    def _end(self, entry: Entry, ending: dict[str, Any]) -> None:
        if ending["status"] == "interrupted" and not self._run_queue.wants(entry.name):
            ending["status"] = "pruned"
        if cause := ending.get("cause"):
            ending["cause"] = cause[:_LONGEST_CAUSE]
        had_a_score = entry.is_finished
        entry = entry.but(**{"scores": {}, "episodes": 0} | ending)
        try:
            entry = observed(entry, self._run_queue.folder(entry.name))
        except MullZeroError as error:  # A score without its steps and config would mislead.
            cause = entry.cause or str(error)[:_LONGEST_CAUSE]
            entry = entry.but(status="failed", cause=cause, scores={}, episodes=0)
        if entry.scores or not had_a_score:
            self._run_queue.note(entry)
        self._progress.ended(entry)
