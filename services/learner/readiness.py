"""The gate before the first round: nobody plays until every replica holds the first weights."""

import logging
from collections import Counter

from mullzero.config import Config
from mullzero.rpc.channels import Peer
from mullzero.v1 import param_server_pb2 as pb
from mullzero.v1.param_server_pb2_grpc import ParamServerServiceStub

log = logging.getLogger(__name__)


def absentees(status: pb.WatchStatusResponse, config: Config) -> Counter[str]:
    """How many of each role the first step still waits for. A run that has begun waits for none."""
    if status.env_steps or status.phase > pb.PHASE_WARMUP:
        return Counter()
    wanted = Counter(actor=config.actor.replicas, reanalyzer=config.reanalyzer.first_replicas)
    return wanted - Counter(w.role for w in status.workers if w.standing.ready)


async def until_all_are_ready(server: Peer, config: Config) -> None:
    told = Counter[str]()
    async for status in server.stub(ParamServerServiceStub).WatchStatus(pb.WatchStatusRequest()):
        if not (missing := absentees(status, config)):
            return
        if missing != told:
            told = missing
            names = (f"{count} of {role}.replicas" for role, count in missing.items())
            log.info("The first round waits for %s.", " and ".join(names))
