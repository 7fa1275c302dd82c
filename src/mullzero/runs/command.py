"""Which run a command means, and under which config. A run owns its config (see `resumed`)."""

import itertools
import json
import logging
import re
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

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
from mullzero.config.secrets import reveal
from mullzero.config.services import WatchdogConfig
from mullzero.errors import MullZeroError, UsageError
from mullzero.runs.code import Code, reload_edited, user_code
from mullzero.runs.completing import Describe, complete, describe
from mullzero.runs.folder import RunFolder
from mullzero.runs.in_store import find_record
from mullzero.runs.record import BUDGET, Origin, RunRecord, contrasted, differing, flat, is_decisive

log = logging.getLogger(__name__)


class Command:
    """A source and overrides."""

    def __init__(self, source: str | Path, overrides: Iterable[str] | Mapping[str, Any]) -> None:
        reload_edited()
        self._source, self._overrides = source_keys(source), given_keys(overrides)
        self._keys = merge(self._source, self._overrides)
        self._name, self.origin = str(source), Origin.of(self._source, self._keys)
        self.describe: Describe = describe
        """Gives the spec for the config of a new run."""

    def given(self, key: str) -> Any:
        """What it says of a dotted key, or None."""
        return flatten(self._keys).get(key)

    @property
    def watchdog(self) -> WatchdogConfig:
        """For the time before there is a config, which will name any mistake in this."""
        with suppress(ValidationError):
            return WatchdogConfig.model_validate(self._keys.get("watchdog", {}))
        return WatchdogConfig()

    def find_run(self, run_dir: Path | None) -> tuple[Config, RunFolder]:
        """Without a folder: that of the run with these settings and this code, or a new one."""
        folder = RunFolder(run_dir.expanduser()) if run_dir else self._default_folder()
        url = self.given("store.url")
        if not (record := find_record(folder, url if isinstance(url, str) else None)):
            return self.fresh, folder
        config = self.resumed(record)
        if config.env.instances:  # its workers may hold them all
            self.describe = lambda _: record.spec
        if not folder.record.exists():
            self._check_stored(record, str(url), is_named=bool(run_dir))
        self._tell_what_is_kept(config, folder)
        return config, folder

    def _tell_what_is_kept(self, config: Config, folder: RunFolder) -> None:
        with suppress(MullZeroError):  # the command need not make sense without the run
            if kept := sorted(differing(own := flat(config), flat(self.fresh)) & {*own}):
                settings = " ".join(f"{key}={json.dumps(own[key])}" for key in kept)
                log.warning(
                    "%s resumes with its stored settings, among them: %s",
                    folder.path,
                    settings,
                )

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
    def fresh(self) -> Config:
        """The config of a new run."""
        return complete(self._keys, self.describe)

    @cached_property
    def code(self) -> Code:
        return user_code(self.fresh)

    def _check_stored(self, record: RunRecord, url: str, *, is_named: bool) -> None:
        """A store never stands in for a run that was asked for afresh."""
        there, here = flat(record.config), flat(self.fresh)
        decisive = {*filter(is_decisive, self._unlike(record))} - {"preset"}
        lines = contrasted(decisive - {*BUDGET} if is_named else decisive, there, here)
        if not is_named and (record.altered or record.edited(self.code.digests)):
            lines.append("its code or its settings have changed since it began")
        if lines:
            raise UsageError(
                f"{url} holds another run than this command asks for:\n"
                + "".join(f"  {line}\n" for line in lines)
                + "Give another store.url for a new run. To go on with that one, give its settings "
                "and a --run-dir."
            )

    def _news(self, record: RunRecord) -> Keys:
        """What the source says that it did not say when the run last started from it."""
        origin, preset = record.origin or Origin(), self._keys.get("preset")
        if preset and origin.preset and preset != origin.preset:
            return self.fresh.model_dump()
        is_own_file = self.origin.is_whole(record.config) and not origin.is_whole(record.config)
        said = {} if is_own_file else origin.keys
        changed = differing(said, self.origin.keys)
        news = override_keys({k: v for k, v in flatten(self._source).items() if k in changed})
        if not preset or origin.preset:
            return news
        env = resolve({"preset": preset}).env  # so that another task's run is not taken for it
        return merge({"env": {"family": env.family} if env.family else {"id": env.id}}, news)

    def _default_folder(self) -> RunFolder:
        source, config = self._name, self.fresh
        is_file = Path(source).expanduser().is_file()
        name = Path(source).stem if is_file else source.removeprefix("__main__:")
        if config.env.family:  # a preset for many games
            name += "-" + config.env.id.rpartition("/")[2]
        name = re.sub(r"[^\w.-]+", "-", name).strip("-.") + f"-seed{config.seed}"
        paths = [Path("runs", name), *sorted(Path("runs").glob(f"{name}-[0-9]*"))]
        taken = [f for f in map(RunFolder, paths) if f.record.exists() or f.strangers]
        records = {f: record for f in taken if f.record.exists() and (record := _readable(f))}
        unlike = {folder: self._unlike(record) for folder, record in records.items()}
        obstacles = {}
        for folder in sorted(records, key=lambda folder: len(unlike[folder])):
            if not (obstacle := self._obstacle(records[folder], folder, unlike[folder])):
                if unlike[folder]:
                    steps = records[folder].env_steps
                    log.warning("%s goes on from the %d steps that it has.", folder.path, steps)
                return folder
            obstacles[folder] = obstacle
        for folder, obstacle in itertools.islice(obstacles.items(), 1):
            by_name = f" To go on with that one, add --run-dir {shlex.quote(str(folder.path))}"
            may_go_on = not any(map(is_decisive, unlike[folder] - {*BUDGET}))
            log.info("This is a new run: %s %s.%s", folder.path, obstacle, by_name * may_go_on)
        names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        return next(f for f in (RunFolder(Path("runs", each)) for each in names) if f not in taken)

    def _obstacle(self, record: RunRecord, folder: RunFolder, unlike: set[str]) -> str:
        """Why this command does not mean that run, if it does not."""
        # Under other settings, a run must have something to build on and something left to do.
        is_under_way = (record.env_steps or record.updates) and not record.outcome
        if keys := sorted(filter(is_decisive, unlike)) or ([] if is_under_way else sorted(unlike)):
            return f"has another {', '.join(keys)}"
        if edited := edited_since(record, folder, self.code):
            return f"began before an edit of {', '.join(edited)}"
        if record.code is None and self._has_other_secrets(folder):
            return "has another secret"
        return "began under other code or settings" if record.altered else ""

    def _has_other_secrets(self, folder: RunFolder) -> bool:
        """Than a run from before there were digests, whose record holds them outright."""
        there, here = flatten(json.loads(folder.record.read_bytes())["config"]), flat(self.fresh)
        own = flatten(self.fresh.model_dump(mode="json"))
        keys = (key for key in differing(there, here) & {*there} & {*own} if ".kwargs." in key)
        return any(there[key] != reveal(own[key], key) for key in keys)

    def _unlike(self, record: RunRecord) -> set[str]:
        """The keys that were set for that run or are set now, and differ."""
        origin = record.origin or Origin(preset=self.origin.preset)
        unlike = differing(flat(record.config), flat(self.fresh))
        unlike &= {*origin.chosen, *self.origin.chosen}
        return unlike | ({"preset"} if origin.preset != self.origin.preset else set())


def edited_since(record: RunRecord, folder: RunFolder, code: Code) -> list[str]:
    """The user's modules that are not as that run had them.

    Where it has no digests, the files must be older than its last start.
    """
    if record.code is not None:
        return record.edited(code.digests)
    started_at = folder.config.stat().st_mtime if folder.config.exists() else 0
    return [*code.digests] if code.edited_at > started_at else []


def _readable(folder: RunFolder) -> RunRecord | None:
    try:
        return RunRecord.load(folder.record)
    except UsageError as error:
        log.warning("Passing over a folder. %s", error)
        return None
