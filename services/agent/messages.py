"""Requests from the wire, where they are checked, and answers for it."""

import math
from typing import Any

import numpy as np
from google.protobuf.struct_pb2 import Value

from mullzero.agent.agent import NEEDS_ENV, Request, check_seconds
from mullzero.agent.explanation import Explanation
from mullzero.envs import Translator
from mullzero.envs.games import openspiel
from mullzero.envs.states.codec import pack, unpack
from mullzero.errors import UsageError
from mullzero.runs.stored_agent import StoredAgent
from mullzero.v1 import agent_pb2 as pb
from mullzero.v1.records_pb2 import Tensor

from .options import AgentOptions
from .rules import Snapshots, SpielStates

_DTYPES = {"bool", "float16", "float32", "float64"}
_DTYPES |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_LONGEST_EMPTY_AXIS = 1 << 12


class Reader:
    """Raises UsageError for a fault in a request's options, and ValueError for any other."""

    def __init__(self, stored: StoredAgent, options: AgentOptions) -> None:
        self._options, self._uses_rules = options, stored.config.search.uses_rules
        is_spiel = stored.config.env.id.startswith(openspiel.PREFIX)
        self.spiel = SpielStates(stored) if is_spiel else None
        self.snapshots = Snapshots(stored) if self._uses_rules and not is_spiel else None

    def read(self, step: pb.ActRequest, translator: Translator) -> Request:
        observation, mask = _sight(step)
        if observation is None and not (self.spiel and step.states):
            raise ValueError("The request has no observation.")
        if observation is None:
            batched = (count := len(step.states)) > 1
        else:
            batched = not step.explain and translator.is_batch(observation)
            count = len(translator.rows(observation)) if batched else 1
        seconds = self._check_options(step, count)
        if step.states and len(step.states) != count:
            raise ValueError(f"There are {len(step.states)} states for {count} observations.")
        envs = list(map(rules.read, step.states)) if (rules := self.spiel or self.snapshots) else []
        if self.spiel and envs:
            observation, mask = self.spiel.sight(envs, observation, mask, batched=batched)
        return Request(observation, mask, batched, envs * self._uses_rules, seconds, step.explain)

    def _check_options(self, step: pb.ActRequest, count: int) -> float | None:
        options, seconds = self._options, step.seconds if step.HasField("seconds") else None
        check_seconds(seconds)
        if count > options.max_connection_episodes or (count > 1 and step.explain):
            most = 1 if step.explain else options.max_connection_episodes
            raise UsageError(f"There are {count} observations, and this may take {most} at most.")
        if seconds and seconds > options.max_seconds:
            raise UsageError(
                f"seconds={seconds:g} is over the server's --max-seconds {options.max_seconds:g}."
            )
        if not seconds and count * step.simulations > options.max_simulations:
            raise UsageError(
                f"The request asks for {count * step.simulations:,} simulations in all, which is "
                f"over the server's --max-simulations {options.max_simulations}."
            )
        if self._uses_rules and not step.states and (seconds or step.simulations):
            raise UsageError(f"{NEEDS_ENV} On the wire, that is `states`.")
        return seconds


def write(answer: Any, response: pb.ActResponse, *, packed: bool) -> None:
    """`answer` is an action, or an explanation."""
    is_explained = isinstance(answer, Explanation)
    if packed:
        response.packed = pack(vars(answer) if is_explained else answer)
        return
    _to_json(answer.action if is_explained else answer, response.action)
    for name, field in vars(answer).items() if is_explained else ():
        _to_json(field, response.explanation.fields[name])


def _sight(step: pb.ActRequest) -> tuple[Any, Any]:
    """The observation and the mask."""
    if (kind := step.WhichOneof("sight")) == "packed":
        observation, mask = _checked(unpack(step.packed))
        return observation, mask
    observation = _array(step.tensor) if kind == "tensor" else _from_json(step.observation)
    return observation, _from_json(step.action_mask)


def _array(tensor: Tensor) -> Any:
    if tensor.dtype not in _DTYPES:
        raise ValueError(f"The tensor's dtype is {tensor.dtype!r:.20}, not one such as 'float32'.")
    return _checked(np.frombuffer(tensor.data, tensor.dtype).reshape(tensor.shape[:]))


def _checked(value: Any) -> Any:
    """An array of no bytes could still have a billion rows to go through."""
    if isinstance(value, np.ndarray):
        if not value.nbytes and math.prod(filter(None, value.shape)) > _LONGEST_EMPTY_AXIS:
            raise ValueError(f"An array of shape {value.shape} holds nothing.")
    elif isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            _checked(part)
    return value


def _from_json(value: Value) -> Any:
    """JSON has no integers, and so whole numbers count as such."""
    match kind := value.WhichOneof("kind"):
        case "number_value":
            number = value.number_value
            return int(number) if number.is_integer() and abs(number) < 2**53 else number
        case "list_value":
            return list(map(_from_json, value.list_value.values))
        case "struct_value":
            return {key: _from_json(part) for key, part in value.struct_value.fields.items()}
        case "bool_value" | "string_value":
            return getattr(value, kind)
    return None


def _to_json(plain: Any, value: Value) -> None:
    if isinstance(plain, np.ndarray | np.generic):
        plain = plain.tolist()
    if isinstance(plain, dict):
        for key, part in plain.items():
            _to_json(part, value.struct_value.fields[str(key)])
    elif isinstance(plain, list | tuple):
        value.list_value.SetInParent()
        for part in plain:
            _to_json(part, value.list_value.values.add())
    elif isinstance(plain, bool):
        value.bool_value = plain
    elif plain is None or not math.isfinite(plain):
        value.null_value = 0  # type: ignore[assignment]
    else:
        value.number_value = plain
