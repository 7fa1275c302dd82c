"""With asynchronous gradients, a reanalyzer also does the learner's backward pass."""

from mullzero.base.devices import resolve_device
from mullzero.base.seeds import generator
from mullzero.config import Config
from mullzero.data.frame_cache import Frames
from mullzero.data.records import Batch, Priorities
from mullzero.data.weights import pack_weights, unpack_weights
from mullzero.rpc.codec import encode
from mullzero.spec import EnvSpec
from mullzero.training import Trainer
from mullzero.v1.learner_pb2 import Gradient


class Differentiator:
    """Keeps no state: the learner sends its model anew for each batch."""

    def __init__(self, config: Config, spec: EnvSpec, number: int) -> None:
        device = resolve_device(config.reanalyzer.device)
        rng = generator(config.seed, "gradients", number)
        self._trainer = Trainer.of_run(config, spec, device, rng)

    def differentiate(
        self, batch: Batch, observations: Frames, model: bytes, into: Gradient
    ) -> dict[str, float]:
        """Fill in the gradient of a batch at the learner's `model`. Returns metrics."""
        trainer = self._trainer
        trainer.load_model(unpack_weights(model))
        assessment = trainer.backward(observations, batch.targets, batch.weight)
        into.updates, into.gradients = trainer.updates, pack_weights(trainer.gradients())
        encode(Priorities(step_id=batch.step_id, priority=assessment.priorities), into.priorities)
        return assessment.for_meter()
