"""A search model that runs in compiled code, where torch would spend its time on dispatch."""

import math
import sys
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mullzero.data.frame_cache import Frames
from mullzero.models.encoders.named import Stacks, to_stacks
from mullzero.models.inference import SearchModel
from mullzero.models.network import Network
from mullzero.search import Prediction, SearchConfig, search
from mullzero.search.model import ArrayRoot, CompiledModel, blank_answer
from mullzero.speedups.interpreter import LANES, run
from mullzero.speedups.tracing import Trace, UntraceableError

_NO_ACTIONS = np.empty((0, 0), np.float32)
_POLICY, _VALUE = 1, 4  # among the outputs
# The interpreter reads all the weights again for every LANES roots. That beats torch while they
# stay in a core's cache, and beyond that up to so many reads, where dispatch has paid off.
_MOST_CACHED_WEIGHTS = 250_000
_MOST_WEIGHTS_READ = 5_000_000


def interpret(network: Network, model: SearchModel) -> "InterpretedModel | None":
    """The faster form of a network's float32 model on a CPU, if there is one.

    A user's body may keep state or draw numbers where no trace sees it, so it stays with torch.
    """
    tensors = network.inference_weights()
    is_all_interpreted = network.encodes_each_step and len(network.spec.frame_shape) == 1
    once = ("inputs.",) if is_all_interpreted else ("inputs.", "encoder.")
    weights = sum(tensors[name].numel() for name in tensors if not name.startswith(once))
    most_roots = _MOST_WEIGHTS_READ // weights * LANES
    if network.config.factory or len(network.state_shape) > 1 or not most_roots:
        return None
    try:
        return InterpretedModel(
            model, network, sys.maxsize if weights <= _MOST_CACHED_WEIGHTS else most_roots
        )
    except UntraceableError:
        return None


class InterpretedModel:
    """Computes what `model` does, and does so faster for up to `most_roots` at once.

    Pictures and histories are left to torch to encode, being large. So is the standardising of
    float64 vectors, whose digits would not fit the interpreter's registers before it.
    """

    def __init__(self, model: SearchModel, network: Network, most_roots: int) -> None:
        self.most_roots, spec = most_roots, network.spec
        state = torch.zeros(1, *network.state_shape)
        self.encodes = len(spec.frame_shape) == 1
        self._before: Callable[[Stacks], Tensor] | None = None
        encode: Callable[[Tensor], Tensor] = model.latent
        if not self.encodes:
            self._before, encode = model.latent, lambda latent: latent
        elif spec.frame_dtype == "float64":
            self._before, encode = network.inputs.forward, model.network.encode_scaled  # type: ignore[assignment]
        example = torch.zeros(1, *spec.input_shape) if self.encodes else state
        rng = np.random.default_rng(0)
        self._outcomes = outcomes = network.config.outcomes if network.chance else 0
        self._root = Trace(lambda x: _outputs(model.start(encode(x), rng)), example)
        self._root_programs = [(x, x) for x in (self._root.without(_VALUE), self._root.program)]
        self._traces, self.compiled = [self._root], CompiledModel(run, ())
        choice = torch.tensor([0])
        action = torch.zeros(1, spec.action_size) if spec.continuous else choice
        if outcomes:
            act = Trace(lambda x, a: _outputs(model.afterstate(x, a)), state, action)
            step = Trace(lambda x, c: _outputs(model.outcome(x, c), outcomes), state, choice)
            self._traces += [act, step]
            first = act.without(_POLICY)
            self.compiled = CompiledModel(
                run, (first, step.program), (first, step.without(_POLICY))
            )
        elif network.has_dynamics:
            step = Trace(lambda x, a: _outputs(model((x,), a)), state, action)
            self._traces.append(step)
            self.compiled = CompiledModel(run, (step.program,) * 2, (step.without(_POLICY),) * 2)

    def refresh(self) -> None:
        """Follow the model's `load`."""
        for trace in self._traces:
            trace.refresh()

    def root(self, inputs: Frames, *, valued: bool = True) -> ArrayRoot:
        """Unless it is `valued`, its value is meaningless."""
        count, (width, policy_width, *_) = len(inputs), self._root.widths
        if self._before:
            inputs = self._before(to_stacks(inputs, torch.device("cpu"))).numpy()
        # A copy has the one layout that the interpreter is compiled for, and is never read-only.
        flat = np.array(inputs, np.float32, order="C")
        flat = flat.reshape(count, math.prod(flat.shape[1:]))
        states, answer = np.empty((count, width), np.float32), blank_answer(count, policy_width)
        rows = np.arange(count)
        ask = rows, rows, _NO_ACTIONS, np.zeros(count, np.float32)
        run(self._root_programs[valued], flat, ask, states, answer)
        return ArrayRoot((states,), *answer[1:3], self._outcomes)


def load_kernels() -> None:
    """Load or compile what every search on a CPU needs, so that processes forked later share it.

    It makes torch compute nothing that would start its threads.
    """
    echo = CompiledModel(run, (Trace(lambda x: [x] * 5, torch.zeros(1, 1)).program,) * 2)
    zero = np.zeros((1, 1), np.float32)
    search(echo, ArrayRoot((zero,), zero[0], zero), SearchConfig(simulations=1), discount=1)


def _outputs(prediction: Prediction, outcomes: int = 0) -> tuple[Tensor, ...]:
    latent, *others = prediction.state
    if others or latent.ndim != 2:
        raise UntraceableError("a state that is more than one vector")
    discount = torch.ones(1) if prediction.discount is None else prediction.discount
    chances = torch.zeros(outcomes) if prediction.outcomes is None else prediction.outcomes
    return latent, prediction.legal_policy(), chances, prediction.reward, prediction.value, discount
