"""Saves and restores an environment and each wrapper around it.

One with `get_state` and `set_state` speaks for itself. Of any other wrapper, the attributes that
are plain data are kept.
"""

import inspect
from collections import Counter
from collections.abc import Iterator
from typing import Any

from mullzero.envs.contract import ContractError
from mullzero.envs.states.codec import pack
from mullzero.envs.states.generators import Generators

CORE = ""
"""The name of the innermost layer that has the two methods."""

_LIBRARIES = ("gymnasium", "gym", "pettingzoo")
_ELAPSED = "_elapsed_steps"
_ONLOOKERS = {"OrderEnforcing", "OrderEnforcingWrapper", "PassiveEnvChecker", "HumanRendering"}
_ONLOOKERS |= {"RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "CaptureStdoutWrapper"}
"""The libraries' wrappers whose state changes nothing that the agent is given."""
_CACHES = {"TerminateIllegalWrapper": {"_prev_obs": None, "_prev_info": None, "_terminated": False}}
"""Those that only have to forget."""
_BOOKKEEPING = {"_saved_kwargs", "_cached_spec", "_metadata", "metadata", "_reward_range"}
_BOOKKEEPING |= {"env", "_action_space", "_observation_space", "action_space", "observation_space"}


def offers_rules(env: Any) -> bool:
    return any(map(_has_methods, _walk(env)))


def generators_of(env: Any) -> Generators:
    """Its own and its wrappers'."""
    return Generators([*_walk(env)])


def wrapped(layer: Any) -> list[Any]:
    """The environments that it holds, under whatever name."""
    found = {
        id(value): value
        for value in getattr(layer, "__dict__", {}).values()
        if all(callable(getattr(type(value), method, None)) for method in ("reset", "step"))
    }
    return [*found.values()]


class Layers:
    """Each is known by its class, so a state may come from an instance with more wrappers."""

    def __init__(self, env: Any) -> None:
        self._all = [*_walk(env)]
        if not (holders := [layer for layer in self._all if _has_methods(layer)]):
            raise ContractError("it has no methods get_state() and set_state(state)")
        for holder in holders:
            _check_signature(holder)
        self._named, self._caches, counts = {CORE: holders[-1]}, [], Counter[str]()
        for layer in reversed(self._all):  # so that an outer one has the last word
            kind = _library_name(layer)
            is_ours = type(layer).__module__.startswith("mullzero.")
            is_wrapper = layer is not self._all[-1] and not is_ours and kind not in _ONLOOKERS
            if kind in _CACHES:
                self._caches.append((layer, _CACHES[kind]))
            elif layer is not holders[-1] and (is_wrapper or _has_methods(layer)):
                counts[name := type(layer).__name__] += 1
                self._named[name + "'" * (counts[name] - 1)] = layer
        self._holders = {name for name, layer in self._named.items() if _has_methods(layer)}

    def save(self) -> dict[str, Any]:
        """It may share memory with the environment, so pack it at once."""
        return {
            name: layer.get_state() if name in self._holders else _plain_attributes(layer)
            for name, layer in self._named.items()
        }

    def restore(self, saved: dict[str, Any], steps: int) -> None:
        """`steps` stand in for the count of a time limit that the saved instance lacked."""
        for layer, blank in self._caches:
            vars(layer).update(blank)
        for name, layer in self._named.items():
            if name not in saved:
                if _library_name(layer) == "TimeLimit":
                    setattr(layer, _ELAPSED, steps)
                elif name in self._holders or _plain_attributes(layer):
                    raise ContractError(
                        f"the state is of an environment with no {type(layer).__name__}. Give one "
                        "that is wrapped as it was in training"
                    )
            elif name in self._holders:
                layer.set_state(saved[name])
            else:
                _set_attributes(layer, saved[name])

    def unsaved(self) -> list[str]:
        """The wrappers' attributes that may hold state and are not kept."""
        return [
            f"{type(layer).__name__}.{key}"
            for name, layer in self._named.items()
            if name not in self._holders and _library_name(layer) != "TimeLimit"
            for key, value in vars(layer).items()
            if key not in _BOOKKEEPING and not _is_plain(value) and not _is_env(value)
        ]


def _walk(env: Any) -> Iterator[Any]:
    """From the outside in. What an environment with the two methods holds is its own affair."""
    seen = set()
    while id(env) not in seen:
        seen.add(id(env))
        yield env
        if hasattr(inner := getattr(env, "__dict__", {}).get("env"), "step"):
            env = inner
        elif not _has_methods(env) and len(held := wrapped(env)) == 1 and _is_env(held[0]):
            env = held[0]


def _is_env(thing: Any) -> bool:
    """As against an engine, whose state is only a part of its environment's."""
    return hasattr(thing, "action_space")


def _has_methods(layer: Any) -> bool:
    """Of its own: many wrappers pass on whatever they are asked for."""
    found = (inspect.getattr_static(layer, name, None) for name in ("get_state", "set_state"))
    return all(map(callable, found))


def _check_signature(layer: Any) -> None:
    for name, arguments in (("get_state", ()), ("set_state", (None,))):
        try:
            signature = inspect.signature(getattr(layer, name))
        except ValueError:  # It is compiled.
            continue
        try:
            signature.bind(*arguments)
        except TypeError:
            raise ContractError(
                f"{type(layer).__name__}.{name}({', '.join(signature.parameters)}) is of another "
                "kind. get_state() must take nothing, and set_state(state) only what that gave"
            ) from None


def _library_name(layer: Any) -> str | None:
    kind = type(layer)
    return kind.__name__ if kind.__module__.partition(".")[0] in _LIBRARIES else None


def _plain_attributes(layer: Any) -> dict[str, Any]:
    if _library_name(layer) == "TimeLimit":
        return {_ELAPSED: getattr(layer, _ELAPSED)}
    attributes = vars(layer).items()
    return {key: value for key, value in attributes if key not in _BOOKKEEPING and _is_plain(value)}


def _is_plain(value: Any) -> bool:
    try:
        pack(value)
    except (ContractError, RecursionError):
        return False
    return True


def _set_attributes(layer: Any, saved: dict[str, Any]) -> None:
    own = vars(layer)
    is_limit = _library_name(layer) == "TimeLimit"
    for key, value in saved.items():
        if key != _ELAPSED if is_limit else key in _BOOKKEEPING:
            continue  # No state that was saved has it, but a served agent's come from its clients.
        held = own.get(key)
        if isinstance(held, dict) and isinstance(value, dict) and type(held) is not dict:
            held.clear()  # A Counter or a defaultdict stays one.
            held.update(value)
        elif not (type(value) is not type(held) and _is_plain(held) and pack(held) == pack(value)):
            own[key] = value  # while a setting that is an enum or a named tuple keeps its type
