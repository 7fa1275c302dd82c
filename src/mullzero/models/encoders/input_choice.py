"""Chooses the layers through which the arrays of a frame reach a body."""

import math

from mullzero.config.model import ModelConfig
from mullzero.models.encoders.inputs import (
    Codes,
    ExactStandardizer,
    ImageStandardizer,
    Inputs,
    OneHot,
    Pixels,
    Standardizer,
)
from mullzero.models.encoders.named import NamedInputs
from mullzero.models.encoders.octaves import Octaves
from mullzero.models.encoders.pairs import PlaneGain
from mullzero.spec import ArraySpec, EnvSpec


def input_layer(spec: EnvSpec, config: ModelConfig, *, named: bool) -> Inputs:
    """For a body that is `named`, or else takes one tensor."""
    is_plain = bool(config.factory) and not named  # it knows nothing of a grid's planes
    is_joined = is_plain and spec.is_record
    ends_flat = spec.is_record or config.image_state == "vector"
    by_cell = config.flatten_images or is_joined or (ends_flat and not config.factory)
    stack = 1 if spec.has_history else spec.frame_stack

    def layer(array: ArraySpec) -> Inputs:
        if array.kind == "action":
            return OneHot(array.levels) if array.levels else Inputs()
        has_codes = array.planes > 1 and not is_plain
        shape = array.encoded_shape if has_codes else array.shape
        # Pairs are of lit cells, which must look the same wherever they are.
        is_paired = config.sees_pairs(array, spec)
        scaler = _scaler(array, config, stack * math.prod(shape), by_cell=by_cell and not is_paired)
        if is_paired and config.crowd_gain < 1:
            scaler = PlaneGain(stack * shape[0], config.crowd_gain)
        return Codes(array, scaler) if has_codes else scaler

    if named or spec.is_record:
        return NamedInputs(spec, {part.name: layer(part) for part in spec.parts}, joined=is_joined)
    whole = layer(spec.parts[0].model_copy(update={"shape": spec.frame_shape}))
    return Octaves(octaves, whole) if (octaves := config.octaves_of(spec)) else whole


def as_one_vector(spec: EnvSpec) -> EnvSpec:
    """For a factory, whose body may not be `named`: records have the shape that it then gets."""
    if not spec.is_record:
        return spec
    size = sum(part.size if part.is_picture else part.encoded_shape[0] for part in spec.arrays)
    return spec.model_copy(update={"frame_shape": (size,)})


def _scaler(array: ArraySpec, config: ModelConfig, size: int, *, by_cell: bool) -> Inputs:
    is_exact = config.standardizer == "exact"
    if array.dtype != "uint8":
        if not config.normalize_observations:
            return Inputs()
        return ExactStandardizer(size) if is_exact else Standardizer(size)
    if not (config.normalize_observations and by_cell):
        return Pixels()
    is_flags = array.kind == "grid" and (array.levels == 2 or not config.factory)
    return (ImageStandardizer if is_exact and not is_flags else Standardizer).of_pixels(size)
