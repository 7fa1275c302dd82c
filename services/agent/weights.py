"""Where the served weights come from: a file, a run's folder or its parameter server."""

import asyncio
import logging
from collections.abc import AsyncIterator
from pathlib import Path

import grpc

from mullzero.config import Config
from mullzero.config.store import is_url
from mullzero.config.trust import check_code
from mullzero.data.weights import unpack_weights
from mullzero.errors import UsageError
from mullzero.rpc.access import Access
from mullzero.rpc.channels import connect
from mullzero.rpc.weights import watch
from mullzero.runs.folder import RunFolder
from mullzero.runs.stored_agent import PLAYING, StoredAgent
from mullzero.spec import EnvSpec
from mullzero.v1 import param_server_pb2 as pb
from mullzero.v1.param_server_pb2_grpc import ParamServerServiceStub

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.5


def folder_of(source: str | None) -> RunFolder | None:
    is_folder = source and not is_url(source) and Path(source).expanduser().is_dir()
    return RunFolder(Path(str(source)).expanduser()) if is_folder else None


async def from_disk(source: str, slot: str) -> AsyncIterator[StoredAgent]:
    """An export or a store is read once, and a folder whenever its weights have been replaced."""
    if not (folder := folder_of(source)):
        yield _find(source, slot)
        await asyncio.Future()
    assert folder
    folder.require_run()
    seen, trouble, has_served = None, "", False
    while True:
        mark = None
        try:
            found = folder.stored_weights(slot).stat()
            if (mark := (found.st_ino, found.st_mtime_ns)) != seen:
                stored = await asyncio.to_thread(_find, source, slot)
                seen, trouble, has_served = mark, "", True
                yield stored
        except (UsageError, OSError) as error:
            if mark and not has_served:
                raise
            if trouble != (trouble := str(error)):
                log.info("Waiting for weights. %s", trouble)
        await asyncio.sleep(LOOK_SECONDS)


async def from_run(address: str, access: Access, slot: str) -> AsyncIterator[StoredAgent]:
    """It outlasts the parameter server, and calls it again after every break."""
    trouble, has_served = "", False
    log.info("Waiting for the %s weights of the run at %s.", slot, address)
    while True:
        try:
            async with connect(address, access) as peer:
                async for new in watch(peer, pb.Slot.Value(f"SLOT_{slot.upper()}")):
                    stub = peer.stub(ParamServerServiceStub)
                    run = await stub.DescribeRun(pb.DescribeRunRequest())
                    trouble, has_served = "", True
                    yield StoredAgent(
                        config=Config.model_validate_json(run.config),
                        spec=EnvSpec.model_validate_json(run.spec),
                        weights=await asyncio.to_thread(unpack_weights, new.data),
                        version=new.version,
                        reward_scale=new.reward_scale,
                        reward_offset=run.reward_offset,
                        policy_alone=new.policy_alone,
                    )
        except grpc.aio.AioRpcError as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE and not has_served:
                raise UsageError(f"{address} turned us away. {error.details()}") from None
            if trouble != (trouble := error.code().name):
                log.info("Waiting for the parameter server at %s (%s).", address, error.details())
        await asyncio.sleep(LOOK_SECONDS)


def _find(source: str, slot: str) -> StoredAgent:
    stored = StoredAgent.find(source, slot, to_build=PLAYING)
    if stored.config.search.uses_rules or stored.spec.rules == "openspiel":
        check_code(stored.config.model_dump(), ["env"])
    return stored
