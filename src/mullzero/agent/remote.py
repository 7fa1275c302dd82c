"""The client of `mullzero serve agent`. It loads no torch."""

import os
import weakref
from collections.abc import Mapping
from queue import SimpleQueue
from typing import Any

import grpc
import numpy as np
from numpy.typing import ArrayLike

from mullzero.agent.agent import Agent, Request, chosen_rows
from mullzero.agent.explanation import Explanation
from mullzero.envs import Translator
from mullzero.envs.games import openspiel
from mullzero.envs.states.codec import pack, unpack
from mullzero.envs.states.taking import state_of
from mullzero.errors import MullZeroError, UsageError
from mullzero.rpc.access import Access
from mullzero.rpc.addresses import split_address
from mullzero.rpc.channels import open_channel
from mullzero.spec import EnvSpec
from mullzero.v1 import agent_pb2 as pb
from mullzero.v1.agent_pb2_grpc import AgentServiceStub

_PATIENCE_SECONDS = 10.0
# Clients spread over the replicas behind one name.
_ANY_REPLICA = (
    "grpc.service_config",
    '{"loadBalancingConfig": [{"pick_first": {"shuffleAddressList": true}}]}',
)
_WORTH_A_NEW_STREAM = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.ABORTED,
    grpc.StatusCode.CANCELLED,
)


class RemoteAgent(Agent):
    """Its episodes live in one stream, which it opens at the first call in each process."""

    def __init__(self, address: str, access: Access, simulations: int | None) -> None:
        super().__init__(simulations)
        split_address(address)
        self._address, self._access = address, access
        self._stream: _Stream | None = None
        self._count, self._replaced = 0, 0
        self._underway: set[int] = set()  # the rows whose episodes have begun
        with open_channel(grpc, address, access) as channel:
            try:
                self._about: pb.DescribeResponse = AgentServiceStub(channel).Describe(
                    pb.DescribeRequest(), metadata=access.metadata, timeout=_PATIENCE_SECONDS
                )
            except grpc.RpcError as error:
                raise self._explained(error) from None
        about = self._about
        self._spec = EnvSpec.model_validate_json(about.spec)
        self._translator, self._uses_rules = Translator(self._spec), about.uses_rules
        self.action_repeat, self.version = about.action_repeat, about.version
        self._colour_swap = about.colour_swap

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_stream": None, "_translator": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _translator=Translator(state["_spec"]))

    @property
    def replaced_readings(self) -> int:
        return self._replaced

    def reset(self, rows: ArrayLike | None = None) -> None:
        self._underway.difference_update(chosen_rows(rows, self._count))

    def close(self) -> None:
        self.reset()
        self._stream = None

    def _decide(self, request: Request) -> Any:
        step = pb.ActRequest(
            packed=pack((_plain(request.observation), _plain(request.mask))),
            states=[pb.State(snapshot=self._state_of(env)) for env in request.envs],
            simulations=self._simulations,
            seconds=request.seconds,
            explain=request.explains,
            reset=not self._underway,
        )
        if 0 < len(self._underway) < self._count:
            step.reset_rows.extend(set(range(self._count)) - self._underway)
        response = self._ask(pb.PlayRequest(step=step))
        if response.HasField("error"):
            error = response.error
            if error.code != grpc.StatusCode.INVALID_ARGUMENT.name:
                raise MullZeroError(error.message)
            raise (UsageError if error.in_options else ValueError)(error.message)
        decision = response.decision
        self.version = decision.version
        self._replaced += decision.replaced_readings
        self._count = len(self._translator.rows(request.observation)) if request.batched else 1
        self._underway = set(range(self._count))
        answer = unpack(decision.packed)
        return Explanation(**answer) if request.explains else answer

    def _state_of(self, env: Any) -> bytes:
        served = self._about.game
        if openspiel.is_state(env) and (game := openspiel.full_name(env.get_game())) != served:
            raise ValueError(f"The state is of {game}, but the server has the rules of {served}.")
        return state_of(env)

    def _ask(self, request: pb.PlayRequest) -> pb.PlayResponse:
        """On a new stream if the old one has ended, unless that held a history."""
        if self._stream and self._stream.pid == os.getpid():
            try:
                return self._send(request)
            except grpc.RpcError as error:
                if error.code() not in _WORTH_A_NEW_STREAM:
                    raise self._explained(error) from None
        if self._underway and (self._spec.frame_stack > 1 or self._spec.has_history):
            raise MullZeroError(
                f"The history of this episode is lost: the agent at {self._address} has restarted "
                "or found it idle for too long, or it began in another process. Call reset(), and "
                "begin a new episode."
            )
        self._stream = _Stream(self._address, self._access)
        try:
            return self._send(request)
        except grpc.RpcError as error:
            raise self._explained(error) from None

    def _send(self, request: pb.PlayRequest) -> pb.PlayResponse:
        """A call that is interrupted drops the stream, or the next would get its answer."""
        stream, self._stream = self._stream, None
        assert stream
        stream.requests.put(request)
        response: pb.PlayResponse = next(stream.responses)
        self._stream = stream
        return response

    def _explained(self, error: grpc.RpcError) -> MullZeroError:
        if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
            return MullZeroError(
                f"No agent answers at {self._address} ({error.details()}). Check the address, and "
                "give tls_authority= if it is served with TLS."
            )
        if error.code() == grpc.StatusCode.UNAUTHENTICATED:
            return UsageError(
                f"{self._address} refuses the token. Give the server's own, as token_file= or in "
                "MULLZERO_TOKEN."
            )
        if error.code() == grpc.StatusCode.UNIMPLEMENTED:
            return UsageError(f"{self._address} is no agent. Run `mullzero serve agent`.")
        return MullZeroError(f"{self._address} turned us away. {error.details()}")


class _Stream:
    """A call of `Play` on a connection of its own. Both end when it is dropped."""

    def __init__(self, address: str, access: Access) -> None:
        self.pid, self.requests = os.getpid(), SimpleQueue[pb.PlayRequest | None]()
        channel = open_channel(grpc, address, access, _ANY_REPLICA)
        self.responses = AgentServiceStub(channel).Play(
            iter(self.requests.get, None), metadata=access.metadata
        )
        weakref.finalize(self, _hang_up, self.pid, self.requests, channel)


def _hang_up(pid: int, requests: SimpleQueue[Any], channel: grpc.Channel) -> None:
    if pid == os.getpid():  # A fork must leave its parent's connection alone.
        requests.put(None)
        channel.close()


def _plain(value: Any) -> Any:
    """As `pack` takes it. What holds no numbers is left for the server to miss."""
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, Mapping):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    if not (array := np.asarray(value)).dtype.hasobject:
        return array if array.ndim else array[()]
    return _plain(array.tolist()) if array.ndim else None
