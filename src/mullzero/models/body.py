"""The part of a network that depends on the kind of observation, and that a user may replace."""

import inspect
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field

from torch import nn

from mullzero.base.importing import search_working_folder
from mullzero.config.model import ModelConfig
from mullzero.config.secrets import reveal
from mullzero.errors import UsageError
from mullzero.spec import EnvSpec


@dataclass(frozen=True, kw_only=True)
class Body:
    """Makes latent states, of shape [B, L] or [B, C, H, W]. The heads are fitted to that shape."""

    encoder: nn.Module
    """Floats [B, *spec.input_shape] to a state. Vectors come standardised, pixels in [0, 1]."""
    dynamics: nn.Module
    """A state and an encoded action to the next state, of the same shape."""
    action_encoder: nn.Module = field(default_factory=nn.Identity)
    """Float actions [B, spec.action_size], one-hot where discrete, to what `dynamics` takes."""
    named: bool = False
    """Whether `encoder` takes a dict: floats [B, *shape] for each of `spec.input_shapes`."""


def import_body(factory: str, spec: EnvSpec, config: ModelConfig) -> Body:
    """Call the user's `module:callable`, which may lie in the working folder."""
    search_working_folder()
    try:
        make: Callable[..., object] = pkgutil.resolve_name(factory)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"model.factory={factory} cannot be imported: {error}.") from error
    kwargs = reveal(config.kwargs, "model.kwargs")
    config = config.model_copy(update={"kwargs": kwargs})
    if callable(make):
        try:
            inspect.signature(make).bind(spec, config, **kwargs)
        except TypeError as error:
            raise UsageError(
                f"model.factory={factory} must take (spec, config) and then model.kwargs: {error}."
            ) from None
    body = make(spec, config, **kwargs) if callable(make) else make
    if not isinstance(body, Body):
        raise UsageError(
            f"model.factory={factory} gave a {type(body).__name__}. "
            "It must be a function of (spec, config) that returns a mullzero.models.Body."
        )
    return body
