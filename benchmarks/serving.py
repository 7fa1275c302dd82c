"""Requests a second and delays of `mullzero serve agent`, beside a plain gRPC server.

    python benchmarks/serving.py [AGENT or SOURCE] [--simulations N] [--seconds S] [--json]

A SOURCE gets random weights. The plain server calls a local agent's `act` for each request, on the
same stream of messages. Each client has a connection, and asks again as soon as it has its answer.
They share one process and send prepared bytes, so as to leave the cores to the server. Each
request begins an episode, at the next of 40,000 positions from random play.
"""

import argparse
import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from threading import Lock

import grpc
import numpy as np
import psutil
import torch
import uvloop

import mullzero
from mullzero.algorithm import build_algorithm
from mullzero.config import load_config
from mullzero.envs import describe
from mullzero.envs.families.loading import load
from mullzero.envs.games import openspiel
from mullzero.envs.states.codec import pack, unpack
from mullzero.rpc.access import Access
from mullzero.rpc.channels import connect
from mullzero.runs.stored_agent import StoredAgent
from mullzero.v1 import agent_pb2 as pb
from mullzero.v1.agent_pb2_grpc import AgentServiceServicer, add_AgentServiceServicer_to_server

TOKEN, CLIENTS, WARM_UP_SECONDS, POSITIONS = "benchmark", (1, 64), 1.0, 40_000


def with_random_weights(source, path):
    spec = describe(load_config(source).env)
    config = load_config(source, spec=spec)
    network = build_algorithm(config, spec).network(device=torch.device("cpu"), seed=0)
    torch.manual_seed(0)
    for parameter in network.parameters():  # The heads start at zero.
        parameter.data += 0.02 * torch.randn(parameter.shape)
    weights = {name: each.numpy() for name, each in network.inference_weights().items()}
    StoredAgent(config=config, spec=spec, weights=weights, version=0, reward_scale=1.0).save(path)
    return path


def steps_of(stored):
    """For ever. An OpenSpiel game goes by its moves, and anything else by its observations."""
    rng, config = np.random.default_rng(0), stored.config.env
    if config.id.startswith(openspiel.PREFIX):
        game = openspiel.load_game(config)
        while True:
            state = game.new_initial_state()
            while not state.is_terminal():
                if not state.is_chance_node():
                    yield pb.ActRequest(states=[pb.State(moves=state.history())], reset=True)
                state.apply_action(int(rng.choice(state.legal_actions())))
    env = load(config, render=False)
    env.action_space.seed(0)
    while True:
        (observation, _), is_over = env.reset(seed=int(rng.integers(2**31))), False
        while not is_over:
            yield pb.ActRequest(packed=pack((observation, None)), reset=True)
            observation, _, *ends, _ = env.step(env.action_space.sample())
            is_over = any(ends)


class PlainServicer(AgentServiceServicer):
    def __init__(self, path, simulations):
        self.agent, self.lock = mullzero.load_agent(path, simulations=simulations), Lock()
        config = StoredAgent.find(path).config.env
        self.game = config.id.startswith(openspiel.PREFIX) and openspiel.load_game(config)

    def Play(self, requests, context):
        for request in requests:
            if self.game:
                sight = openspiel.replayed(self.game, np.uint32(request.step.states[0].moves))
            else:
                sight, _ = unpack(request.step.packed)
            with self.lock:
                self.agent.reset()
                action = self.agent.act(sight)
            yield pb.PlayResponse(decision=pb.ActResponse(packed=pack(action)))


def serve_plainly(path, simulations):
    server = grpc.server(ThreadPoolExecutor(2 * max(CLIENTS)))
    add_AgentServiceServicer_to_server(PlainServicer(path, simulations), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"Serving on 127.0.0.1:{port},", file=sys.stderr, flush=True)
    server.wait_for_termination()


@contextmanager
def started(*words):
    variables = os.environ | {"MULLZERO_TOKEN": TOKEN, "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *map(str, words)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=variables) as server:
        try:
            for line in server.stderr:
                if found := re.search(r"Serving on (\S+),", line):
                    break
                print(line, end="", file=sys.stderr)
            yield found[1], psutil.Process(server.pid)
        finally:
            server.kill()


async def load_of(address, server, clients, requests, seconds):
    delays = []

    async def client(peer):
        call = peer.channel.stream_stream("/mullzero.v1.AgentService/Play")(metadata=peer.metadata)
        while True:
            requests.rotate(7)  # so that no position follows its parent
            start = time.perf_counter()
            await call.write(requests[0])
            assert pb.PlayResponse.FromString(await call.read()).HasField("decision")
            delays.append(time.perf_counter() - start)

    async with AsyncExitStack() as stack:
        connections = (connect(address, Access(TOKEN)) for _ in range(clients))
        peers = [await stack.enter_async_context(each) for each in connections]
        tasks = [asyncio.create_task(client(peer)) for peer in peers]
        while len(delays) < clients and not any(task.done() for task in tasks):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        await asyncio.sleep(WARM_UP_SECONDS)
        delays.clear()
        start, used, own = time.perf_counter(), sum(server.cpu_times()[:2]), time.process_time()
        await asyncio.sleep(seconds)
        count, elapsed = len(delays), time.perf_counter() - start
        used, own = sum(server.cpu_times()[:2]) - used, time.process_time() - own
        for task in tasks:
            if not task.cancel():
                task.result()
    median, slowest = 1e3 * np.percentile(delays, [50, 99])
    return {
        "requests_per_second": count / elapsed,
        "median_ms": median,
        "p99_ms": slowest,
        "server_cpu_ms": 1e3 * used / count,
        "client_cpu_ms": 1e3 * own / count,
    }


def measure(path, simulations, seconds):
    stored, rows = StoredAgent.find(path), []
    frame = np.zeros(stored.spec.frame_shape, stored.spec.frame_dtype)
    count = min(POSITIONS, 2**27 // frame.nbytes)
    steps = zip(range(count | 1), steps_of(stored), strict=False)
    prepared = [pb.PlayRequest(step=step).SerializeToString() for _, step in steps]
    depth = [] if simulations is None else ["--simulations", simulations]
    for name, words in (
        ("mullzero", ["-m", "mullzero", "serve", "agent", path, *depth]),
        ("plain", [__file__, path, "--plain", *depth]),
    ):
        with started(*words) as (address, server):
            requests = deque(prepared)
            for clients in CLIENTS:
                figures = uvloop.run(load_of(address, server, clients, requests, seconds))
                rows.append({"server": name, "clients": clients, **figures})
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("agent", nargs="?", default="openspiel/connect_four")
    parser.add_argument("--simulations", type=int)
    parser.add_argument("--seconds", type=float, default=5.0, help="for each row")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--plain", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.plain:
        serve_plainly(arguments.agent, arguments.simulations)
    with tempfile.TemporaryDirectory() as folder:
        if not (path := Path(arguments.agent)).exists():
            path = with_random_weights(arguments.agent, Path(folder, "agent.safetensors"))
        rows = measure(path, arguments.simulations, arguments.seconds)
    if arguments.json:
        print(json.dumps(rows))
        return
    print("| Server | Clients | Requests/s | Median ms | 99% ms | CPU ms: server | clients |")
    for name, clients, rate, *times in map(dict.values, rows):
        print(f"| {name} | {clients} | {rate:,.0f} |", *(f"{each:.3g} |" for each in times))
    alone, many, _, plain = (row["requests_per_second"] for row in rows)
    print(f"{many / alone:.1f} times one client's rate, {many / plain:.1f} times the plain one's.")


if __name__ == "__main__":
    main()
