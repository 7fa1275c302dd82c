"""What is stored of a run, and which changes of config it can take when it resumes."""

import fnmatch
import itertools
import json
import logging
import statistics
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, Field
from pydantic_core import to_jsonable_python

from mullzero.base.advice import advice
from mullzero.base.files import check_format, write_atomically
from mullzero.config import Config
from mullzero.config.loading import Keys, flatten
from mullzero.config.pacing import Pace, make_pace
from mullzero.config.schema import StoredConfig
from mullzero.config.secrets import conceal_stored, without_ordinals
from mullzero.errors import UsageError
from mullzero.runs.summary import Summary
from mullzero.spec import EnvSpec
from mullzero.v1 import param_server_pb2 as pb

log = logging.getLogger(__name__)

FORMAT = 2

BUDGET = ("budget.env_steps", "budget.offline_updates", "budget.target_return")
_OPERATIONAL = (
    *BUDGET,
    *("evaluator.*", "*.replicas", "*.device", "*.batch_limit", "learner.credits"),
    *("learner.checkpoint*", "replay.lease_seconds", "watchdog.*", "tls*", "tracking.*", "store.*"),
    *("env.subprocesses", "env.crash_rate", "env.replace_non_finite", "learner.direct_weights"),
)
"""They say how long a run lasts and where, not what it learns from each step."""
_MAY_CHANGE = (
    *_OPERATIONAL,
    *("*.precision", "learner.learning_rate", "replay.capacity", "env.instances"),
)


class Origin(BaseModel):
    """What the user asked for, as against what presets and defaults filled in."""

    keys: Annotated[Keys, AfterValidator(conceal_stored)] = {}  # dotted, as the source last said
    preset: str | None = None
    chosen: list[str] = []  # the keys that a source or an override has set
    sweep: str | None = None  # the --out of the sweep that started it

    @classmethod
    def of(cls, keys: Keys, with_overrides: Keys) -> Self:
        plain = to_jsonable_python(flatten(keys), fallback=str)
        preset, chosen = with_overrides.get("preset"), list(flatten(with_overrides))
        return cls(keys=plain, preset=preset and str(preset), chosen=chosen)

    def is_whole(self, config: Config) -> bool:
        """Whether the source gives every key, as a run's own `config.yaml` does."""
        return self.keys.keys() >= flat(config).keys()


