"""Between an environment's own observations and actions, and the agent's."""

from typing import Any

import numpy as np

from mullzero.data.records import Array
from mullzero.envs.factored import action_codec
from mullzero.envs.frames import frame_encoder, unbatch
from mullzero.spec import EnvSpec


class Translator:
    """Needs only the spec, not the environment. What does not fit it raises ValueError."""

    def __init__(self, spec: EnvSpec) -> None:
        self._space = spec.observation_space
        self._encode = frame_encoder(spec.observation_space, spec.frame_shape)
        self._actions = action_codec(spec)

    def frame(self, observation: Any) -> Array:
        """A fresh array of the spec's frame shape and dtype."""
        return self._encode(observation)

    def frames(self, batch: Any) -> Array:
        """[B, *frame_shape], from a list of observations or a vector environment's batch."""
        return np.stack([self._encode(row) for row in unbatch(self._space, batch)])

    def is_batch(self, raw: Any) -> bool:
        """Whether `raw` is for `frames`. What fits neither is left for `frame` to explain."""
        try:
            self._encode(unbatch(self._space, raw)[0])
        except (ValueError, TypeError, IndexError):
            return False
        return True

    def legal(self, mask: Any) -> Array | None:
        """bool [A] from the environment's mask. None if there is no mask to apply."""
        return None if mask is None else self._actions.legal(mask)

    def action(self, agent_action: Any) -> Any:
        """The environment's own action for an int in 0 to A-1, or for [D] floats in [-1, 1]."""
        return self._actions.to_env(agent_action)

    def agent_action(self, env_action: Any) -> int | Array:
        """The inverse of `action`."""
        return self._actions.to_agent(env_action)
