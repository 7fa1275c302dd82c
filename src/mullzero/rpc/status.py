"""The state of a run, for whoever watches it."""

from collections.abc import AsyncGenerator

from mullzero.rpc.access import Access
from mullzero.rpc.channels import connect
from mullzero.v1 import param_server_pb2 as pb
from mullzero.v1.param_server_pb2_grpc import ParamServerServiceStub


async def watch_status(address: str, access: Access) -> AsyncGenerator[pb.WatchStatusResponse]:
    async with connect(address, access) as peer:
        stub = ParamServerServiceStub(peer.channel)
        async for status in stub.WatchStatus(pb.WatchStatusRequest(), metadata=peer.metadata):
            yield status


def phase_name(phase: pb.Phase.ValueType) -> str:
    return pb.Phase.Name(phase).removeprefix("PHASE_").lower()


def headline(status: pb.WatchStatusResponse) -> str:
    parts = [
        f"steps {status.env_steps:,}/{status.env_steps_budget:,}",
        f"updates {status.updates:,}/{status.updates_budget:,}",
    ]
    if status.HasField("train_return"):
        parts.append(f"return {status.train_return:.4g}")
    if status.HasField("eval_return"):
        parts.append(f"eval {status.eval_return:.4g} (best {status.best_return:.4g})")
    return "  ".join(parts)
