"""The three ways in which an environment says which actions are legal, brought down to one."""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any

import gymnasium

from mullzero.config.env import EnvConfig
from mullzero.envs.contract import checked_reset, checked_step
from mullzero.spec import MaskSource

MASK = "action_mask"


def mask_source(config: EnvConfig, observation_space: Any, env: Any = None) -> MaskSource:
    """Where a mask is to be found if `info` has none."""
    if config.masks == "info":
        return "info"
    entries = getattr(observation_space, "spaces", None)
    if isinstance(entries, Mapping) and MASK in entries:
        return "observation"
    return "method" if _mask_method(env) else "info"


def without_mask(observation_space: Any) -> Any:
    """A mask stays an observation only where there is no other."""
    entries = getattr(observation_space, "spaces", {})
    if len(entries) < 2:
        return observation_space
    rest = copy(observation_space)
    rest.spaces = {key: space for key, space in entries.items() if key != MASK}
    return rest


def masks_in_info(env: gymnasium.Env[Any, Any], source: MaskSource) -> gymnasium.Env[Any, Any]:
    return env if source == "info" else _MaskInInfo(env, source)


def observed_mask(observation: Any) -> Any:
    """None if it holds none, as a rendered picture does not."""
    return observation.get(MASK) if isinstance(observation, Mapping) else None


def observed_masks(batch: Any, count: int) -> list[Any]:
    """One a row, from a list of observations or a vector environment's dict."""
    if isinstance(batch, Mapping):
        return [row_of(batch.get(MASK), row) for row in range(count)]
    return [observed_mask(observation) for observation in batch]


def mask_rows(masks: Any) -> list[Any]:
    """From a mask a row, or from a dict of such, one for each part of the action."""
    if not isinstance(masks, Mapping):
        return list(masks)
    # Beside each entry of an `info`, a vector environment says which rows have it.
    flags = {key: masks[f"_{key}"] for key in masks if f"_{key}" in masks}
    parts = {key: part for key, part in masks.items() if key not in {f"_{k}" for k in flags}}
    rows = zip(*map(mask_rows, parts.values()), strict=True)
    return [
        {
            key: mask
            for key, mask in zip(parts, row, strict=True)
            if key not in flags or flags[key][i]
        }
        for i, row in enumerate(rows)
    ]


def row_of(columns: Any, row: int) -> Any:
    """Of arrays that may be nested in dicts and tuples, as vector environments nest them."""
    if isinstance(columns, Mapping):
        return {key: row_of(part, row) for key, part in columns.items()}
    if isinstance(columns, tuple):
        return tuple(row_of(part, row) for part in columns)
    return None if columns is None else columns[row]


class _MaskInInfo(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gymnasium.Env[Any, Any], source: MaskSource) -> None:
        super().__init__(env)
        self._method = _mask_method(env) if source == "method" else None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = checked_reset(self.env.reset(seed=seed, options=options))
        return observation, self._with_mask(observation, info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = checked_step(self.env.step(action))
        if not (terminated or truncated):  # a game that is over may refuse to be asked
            info = self._with_mask(observation, info)
        return observation, reward, terminated, truncated, info

    def _with_mask(self, observation: Any, info: dict[str, Any]) -> dict[str, Any]:
        if info.get(MASK) is not None:
            return info
        return {**info, MASK: self._method() if self._method else observed_mask(observation)}


def _mask_method(env: Any) -> Callable[[], Any] | None:
    """That of the outermost wrapper that has one. Gymnasium's wrappers pass on no attribute."""
    while env is not None:
        if callable(method := getattr(env, "action_masks", None)):
            return method  # type: ignore[no-any-return]
        env = getattr(env, "__dict__", {}).get("env")
    return None
