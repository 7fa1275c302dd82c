"""The networks as ONNX graphs: one reads an observation, and any other imagines a step."""

import logging
import os
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mullzero.algorithm import build_algorithm
from mullzero.base.importing import needs_extra
from mullzero.errors import MullZeroError
from mullzero.models import Network
from mullzero.models.arrays import import_arrays
from mullzero.models.distributions.gaussian import SquashedGaussian
from mullzero.models.distributions.scalars import Logarithmic
from mullzero.models.encoders.named import Stacks, to_stacks
from mullzero.runs.stored_agent import StoredAgent
from mullzero.spec import LONE_NAME

with needs_extra("onnx", "Exporting to ONNX"):
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports on the model to Microsoft
    import onnxruntime
    from onnxscript import opset20

FORMAT = 2

_TRACED_BATCH, _CHECKED_BATCH = 2, 5
_TOLERANCE = 1e-3
_OUTPUTS = {"state", "value", "logits", "mean", "std"}
"""Of the root, whose inputs cannot have these names too."""

Tensors = dict[str, Tensor]


@torch.no_grad()
def export_onnx(stored: StoredAgent) -> list[bytes]:
    """The root, the step if there are dynamics, and the outcome if they have chance.

    ONNX Runtime has run each, as torch does.
    """
    network = build_algorithm(stored.config, stored.spec).network(
        device=torch.device("cpu"), seed=0
    )
    import_arrays(network.inference_weights(), stored.weights, "weights")
    metadata = {"mullzero_format": str(FORMAT), "spec": stored.spec.model_dump_json()}
    metadata["reward_offset"] = str(stored.reward_offset)
    kinds = (_Root, _Step, _Outcome)[: 1 + network.has_dynamics + bool(network.chance)]
    return [_export(kind(network, stored.reward_scale), metadata) for kind in kinds]


class _Graph(nn.Module):
    """Gives named outputs, with values and rewards on the environment's own scale."""

    def __init__(self, network: Network, reward_scale: float) -> None:
        super().__init__()
        self.network, self.reward_scale = network, reward_scale
        self.eval().requires_grad_(False)

    def example(self, batch: int, rng: np.random.Generator) -> Tensors:
        """Random inputs, by name."""
        raise NotImplementedError

    def observations(self, batch: int, rng: np.random.Generator) -> Stacks:
        spec = self.network.spec
        frames = np.zeros((batch, *spec.input_shape), spec.frame_dtype)
        for array in (frames[part.name] for part in spec.arrays) if spec.is_record else [frames]:
            is_float = array.dtype.kind == "f"
            most = 256 if array.dtype == np.uint8 else spec.action_size
            array[...] = (
                rng.normal(size=array.shape) if is_float else rng.integers(most, size=array.shape)
            )
        return to_stacks(frames, torch.device("cpu"))

    def predict(self, state: Tensor) -> Tensors:
        heads, policy = self.network.predict(state)
        value = self.network.value_scalar.decode(heads).amin(0) / self.reward_scale
        if not self.network.spec.continuous:
            return {"value": value, "logits": policy}
        gaussian, spec = SquashedGaussian.from_outputs(policy), self.network.spec
        outputs, dimensions = {"value": value}, spec.action_size - sum(spec.choices)
        if dimensions:
            outputs |= {"mean": gaussian.mean[:, :dimensions], "std": gaussian.std[:, :dimensions]}
        return outputs | ({"logits": gaussian.mean[:, dimensions:]} if spec.choices else {})


class _Root(_Graph):
    def example(self, batch: int, rng: np.random.Generator) -> Tensors:
        stacks = self.observations(batch, rng)
        if isinstance(stacks, Tensor):
            return {LONE_NAME: stacks}
        return {f"{LONE_NAME}.{n}" if n in _OUTPUTS else n: x for n, x in stacks.items()}

    def forward(self, *arrays: Tensor) -> Tensors:
        spec = self.network.spec
        named = dict(zip((part.name for part in spec.parts), arrays, strict=False))
        state = self.network.encode(named if spec.is_record else arrays[0])
        return {"state": state, **self.predict(state)}


