"""A planner as a service uses it: set up from the run's config, with versioned weights."""

from functools import partial

import numpy as np
import torch

from mullzero.config import Config
from mullzero.config.services import InferenceConfig, ReanalyzerConfig
from mullzero.data.records import Searches, Values
from mullzero.data.versions import ABSENT, update_of
from mullzero.data.weights import Published, unpack_weights
from mullzero.models.placement import service_device
from mullzero.planner.planner import Plan, Planner
from mullzero.spec import EnvSpec
from mullzero.speedups.compiling import repays_compiling


class ServicePlanner(Planner):
    """A planner that knows which version of the weights it holds."""

    def __init__(self, config: Config, spec: EnvSpec, service: InferenceConfig) -> None:
        self.device = service_device(config, spec, service)
        super().__init__(
            spec,
            config.model,
            config.search,
            discount=config.targets.discount,
            device=self.device,
            precision=service.precision,
            batch_limit=service.batch_limit,
            imagines=isinstance(service, ReanalyzerConfig) and config.targets.returns == "q_lambda",
        )
        if isinstance(service, ReanalyzerConfig) and repays_compiling(config, spec, self.device):
            self._model.compile()
        self.version = ABSENT
        no_search = config.search.model_copy(update={"simulations": 0})
        self._searches = {False: self._search, True: partial(self._search, config=no_search)}

    def use(self, weights: Published) -> None:
        self._search = self._searches[weights.policy_alone]
        if weights.version != self.version:
            self.load(unpack_weights(weights.data))
            self.version = weights.version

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
        value = plan.root_value if self._spec.is_game else plan.network_value
        return searches, Values(value=value, version=version)

    def metrics(self) -> dict[str, float]:
        return {"weights_updates": update_of(self.version), **gpu_metrics(self.device)}


def gpu_metrics(device: torch.device) -> dict[str, float]:
    return {"gpu_memory_bytes": torch.cuda.memory_reserved(device)} if device.type == "cuda" else {}
