"""Which run a command means, and under which config. A run owns its config (see `resumed`)."""

import itertools
import json
import logging
import re
from collections.abc import Iterable, Mapping
from contextlib import nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from mullzero.base.upcalls import described_by
from mullzero.config import Config
from mullzero.config.loading import (
    Keys,
    flatten,
    given_keys,
    merge,
    override_keys,
    resolve,
    source_keys,
)
from mullzero.errors import UsageError
from mullzero.runs.folder import RunFolder
from mullzero.runs.in_store import find_record
from mullzero.runs.record import Origin, RunRecord, differing, flat, is_operational

log = logging.getLogger(__name__)


class Command:
    """A source and overrides."""

    def __init__(self, source: str | Path, overrides: Iterable[str] | Mapping[str, Any]) -> None:
        self._source, self._overrides = source_keys(source), given_keys(overrides)
        self._keys = merge(self._source, self._overrides)
        self._name, self.origin = str(source), Origin.of(self._source, self._keys)

    def given(self, key: str) -> Any:
        """What it says of a dotted key, or None."""
        return flatten(self._keys).get(key)

    def find_run(self, run_dir: Path | None) -> tuple[Config, RunFolder]:
        """Without a folder: that of the run with these settings, or else a new one."""
        folder = RunFolder(run_dir.expanduser()) if run_dir else self._default_folder()
        url = self.given("store.url")
        if not (record := find_record(folder, url if isinstance(url, str) else None)):
            return self._fresh, folder
        config = self.resumed(record)
        unbuilt = described_by(lambda _: record.spec) if config.env.instances else nullcontext()
        with unbuilt, suppress(UsageError):  # the command need not make sense without the run
            if kept := sorted(differing(own := flat(config), flat(self._fresh)) & {*own}):
                settings = " ".join(f"{key}={json.dumps(own[key])}" for key in kept)
                log.warning(
                    "%s resumes with its stored settings, among them: %s",
                    folder.path,
                    settings,
                )
        return config, folder

    def resumed(self, record: RunRecord) -> Config:
        """The stored config and what is asked for now, whatever became of presets and defaults."""
        keys = merge(record.config.model_dump(), merge(self._news(record), self._overrides))
        keys.pop("preset", None)
        try:
            return resolve(keys)
        except UsageError:
            # A budget that is already spent only has to end the run, so any valid one will do.
            steps = flatten(keys).get("budget.env_steps")
            if not (isinstance(steps, int | float) and 0 <= steps <= record.env_steps):
                raise
            return resolve(merge(keys, {"budget": {"env_steps": record.config.least_steps}}))

    @cached_property
    def _fresh(self) -> Config:
        return resolve(self._keys)

    def _news(self, record: RunRecord) -> Keys:
        """What the source says that it did not say when the run last started from it."""
        origin, preset = record.origin or Origin(), self._keys.get("preset")
        if preset and origin.preset and preset != origin.preset:
            return self._fresh.model_dump()
        is_own_file = self.origin.is_whole(record.config) and not origin.is_whole(record.config)
        said = {} if is_own_file else origin.keys
        changed = differing(said, self.origin.keys)
        news = override_keys({k: v for k, v in flatten(self._source).items() if k in changed})
        if not preset or origin.preset:
            return news
        env = resolve({"preset": preset}).env  # so that another task's run is not taken for it
        return merge({"env": {"family": env.family} if env.family else {"id": env.id}}, news)

    def _default_folder(self) -> RunFolder:
        source, config = self._name, self._fresh
        is_file = Path(source).expanduser().is_file()
        name = Path(source).stem if is_file else source.removeprefix("__main__:")
        if config.env.family:  # a preset for many games
            name += "-" + config.env.id.rpartition("/")[2]
        name = re.sub(r"[^\w.-]+", "-", name).strip("-.") + f"-seed{config.seed}"
        paths = [Path("runs", name), *sorted(Path("runs").glob(f"{name}-[0-9]*"))]
        taken = [folder for folder in map(RunFolder, paths) if folder.record.exists()]
        records = {folder: record for folder in taken if (record := _readable(folder))}
        unlike = {folder: self._unlike(record) for folder, record in records.items()}
        for folder in sorted(records, key=lambda folder: len(unlike[folder])):
            if not unlike[folder]:
                return folder
            if self._goes_on(record := records[folder], unlike[folder]):
                log.warning(
                    "%s goes on from the %d steps that it has.", folder.path, record.env_steps
                )
                return folder
        for folder, keys in itertools.islice(unlike.items(), 1):
            decisive = sorted(itertools.filterfalse(is_operational, keys)) or sorted(keys)
            log.info("This is a new run: %s has another %s.", folder.path, ", ".join(decisive))
        names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        return next(f for f in (RunFolder(Path("runs", each)) for each in names) if f not in taken)

    def _unlike(self, record: RunRecord) -> set[str]:
        """The keys that were set for that run or are set now, and differ."""
        origin = record.origin or Origin(preset=self.origin.preset)
        unlike = differing(flat(record.config), flat(self._fresh))
        unlike &= {*origin.chosen, *self.origin.chosen}
        return unlike | ({"preset"} if origin.preset != self.origin.preset else set())

    def _goes_on(self, record: RunRecord, unlike: set[str]) -> bool:
        """Under other settings, a run must have something to build on and something left to do."""
        if not (all(map(is_operational, unlike)) and (record.env_steps or record.updates)):
            return False
        return not record.outcome or record.has_more_to_do(self.resumed(record))


def _readable(folder: RunFolder) -> RunRecord | None:
    try:
        return RunRecord.load(folder.record)
    except UsageError as error:
        log.warning("Passing over a folder. %s", error)
        return None
