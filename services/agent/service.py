"""The life of a served agent: load, warm up, listen, and follow the weights."""

import asyncio
import gc
import logging
import math
import sys
import time
from collections.abc import AsyncIterator, Callable

import numpy as np
import torch

from mullzero.agent.episodes import Position
from mullzero.agent.searcher import Searcher
from mullzero.base.waiting import first_of
from mullzero.config.services import TlsConfig
from mullzero.data.versions import update_of
from mullzero.data.weights import first_not_finite
from mullzero.envs.families.loading import built_from
from mullzero.envs.spaces.frames import entries
from mullzero.errors import UsageError
from mullzero.models.placement import useful_threads
from mullzero.rpc.access import TOKEN_VARIABLE, Access, client_access, ensure_token, read_token
from mullzero.rpc.channels import MAX_MESSAGE_BYTES
from mullzero.rpc.guard import Guard
from mullzero.rpc.server import Api, serve_grpc, serve_metrics
from mullzero.rpc.worker import ServeOptions
from mullzero.runs.stored_agent import StoredAgent
from mullzero.telemetry import Meter
from mullzero.v1.agent_pb2_grpc import add_AgentServiceServicer_to_server

from .batcher import Batcher, Job
from .messages import Reader
from .options import AgentOptions
from .rules import IsolatedSimulator
from .servicer import AgentServicer
from .weights import folder_of, from_disk, from_run

log = logging.getLogger(__name__)

_SWITCH_SECONDS = 0.0005
_LEAST_REQUEST_BYTES, _BYTES_A_NUMBER = 1 << 20, 512


async def run_agent(options: ServeOptions, own: AgentOptions, stop: asyncio.Event) -> None:
    """As the whole of a process."""

    def announce(address: str) -> None:
        gc.freeze()  # A full collection of torch's objects would hold up every client.
        log.info("Serving on %s, with metrics on %s.", address, metrics_address)

    sys.setswitchinterval(_SWITCH_SECONDS)  # so that a long search soon lets the others run
    meter = Meter("agent")
    metrics_address = serve_metrics(options.metrics_listen, meter)
    await first_of(serve_agent(options, own, meter, announce), stop.wait())


async def serve_agent(
    options: ServeOptions, own: AgentOptions, meter: Meter, announce: Callable[[str], None]
) -> None:
    """Until cancelled. It listens only once it can answer at its full speed."""
    if options.join:
        access = client_access(options.token_file, options.tls_authority)
        versions = from_run(options.join, access, own.weights)
    else:
        versions = from_disk(str(own.source), own.weights)
    guard, stored = Guard(Access(_token(options, own)), meter), await anext(versions)
    tls, reader = _tls(options, own, stored), Reader(stored, own)

    def build(is_quick: bool, stored: StoredAgent) -> Searcher:
        """On the thread that is to use it."""
        threads = useful_threads(stored.config, stored.spec, stored.config.evaluator)
        torch.set_num_threads(min(threads, torch.get_num_threads()))
        rules = None
        if snapshots := reader.snapshots:
            rules = IsolatedSimulator(stored, snapshots, own.max_seconds, is_impatient=is_quick)
        return Searcher(stored, options.device or "cpu", rules)

    batcher = Batcher(stored, own.simulations, build, meter)
    servicer = AgentServicer(batcher, reader, own, meter)
    add = add_AgentServiceServicer_to_server
    api = Api("mullzero.v1.AgentService", servicer, add, _grpc_options(stored))
    try:
        for count in (None, batcher.usual + 1):  # the usual search, and a long one
            await batcher.decide(Job([_example(stored, reader)], count, None, "", time.monotonic()))
        async with serve_grpc(options.listen, api, guard, tls) as address:
            announce(address)
            await first_of(guard.fatal_error(), _follow(versions, batcher))
    finally:
        await batcher.close()


async def _follow(versions: AsyncIterator[StoredAgent], batcher: Batcher) -> None:
    async for new in versions:
        if _outline(new) != _outline(batcher.stored) or not batcher.stored.spec.fits(new.spec):
            log.warning("The newest weights are of another agent. Restart this to serve them.")
        elif name := first_not_finite(new.weights):
            log.warning("The newest weights are left out, since %s is not finite.", name)
        else:
            batcher.use(new)
            log.info("Serving the weights of update %s.", f"{update_of(new.version):,}")


def _outline(stored: StoredAgent) -> object:
    """What open episodes and the rules depend on."""
    shapes = {name: array.shape for name, array in stored.weights.items()}
    env = stored.config.env
    return shapes, built_from(env), env.action_repeat, stored.config.search.model


def _token(options: ServeOptions, own: AgentOptions) -> str:
    if file := own.client_token_file or options.token_file:
        return ensure_token(file)
    if token := read_token(None):
        return token
    if (folder := folder_of(own.source)) and folder.token.exists():
        return ensure_token(folder.token)
    raise UsageError(
        "Nothing listens without a token. Give --token-file FILE, which is made if it is missing, "
        f"or set {TOKEN_VARIABLE}."
    )


def _tls(options: ServeOptions, own: AgentOptions, stored: StoredAgent) -> TlsConfig | None:
    """An export has left its run, and the paths of that run's files."""
    if bool(own.tls_certificate) != bool(own.tls_key):
        raise UsageError("Give --tls-certificate and --tls-key together.")
    if not own.tls_certificate:
        return stored.config.tls if options.join or folder_of(own.source) else None
    certificate = str(own.tls_certificate)
    return TlsConfig(certificate=certificate, key=str(own.tls_key), authority=certificate)


def _grpc_options(stored: StoredAgent) -> tuple[tuple[str, int], ...]:
    numbers = sum(math.prod(space["shape"]) for _, space in entries(stored.spec.observation_space))
    row = numbers + stored.spec.action_size + stored.spec.state_bytes
    most_bytes = min(MAX_MESSAGE_BYTES, _LEAST_REQUEST_BYTES + _BYTES_A_NUMBER * row)
    # gRPC's own protection would reset a flood's streams, where the guard says what is wrong.
    return ("grpc.max_receive_message_length", most_bytes), ("grpc.http.overload_protection", 0)


def _example(stored: StoredAgent, reader: Reader) -> Position:
    """To warm up with. That compiles the search, and shows that it works."""
    spec = stored.spec
    position = Position(np.zeros((spec.frame_stack, *spec.frame_shape), spec.frame_dtype), None)
    if reader.snapshots:
        position.frames, position.env, _ = reader.snapshots.example
        position.legal = reader.snapshots.legal
    elif reader.spiel and stored.config.search.uses_rules:
        position.env = state = reader.spiel.start()
        position.legal = np.array(state.legal_actions_mask(), bool)
    return position