class RunRecord(BaseModel):
    format: int = FORMAT
    run_id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    config: StoredConfig
    spec: EnvSpec
    origin: Origin | None = None  # unknown if commit 2c3d770 stored the run
    code: dict[str, str] | None = None  # digests of the user's modules; unknown before release 0.2
    altered: bool = False  # It went on under another budget, code or way of learning.
    phase: pb.Phase.ValueType = pb.PHASE_WARMUP
    outcome: str = ""  # once done: "completed" or "target_reached"
    epoch: int = 0
    attendances: dict[str, int] = {}
    spent_epochs: int = 0  # after a restore: the most that the lost disk may have given out
    spent_attendances: int = 0  # the same, for each role
    env_steps: int = 0
    updates: int = 0
    earlier_budget: tuple[int, int] = (0, 0)  # the most steps and updates that one has allowed
    reward_scale: float = 1.0
    reward_offset: float = 0.0
    eval_return: float | None = None
    best_return: float | None = None
    matches: dict[str, float] = {}  # of a game's latest evaluation
    fresh_returns: list[float] = []  # of the best weights, at the end
    fresh_info: dict[str, float] = {}  # of the same episodes
    policy_alone: bool = False  # whether they played those without the search
    wall_seconds: float = 0.0

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.parse(path.read_bytes(), path)
        except OSError as error:
            raise _unreadable(path, error) from None

    @classmethod
    def parse(cls, text: bytes, place: Path | str) -> Self:
        try:
            stored = json.loads(text)
            check_format(place, stored["format"], FORMAT)
            return cls.model_validate(stored | {"format": FORMAT})
        except (ValueError, KeyError, TypeError) as error:
            raise _unreadable(place, error) from None

    @classmethod
    def open(
        cls,
        path: Path,
        config: Config,
        spec: EnvSpec,
        origin: Origin | None = None,
        code: Mapping[str, str] | None = None,
    ) -> Self:
        """A new record, or the stored one under this config and code. Nothing is written."""
        if not path.exists():
            digests = None if code is None else dict(code)
            return cls(config=config, spec=spec, origin=origin, code=digests)
        record = cls.load(path)
        record.check_fit(config, spec, path.parent.parent, advice().another_folder)
        if record.phase > pb.PHASE_TRAINING and record.has_more_to_do(config):
            record.phase, record.outcome, record.fresh_returns = pb.PHASE_TRAINING, "", []
        changed = differing(flat(record.config), flat(config))
        if record.outcome and (idle := sorted(itertools.filterfalse(is_operational, changed))):
            raise UsageError(
                f"{path.parent.parent} holds a finished run, which another {', '.join(idle)} would "
                f"not change. Raise its budget too, or {advice().another_folder}."
            )
        if later := (origin if origin and not origin.is_whole(config) else record.origin):
            chosen = sorted({*(record.origin or later).chosen, *changed})
            sweep = (record.origin or later).sweep
            record.origin = later.model_copy(update={"chosen": chosen, "sweep": sweep})
        record.altered |= any(map(is_decisive, changed))
        if code is not None:
            record._take_code(code, path.parent.parent)
        record.earlier_budget, record.config = record.most_counts, config
        return record

    def edited(self, code: Mapping[str, str]) -> list[str]:
        """The user's modules that are known to differ from those that it last ran."""
        return [] if self.code is None else sorted(differing(self.code, dict(code)))

    def _take_code(self, code: Mapping[str, str], folder: Path) -> None:
        """Scores under other code say nothing of this, so the best weights play again."""
        if edited := self.edited(code):
            log.warning(
                f"The code of the run in {folder} has changed: {', '.join(edited)}. It goes on "
                "with the steps and weights of the old code, and its best weights are scored "
                f"anew. To train afresh, {advice().another_folder}."
            )
            self.altered = True
            if self.outcome:
                is_trained = self.updates >= _pace(self.config).total_updates
                self.phase = pb.PHASE_FINAL_EVALUATION if is_trained else pb.PHASE_TRAINING
                self.outcome, self.fresh_returns = "", []
        if edited or (self.code is None and code and not self.outcome):
            self.eval_return, self.best_return, self.matches = None, None, {}
        if not self.outcome:
            self.code = dict(code)

    @property
    def most_counts(self) -> tuple[int, int]:
        """The steps and updates that the run may have made. Its budget may have been lowered."""
        pace, (steps, updates) = _pace(self.config), self.earlier_budget
        return max(steps, pace.total_steps), max(updates, pace.total_updates)

    @property
    def score(self) -> float | None:
        """A run that commit 2c3d770 finished has only the best of its evaluations."""
        if not self.outcome:
            return None
        return statistics.fmean(self.fresh_returns) if self.fresh_returns else self.best_return

    def save(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=2).encode())

    def summary(self, status: str, cause: str = "") -> Summary:
        budget = self.config.budget
        trained_steps = self.env_steps - budget.warmup_steps
        first = {
            "target_reached": "target",
            "completed": "collection" if self.env_steps >= budget.env_steps else "learner",
        }
        return Summary(
            status=status,
            env_steps=self.env_steps,
            updates=self.updates,
            eval_return=self.score,
            eval_episodes=len(self.fresh_returns),
            eval_info=self.fresh_info if self.outcome else {},
            policy_alone=self.policy_alone,
            **self._match,
            wall_seconds=round(self.wall_seconds, 2),
            updates_per_step=self.updates / trained_steps if trained_steps > 0 else None,
            finished_first=first.get(status),
            cause=cause or None,
        )

    @property
    def _match(self) -> dict[str, Any]:
        """How the best weights did, in a finished game."""
        if not (self.spec.is_game and self.outcome and self.fresh_returns):
            return {}
        best = {name: self.matches.get(f"best_{name}") for name in ("rating", "rating_margin")}
        signs = [(each > 0) - (each < 0) for each in self.fresh_returns]
        results = {"eval_wins": 1, "eval_draws": 0, "eval_losses": -1}
        return {name: signs.count(sign) / len(signs) for name, sign in results.items()} | best

    def status(self) -> pb.WatchStatusResponse:
        return pb.WatchStatusResponse(
            run_id=self.run_id,
            phase=self.phase,
            outcome=self.outcome,
            env_steps=self.env_steps,
            env_steps_budget=self.config.budget.env_steps,
            updates=self.updates,
            updates_budget=_pace(self.config).total_updates,
            eval_return=self.eval_return,
            best_return=self.best_return,
            score=self.score,
            matches=self.matches,
        )

    def has_more_to_do(self, config: Config) -> bool:
        old, new = self.config.budget.target_return, config.budget.target_return
        aims_higher = old is not None and (new is None or new > old)
        longer = _pace(config).total_updates > max(_pace(self.config).total_updates, self.updates)
        return longer or (aims_higher and self.outcome == "target_reached")

    def check_fit(self, config: Config, spec: EnvSpec, place: Path | str, remedy: str) -> None:
        if differences := self.differences(config, spec):
            raise UsageError(
                f"{place} holds a run that this config does not fit:\n"
                + "".join(f"  {line}\n" for line in differences)
                + f"Take back these changes to resume it, or {remedy}."
            )

    def differences(self, config: Config, spec: EnvSpec) -> list[str]:
        """Those that keep the run from resuming under this config."""
        old, new = flat(self.config), flat(config)
        fixed = (key for key in differing(old, new) if not _matches(key, _MAY_CHANGE))
        differences = contrasted(fixed, old, new)
        was, now = _pace(self.config), _pace(config)
        # A run ends with its last update, so it would end before these steps were played.
        if now.total_steps > was.total_steps and now.total_updates <= was.total_updates:
            differences.append(
                f"budget.env_steps={now.total_steps} adds no update to the {was.total_updates} of "
                f"budget.env_steps={was.total_steps}, so raise it further"
            )
        if not differences and not self.spec.fits(spec):
            differences.append("the environment's observation or action space has changed")
        return differences


