"""A served agent on a real socket, in a thread of the test's own process."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, fields

import grpc
import uvloop
from google.protobuf.json_format import ParseDict
from harness import PATIENCE

import mullzero
from mullzero.base.waiting import first_of
from mullzero.cli.arguments import parse
from mullzero.rpc.access import client_access
from mullzero.rpc.channels import open_channel
from mullzero.rpc.worker import ServeOptions
from mullzero.services.agent.options import AgentOptions
from mullzero.services.agent.service import serve_agent
from mullzero.telemetry import Meter
from mullzero.v1 import agent_pb2 as pb
from mullzero.v1.agent_pb2_grpc import AgentServiceStub

TOKEN = "token"


def options_of(*words):
    arguments = parse(["serve", "agent", f"--token-file={TOKEN}", *map(str, words)])
    kinds = ServeOptions, AgentOptions
    return [kind(**{f.name: getattr(arguments, f.name) for f in fields(kind)}) for kind in kinds]


@dataclass
class Served:
    address: str
    meter: Meter

    def client(self, **options):
        return mullzero.load_agent(f"grpc://{self.address}", **{"token_file": TOKEN} | options)

    def metric(self, name):
        return self.meter.snapshot()[name]

    @contextmanager
    def stub(self):
        """With the metadata for its calls."""
        access = client_access(options_of()[0].token_file, None)
        with open_channel(grpc, self.address, access) as channel:
            yield AgentServiceStub(channel), {"metadata": access.metadata}

    def act(self, **json):
        with self.stub() as (stub, token):
            return stub.Act(ParseDict(json, pb.ActRequest()), **token)


@contextmanager
def served(*words):
    """Its token is in the working folder."""
    meter, address, stop = Meter("agent"), Future(), Future()

    async def serve():
        serving = serve_agent(*options_of(*words), meter, address.set_result)
        await first_of(serving, asyncio.wrap_future(stop))

    def fail(ended):
        if not address.done():
            address.set_exception(ended.exception())

    with ThreadPoolExecutor(1) as thread:
        ended = thread.submit(uvloop.run, serve())
        ended.add_done_callback(fail)
        try:
            yield Served(address.result(PATIENCE), meter)
        finally:
            if not stop.done():
                stop.set_result(None)
    ended.result()


def at_once(work, items):
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(work, items))
