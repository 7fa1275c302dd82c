"""Parts that a user names as `module:function`: imported, called and checked."""

import inspect
import math
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mullzero.algorithm.targets import ValueEstimates
from mullzero.base.importing import search_working_folder
from mullzero.data.records import Array
from mullzero.errors import UsageError
from mullzero.search import Model, Prediction, SearchConfig, SearchResult
from mullzero.telemetry.catalogue import USER_PREFIX, is_user_metric

_MOST_METRICS = 16


class UserPart:
    """Its function returns a result, or the result and a dict of metrics."""

    key: str
    arguments: tuple[str, ...]
    keywords: tuple[str, ...] = ()

    def __init__(self, name: str) -> None:
        self.name = name
        self.metrics: dict[str, float] = {}

    @cached_property
    def function(self) -> Callable[..., Any]:
        search_working_folder()
        try:
            function: Callable[..., Any] = pkgutil.resolve_name(self.name)
        except Exception as error:
            raise self._refusal(f"cannot be imported: {error!r}") from error
        try:
            inspect.signature(function).bind(*self.arguments, **dict.fromkeys(self.keywords))
        except TypeError as error:
            wanted = ", ".join([*self.arguments, *(f"{name}=" for name in self.keywords)])
            raise self._refusal(f"must be a function of ({wanted}): {error}") from None
        return function

    def _call(self, *args: Any, **kwargs: Any) -> tuple[Any, dict[str, Tensor]]:
        result = self.function(*args, **kwargs)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            return result, {}
        result, given = result
        if len(given) > _MOST_METRICS:
            raise self._refusal(f"gave {len(given)} metrics, and may give {_MOST_METRICS}")
        # Sorted, since ranks add theirs up by position.
        return result, dict(sorted(self._metric(*each) for each in given.items()))

    def _metric(self, name: object, number: Any) -> tuple[str, Tensor]:
        if not is_user_metric(full_name := f"{USER_PREFIX}{name}"):
            rule = "up to 64 of a-z, 0-9 and _, and does not end in _total"
            raise self._refusal(f"gave the metric {name!r}. A name has {rule}")
        try:
            return full_name, torch.as_tensor(number).detach().float().reshape(())
        except (TypeError, ValueError, RuntimeError):
            raise self._refusal(f"gave {_form(number)} as metric {name}, not a number") from None

    def _call_and_note(self, *args: Any, **kwargs: Any) -> Any:
        result, metrics = self._call(*args, **kwargs)
        self.metrics = {name: float(x) for name, x in metrics.items() if math.isfinite(x)}
        return result

    def _array(self, given: Any, what: str, shape: tuple[int, ...]) -> Array:
        if not isinstance(given, np.ndarray) or given.shape != shape:
            raise self._refusal(f"gave {_form(given)} as {what}, not a NumPy array {[*shape]}")
        return given

    def _refusal(self, fault: str) -> UsageError:
        return UsageError(f"{self.key}={self.name} {fault}. See docs/extending.md.")


class UserLossTerm(UserPart):
    key, arguments = "loss.terms", ("outputs", "targets", "network")
    _names: list[str] | None = None

    def __call__(self, outputs: Any, *args: Any) -> tuple[Tensor, dict[str, Tensor]]:
        term, metrics = self._call(outputs, *args)
        if not isinstance(term, Tensor) or term.ndim:
            raise self._refusal(f"gave {_form(term)}, not a scalar tensor. Take the mean")
        if not len(outputs.reward) and term.isnan():
            raise self._refusal(
                "gave NaN, as a mean over imagined steps does with search.model=rules, which has "
                "none. Leave it out, or set search.model=learned"
            )
        if self._names not in (None, [*metrics]):
            raise self._refusal(f"gave the metrics {self._names}, then {[*metrics]}. Keep to one")
        self._names = [*metrics]
        return term, {name: x.to(term.device) for name, x in metrics.items()}


class UserValueTarget(UserPart):
    key, arguments = "targets.value", ("estimates",)

    def __call__(self, estimates: ValueEstimates) -> Array:
        value = self._array(self._call_and_note(estimates), "targets", estimates.searched.shape)
        if not np.isfinite(value[estimates.acted]).all():
            raise self._refusal("gave a target that is not finite")
        return value


class UserSearch(UserPart):
    key, arguments = "search.algorithm", ("model", "root", "config")
    keywords = "discount", "continuous", "choices", "legal", "rng", "explore", "temperature"

    def __call__(
        self, model: Model, root: Prediction, config: SearchConfig, **options: Any
    ) -> SearchResult:
        # For `search` to take, and to grow the same tree in play as in training.
        config = config.model_copy(update={"algorithm": "gumbel", "rollout_steps": 0})
        found = self._call_and_note(model, root, config, **options)
        if not isinstance(found, SearchResult):
            raise self._refusal(f"gave {_form(found)}, not a mullzero.search.SearchResult")
        (count, width), size, legal = root.policy.shape, 0, options["legal"]
        if continuous := options["continuous"]:
            width, size = config.candidates, width // 2
        shapes = {"action": (count, size) if continuous else (count,), "root_value": (count,)}
        shapes |= dict.fromkeys(("policy", "visits", "q_values"), (count, width))
        for name, shape in (shapes | {"candidates": (count, width, size)}).items():
            if not np.isfinite(self._array(getattr(found, name), name, shape)).all():
                raise self._refusal(f"gave a {name} that is not finite")
        if (found.policy < 0).any() or not np.allclose(found.policy.sum(1), 1, atol=1e-3):
            raise self._refusal("gave a policy whose rows are not probabilities that sum to 1")
        if continuous:
            is_allowed = (abs(found.action) <= 1).all() and (abs(found.candidates) <= 1).all()
        else:
            chosen = found.action[:, None] == np.arange(width)
            is_legal = legal is None or legal[chosen | (found.policy > 0)].all()
            is_allowed = chosen.any(1).all() & is_legal
        if not is_allowed:
            raise self._refusal("gave an action that is illegal or out of range, or its chance")
        return replace(
            found,
            action=found.action.astype(np.float32 if continuous else np.int64),
            policy=found.policy.astype(np.float32).clip(max=1),
            candidates=found.candidates.astype(np.float32),
            root_value=found.root_value.astype(np.float32),
            q_values=found.q_values.astype(np.float32),
        )


def _form(given: object) -> str:
    shape = getattr(given, "shape", None)
    return f"a {type(given).__name__}" + ("" if shape is None else f" {[*shape]}")