def _unreadable(place: Path | str, error: Exception) -> UsageError:
    return UsageError(
        f"{place} cannot be read: {error}. Restore it from a copy, or start a new run."
    )


def _pace(config: Config) -> Pace:
    return make_pace(config.budget, config.pace)


def flat(config: Config) -> Keys:
    return without_ordinals(flatten(config.model_dump(mode="json")))


def differing(old: Keys, new: Keys) -> set[str]:
    return {key for key in old | new if old.get(key, ...) != new.get(key, ...)}


def as_text(value: object) -> str:
    """A setting's value, as it would be typed."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def contrasted(keys: Iterable[str], there: Keys, here: Keys) -> list[str]:
    return [
        f"{key} is {json.dumps(there.get(key))} there and {json.dumps(here.get(key))} here"
        for key in sorted(keys)
    ]


def is_operational(key: str) -> bool:
    return _matches(key, _OPERATIONAL)


def is_decisive(key: str) -> bool:
    """Whether another value asks for another run."""
    return key in BUDGET or not is_operational(key)


def _matches(key: str, patterns: tuple[str, ...]) -> bool:
    """Patterns name settings. What lies within one, as in `env.kwargs`, may go by any name."""
    setting = ".".join(key.split(".")[:2])
    return any(fnmatch.fnmatch(setting, pattern) for pattern in patterns)