class _Step(_Graph):
    def example(self, batch: int, rng: np.random.Generator) -> Tensors:
        network, size = self.network, self.network.spec.action_size
        state = network.encode(self.observations(batch, rng)).contiguous()
        unit = rng.uniform(-1, 1, (batch, size)).astype(np.float32)
        action = torch.from_numpy(unit if network.spec.continuous else unit.argmax(1))
        if network.reward.lstm is None:
            return {"state": state, "action": action}
        memory = rng.uniform(-1, 1, (batch, 2, network.config.lstm_size)).astype(np.float32)
        return {"state": state, "action": action, "memory": torch.from_numpy(memory)}

    def forward(self, state: Tensor, action: Tensor, memory: Tensor | None = None) -> Tensors:
        network = self.network
        state = network.advance(state, network.encode_action(action))
        if not network.chance:
            return self.reach(state, memory)
        outcomes = network.predict_outcomes(state)
        likeliest = network.resolve(state, network.encode_outcome(outcomes.argmax(1)))
        expected = self.reach(state)
        before = {"afterstate": state, "action_value": expected["reward"] + expected["value"]}
        return self.reach(likeliest) | before | {"outcomes": outcomes}

    def reach(self, state: Tensor, memory: Tensor | None = None) -> Tensors:
        network, head = self.network, self.network.reward
        outputs = {"next_state": state, **self.predict(state)}
        features = head.opening(network.latent(state))
        if head.lstm is not None and memory is not None:
            features, cell = head.lstm(features, (memory[:, 0], memory[:, 1]))
            outputs["next_memory"] = torch.stack([features, cell], dim=1)
        reward = network.reward_scalar.decode(head.ending(features)) / self.reward_scale
        if network.config.tells_ends_apart(network.spec):
            outputs["turn"], legal = network.predict_rules(state)
            outputs |= {} if legal is None else {"legal": legal}
        return outputs | {"reward": reward}


class _Outcome(_Step):
    def example(self, batch: int, rng: np.random.Generator) -> Tensors:
        outcome = torch.from_numpy(rng.integers(self.network.config.outcomes, size=batch))
        return {"afterstate": super().example(batch, rng)["state"], "outcome": outcome}

    def forward(self, afterstate: Tensor, outcome: Tensor) -> Tensors:  # type: ignore[override]
        return self.reach(self.network.resolve(afterstate, self.network.encode_outcome(outcome)))


def _export(graph: _Graph, metadata: dict[str, str]) -> bytes:
    rng = np.random.default_rng(0)
    inputs, batch = graph.example(_TRACED_BATCH, rng), torch.export.Dim("batch")
    shapes = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    for tensor in inputs.values():
        shapes[tensor] = {0: batch}
    names = [*inputs, *graph(*inputs.values())]
    stand_ins = [f"mullzero:{index}" for index in range(len(names))]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists the packages it can spare
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                graph,
                tuple(inputs.values()),
                input_names=stand_ins[: len(inputs)],
                output_names=stand_ins[len(inputs) :],
                dynamic_shapes=shapes,  # type: ignore[arg-type]  # documented, but not annotated
                opset_version=opset20.version,
                custom_translation_table={torch.ops.prims.signbit.default: _signbit},
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise MullZeroError(f"torch cannot export this network to ONNX: {error}") from None
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which hold the exporter's paths
    _rename(program.model.graph, dict(zip(stand_ins, names, strict=True)))
    program.model.metadata_props.update(metadata)
    model: bytes = program.model_proto.SerializeToString()
    _check(model, graph, graph.example(_CHECKED_BATCH, rng))
    return model


def _rename(graph: Any, names: dict[str, str]) -> None:
    """torch names inner values after their operations, and a camera may be called `view` too."""
    aside = {name: f"mullzero:inner:{name}" for name in names.values()}
    for name in aside.keys() & graph.initializers.keys():
        value = graph.initializers.pop(name)
        value.name = aside[name]
        graph.register_initializer(value)
    for value in [*graph.inputs, *(value for node in graph.all_nodes() for value in node.outputs)]:
        value.name = names.get(value.name) or aside.get(value.name, value.name)


def _signbit(x: Any) -> Any:
    """A symlog head needs it, and torch has no translation of its own."""
    zero: Any = opset20.Constant(value_float=0.0)
    return opset20.Less(x, opset20.CastLike(zero, x))


def _check(model: bytes, graph: _Graph, inputs: Tensors) -> None:
    expected = graph(*inputs.values())
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    outputs = session.run(list(expected), {name: each.numpy() for name, each in inputs.items()})
    # The mean of a barely trained head is what remains when its vast atoms cancel.
    scalars = {"value": graph.network.value_scalar, "reward": graph.network.reward_scalar}
    rounding = {
        name: np.finfo(np.float32).eps * scalar.limit / graph.reward_scale
        for name, scalar in scalars.items()
        if isinstance(scalar, Logarithmic)
    }
    for (name, tensor), found in zip(expected.items(), outputs, strict=True):
        wanted = tensor.numpy()
        slack = _TOLERANCE * max(1.0, np.abs(wanted).max()) + rounding.get(name, 0)
        if found.shape != wanted.shape or not np.allclose(found, wanted, rtol=0, atol=slack):
            raise MullZeroError(
                f"ONNX Runtime and torch disagree on the network's {name}, so nothing was written. "
                "Look for a layer that draws random numbers or depends on the batch's size."
            )
