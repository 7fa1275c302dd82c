"""How far a search in bf16 strays from one in fp32, on a model that is trained here first."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from rig import row

from mullzero.envs import Environment
from mullzero.planner import Plan
from mullzero.planner.service_planner import ServicePlanner
from mullzero.runs.completing import training_config
from mullzero.runs.folder import RunFolder
from mullzero.runs.stored_agent import StoredAgent
from mullzero.services.launcher.launch import launch

ROOTS = 1536


def measure(device: torch.device) -> list[dict]:
    torch.set_num_threads(1)
    config = training_config("dmc-small", ["budget.env_steps=10000", f"reanalyzer.device={device}"])
    with tempfile.TemporaryDirectory() as scratch:
        launch(config, RunFolder(Path(scratch)), quiet=True)
        return compare(StoredAgent.find(Path(scratch)))


def compare(agent: StoredAgent) -> list[dict]:
    inputs = _visited_inputs(agent)
    exact, rounded = _plan(agent, inputs, "fp32", 0), _plan(agent, inputs, "bf16", 0)
    redrawn = _plan(agent, inputs, "fp32", 1)
    errors = 100 * np.abs(rounded.root_value - exact.root_value) / np.ptp(exact.root_value)
    return [
        row("bf16: root values' mean difference", errors.mean(), "% of their range at most", 1),
        row("bf16: root values' largest difference", errors.max(), "% of their range at most", 1),
        row("bf16: distance of policy targets", _distance(rounded, exact), "total variation"),
        row("fp32 with other noise: the same", _distance(redrawn, exact), "total variation"),
    ]


def _planner(agent: StoredAgent, precision: str) -> ServicePlanner:
    service = agent.config.reanalyzer.model_copy(update={"precision": precision})
    planner = ServicePlanner(agent.config, agent.spec, service)
    planner.load(agent.weights)
    return planner


def _plan(agent: StoredAgent, inputs: np.ndarray, precision: str, seed: int) -> Plan:
    return _planner(agent, precision).plan(inputs, None, np.random.default_rng(seed))


def _visited_inputs(agent: StoredAgent) -> np.ndarray:
    planner, rng, frames = _planner(agent, "fp32"), np.random.default_rng(0), []
    with Environment(agent.config.env, seed=0, training=True) as env:
        frames.append(env.reset().frame)
        while len(frames) < ROOTS:
            step = env.step(planner.plan(frames[-1][None], None, rng).action[0])
            frames.append((env.reset() if step.game_over else step.observation).frame)
    return np.array(frames)


def _distance(one: Plan, other: Plan) -> float:
    return float(np.abs(one.policy - other.policy).sum(axis=1).mean() / 2)
