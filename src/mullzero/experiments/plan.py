"""From sources, overrides and seeds to the runs that they mean."""

import hashlib
import itertools
import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from mullzero.config.loading import (
    Keys,
    flatten,
    given_keys,
    merge,
    override_keys,
    source_keys,
)
from mullzero.config.secrets import conceal, one_value_each, without_ordinals
from mullzero.config.text import parse_yaml
from mullzero.errors import UsageError
from mullzero.experiments.results import Entry, Trial
from mullzero.experiments.suites import PREFIX, SUITES, suite_tasks
from mullzero.presets import PRESETS
from mullzero.runs.code import user_code
from mullzero.runs.completing import complete
from mullzero.runs.record import Origin, as_text

Grid = dict[str, list[Any]]

OUTLETS = ("tracking", "store")
"""The sections that only say where a run is sent."""

_MOST_RUNS = 10_000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    name: str
    keys: Keys
    simulator_steps: int | None = None  # a suite's budget


@dataclass(frozen=True)
class Planned:
    entry: Entry
    origin: Origin


class Plan:
    """Each source with each seed, under whatever settings are asked for."""

    def __init__(
        self,
        sources: Iterable[str | Path],
        overrides: Iterable[str] | Mapping[str, Any],
        seeds: int,
    ) -> None:
        self._names = list(sources)
        with one_value_each():
            self.sources = [source for name in self._names for source in _sources(name)]
        self.overrides, self.seeds = plain(flatten(given_keys(overrides))), seeds
        if not self.sources:
            raise UsageError("There is nothing to run. Give a source or a suite, such as cartpole.")

    def over(self, grid: Grid) -> list[Planned]:
        """One seed of everything comes first, so that an unfinished sweep shows the most."""
        if both := grid.keys() & self.overrides.keys():
            raise UsageError(f"{min(both)} is both set and in the grid. Remove one.")
        count = np.prod([*map(len, grid.values()), len(self.sources), self.seeds], dtype=float)
        if count > _MOST_RUNS:
            raise UsageError(f"That is {count:,.0f} runs. A sweep takes {_MOST_RUNS:,} at most.")
        if "env.id" not in {*grid, *self.overrides}:
            for name in sorted(SUITES.keys() & PRESETS.keys() & {*self._names}):
                log.warning(f"{name} is a preset, for one task. {PREFIX}{name} has all the tasks.")
        points = (dict(zip(grid, each, strict=True)) for each in itertools.product(*grid.values()))
        runs = {run.entry.name: run for point in points for run in self.at(point)}
        return sorted(runs.values(), key=lambda run: run.entry.seed)

    def at(self, point: Keys, trial: Trial | None = None) -> list[Planned]:
        overrides = flatten(override_keys(self.overrides | point))
        runs: list[Planned] = []
        for source in self.sources:
            try:
                runs += self._seeds(source, overrides, trial)
            except UsageError as error:
                raise UsageError(f"{spoken(source.name, point)}: {error}") from None
        return list({run.entry.name: run for run in runs}.values())

    def _seeds(self, source: Source, overrides: Keys, trial: Trial | None) -> Iterator[Planned]:
        keys = merge(source.keys, override_keys(overrides))
        config, asked = complete(keys), plain(flatten(keys))
        if source.simulator_steps and "env.id" in overrides:
            raise UsageError("A suite chooses env.id. For some tasks, write suite:NAME/TASK,TASK.")
        if source.simulator_steps and "budget.env_steps" not in overrides:
            decisions = source.simulator_steps // config.env.action_repeat
            config = complete(keys := merge(keys, {"budget": {"env_steps": decisions}}))
            asked["simulator_steps"] = source.simulator_steps
        # Named by what was asked for, so that a change of defaults does not lose a run.
        asked = without_ordinals(settings(asked))
        task = re.sub(r"[^A-Za-z0-9]+", "-", config.env.id).strip("-")[:60]
        stem = f"{task}-{digest([asked, trial and trial.model_dump()])}"
        code = code_digest(user_code(config).digests)
        for seed in range(config.seed, config.seed + self.seeds):
            name, whole = f"{stem}-seed{seed}", config.model_dump(mode="json")
            if config.store.url:  # each run needs a place of its own
                whole["store"]["url"] += f"/{name}"
            entry = Entry(
                name=name,
                env=config.env.id,
                seed=seed,
                source=source.name,
                overrides=settings(overrides),
                code=code,
                trial=trial,
                config=whole | {"seed": seed},
            )
            yield Planned(entry, Origin.of(source.keys, keys | {"seed": seed}))


def parse_grid(grid: Iterable[str] | Mapping[str, Iterable[Any]]) -> Grid:
    """From `key=a,b,c` strings, or lists by key."""
    parsed: Grid = {}
    for key, values in by_key(grid, "--grid key=a,b,c").items():
        if isinstance(values, str) and not isinstance(grid, Mapping):
            values = parse_yaml(f"[{values}]", f"--grid {key}")
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise UsageError(f"The grid gives {key} as {values!r}. Give a list of values.")
        with one_value_each():
            parsed[key] = [conceal(value, key) for value in plain(list(values))]
        for value in parsed[key]:
            given_keys({key: value})
        if not parsed[key]:
            raise UsageError(f"The grid gives {key} no value. Give one or more.")
    return parsed


def by_key(given: Iterable[str] | Mapping[str, Any], form: str) -> Keys:
    """`key=text` strings as a mapping."""
    if isinstance(given, Mapping):
        return dict(given)
    texts: Keys = {}
    for word in [given] if isinstance(given, str) else given:
        key, _, text = (part.strip() for part in word.partition("="))
        if not key or not text:
            raise UsageError(f"{word!r} will not do. Write {form}, with no spaces.")
        if key in texts:
            raise UsageError(f"{key} is given twice. Write it once, as {form}.")
        texts[key] = text
    return texts


def settings(keys: Keys) -> Keys:
    """Those that set a run apart from other seeds. Where it is tracked or stored does not."""
    return {k: value for k, value in keys.items() if k.partition(".")[0] not in ("seed", *OUTLETS)}


def spoken(source: str, keys: Keys) -> str:
    """As it would be typed."""
    words = (f"{key}={as_text(value)}" for key, value in keys.items())
    return " ".join(filter(None, [source, *words]))


def plain(value: Any) -> Any:
    """As JSON would hold it."""
    return to_jsonable_python(
        value, fallback=lambda x: x.tolist() if hasattr(x, "dtype") else str(x)
    )


def digest(parts: Sequence[object]) -> str:
    """3e3 and 3000 are one number."""
    numbers = json.loads(json.dumps(parts), parse_int=float)
    return hashlib.sha256(json.dumps(numbers, sort_keys=True).encode()).hexdigest()[:10]


def code_digest(modules: Mapping[str, str] | None) -> str | None:
    return digest([modules]) if modules else None


def _sources(name: str | Path) -> list[Source]:
    is_suite = isinstance(name, str) and name.startswith(PREFIX)
    if is_suite or (name in SUITES and name not in PRESETS):
        tasks = suite_tasks(str(name).removeprefix(PREFIX))
        return [Source(t.env_id, source_keys(t.env_id), t.simulator_steps) for t in tasks]
    return [Source(str(name), source_keys(name))]
