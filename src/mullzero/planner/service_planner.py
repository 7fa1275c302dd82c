"""A planner as a service uses it: set up from the run's config, with versioned weights."""

import numpy as np
import torch

from mullzero import speedups
from mullzero.config import Config
from mullzero.config.services import EvaluatorConfig, InferenceConfig, ReanalyzerConfig
from mullzero.data.records import Searches, Values
from mullzero.data.versions import ABSENT, update_of
from mullzero.data.weights import Published, unpack_weights
from mullzero.envs.simulators import open_simulator
from mullzero.models.placement import service_device
from mullzero.planner.planner import Plan, Planner
from mullzero.spec import EnvSpec


class ServicePlanner(Planner):
    """A planner that knows which version of the weights it holds. Close it after use."""

    def __init__(self, config: Config, spec: EnvSpec, service: InferenceConfig) -> None:
        self.device = device = service_device(config, spec, service)
        reanalyzes = isinstance(service, ReanalyzerConfig)
        compiles = reanalyzes and speedups.repays_compiling(config, spec, device)
        self._assemble(
            config, spec, device, service.precision, service.batch_limit, compiles=compiles
        )
        self._imagines = reanalyzes and self.algorithm.look_ahead.values_are_imagined
        self.version, self._reward_scale = ABSENT, 1.0
        if config.search.uses_rules:
            training = not isinstance(service, EvaluatorConfig)
            self.use_rules(open_simulator(config.env, spec, training=training))

    def use(self, weights: Published) -> None:
        if weights.reward_scale:
            self.scale_rewards(weights.reward_scale)
        self._search = (
            self.algorithm.policy_alone if weights.policy_alone else self.algorithm.search
        )
        if weights.version != self.version:
            self.load(unpack_weights(weights.data))
            self.version = weights.version

    def scale_rewards(self, scale: float) -> None:
        """Give the simulator's rewards the units of the network's values."""
        if self.simulator and scale != self._reward_scale:
            self._reward_scale = scale
            self.use_rules(self.simulator, scale)

    def close(self) -> None:
        if self.simulator:
            self.simulator.close()

    def records(self, plan: Plan) -> tuple[Searches, Values]:
        """A plan as replay stores it."""
        version = np.full(len(plan.action), self.version)
        searches = Searches(
            policy=plan.policy,
            candidates=plan.candidates,
            chosen=plan.action,
            root_value=plan.root_value,
            version=version,
        )
        are_searched = self.algorithm.look_ahead.values_are_searched
        value = plan.root_value if are_searched else plan.network_value
        return searches, Values(value=value, version=version)

    def metrics(self) -> dict[str, float]:
        own = {"weights_updates": update_of(self.version)}
        return own | gpu_metrics(self.device) | self.algorithm.metrics()


def gpu_metrics(device: torch.device) -> dict[str, float]:
    return {"gpu_memory_bytes": torch.cuda.memory_reserved(device)} if device.type == "cuda" else {}
