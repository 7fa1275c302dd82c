"""Starting a network from the weights of another, which may have had another task."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from torch import nn

from mullzero.config.model import RECONSTRUCTION_KEYS, ModelConfig
from mullzero.data.records import Array
from mullzero.models.arrays import export_arrays
from mullzero.models.encoders.inputs import Inputs
from mullzero.models.layers import Output
from mullzero.models.network import Network
from mullzero.spec import EnvSpec

_MEANINGS = {
    "values.": ("scalar_head", "value_limit"),
    "reward.": ("scalar_head", "reward_limit", "value_prefix", "prefix_horizon"),
    "rules.": (),
}
"""By head: the keys that change what its outputs mean, and not their shape."""
_UNSTORED = {
    "factory",
    "projector_layers",
    "projector_size",
    "projection_size",
    "predictor_size",
    *RECONSTRUCTION_KEYS,
}


@dataclass(frozen=True)
class Transfer:
    weights: dict[str, Array]
    """For `Trainer.load_weights`: theirs where they fit, and else the network's own."""
    taken: list[str]
    fresh: list[str]
    """Each layer that did not fit, with the reason."""
    unused: list[str]
    other_keys: list[str]
    """Of their model, as overrides."""

    @property
    def is_useful(self) -> bool:
        """Norms fit by chance, and carry nothing alone."""
        layers = _layers(self.weights)
        return any(array.ndim > 1 for name in self.taken for array in layers[name].values())

    def notice(self) -> str | None:
        lines = [f"Starts afresh: {layer}" for layer in self.fresh]
        lines += [f"Has no place: {layer}" for layer in self.unused]
        if self.other_keys:
            lines.append(f"They were trained with {' '.join(self.other_keys)}.")
        total = len(self.taken) + len(self.fresh)
        heading = f"{len(self.taken)} of {total} layers come from start.weights."
        return "\n  ".join([heading, *lines]) if lines else None


def transfer(
    network: Network,
    weights: Mapping[str, Array],
    spec: EnvSpec,
    config: ModelConfig,
    *,
    same_task: bool,
) -> Transfer:
    """What `network` can take of the `weights` of one for `spec` and `config`. A layer is whole."""
    merged = export_arrays(network.inference_weights())
    theirs, modules = _layers(weights), dict(network.named_modules())
    # The search takes the lower of two values, so a blank head would erase the one that is known.
    first = {name: x for name, x in weights.items() if name.startswith("values.0.")}
    for head in range(config.value_heads, network.config.value_heads):
        theirs |= _layers({name.replace("0", str(head), 1): x for name, x in first.items()})
    taken, fresh = [], []
    for name, ours in _layers(merged).items():
        offered = theirs.pop(name, {})
        reason = _misfit(ours, offered) or _other_meaning(
            name, modules[name], network, spec, config
        )
        if reason:
            fresh.append(f"{name} ({reason})")
            continue
        taken.append(name)
        merged |= offered
        if isinstance(layer := modules[name], Inputs) and not same_task:
            tallies = (f"{name}.{tally}" for tally in layer.tallies)
            merged |= {key: np.zeros_like(offered[key]) for key in tallies}
    before, now = (each.model_dump(exclude=_UNSTORED) for each in (config, network.config))
    keys = [
        f"model.{key}={json.dumps(value)}" for key, value in before.items() if value != now[key]
    ]
    return Transfer(merged, taken, fresh, list(theirs), keys)


def _layers(weights: Mapping[str, Array]) -> dict[str, dict[str, Array]]:
    layers: dict[str, dict[str, Array]] = {}
    for name, array in weights.items():
        layers.setdefault(name.rpartition(".")[0], {})[name] = array
    return layers


def _misfit(ours: Mapping[str, Array], theirs: Mapping[str, Array]) -> str | None:
    if ours.keys() != theirs.keys():
        return "they have no such layer"
    shapes = ((list(theirs[name].shape), list(array.shape)) for name, array in ours.items())
    return next((f"{there} there, {here} here" for there, here in shapes if there != here), None)


def _other_meaning(
    name: str, layer: nn.Module, network: Network, spec: EnvSpec, config: ModelConfig
) -> str | None:
    if not isinstance(layer, Output):
        return None
    if name.startswith("policy."):
        ours = network.spec
        is_alike = (spec.continuous, spec.choices) == (ours.continuous, ours.choices)
        return None if is_alike else "another kind of action"
    keys = next(keys for head, keys in _MEANINGS.items() if name.startswith(head))
    other = (key for key in keys if getattr(config, key) != getattr(network.config, key))
    return next((f"another model.{key}" for key in other), None)
