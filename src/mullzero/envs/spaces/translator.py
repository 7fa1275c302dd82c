"""Between an environment's own observations and actions, and the agent's."""

from typing import Any

import numpy as np

from mullzero.data.frames import is_finite, no_action
from mullzero.data.records import Array
from mullzero.envs.contract import ContractError, RangeError
from mullzero.envs.sensors import Replacement, replace_readings
from mullzero.envs.spaces.factored import action_codec
from mullzero.envs.spaces.frames import frame_encoder, unbatch, where_not_finite
from mullzero.spec import EnvSpec


class Translator:
    """Needs only the spec, not the environment. What does not fit it raises ValueError."""

    def __init__(self, spec: EnvSpec, replacement: Replacement | None = None) -> None:
        """`replacement` is `env.replace_non_finite`."""
        self.replaced = 0
        """How many readings it has replaced."""
        self._spec, self._space, self._replacement = spec, spec.observation_space, replacement
        self._encode = frame_encoder(spec)
        self._actions = action_codec(spec)
        self._action_name = spec.arrays[-1].name if spec.has_history else None

    def frame(self, observation: Any, action: Any = None, previous: Array | None = None) -> Array:
        """A fresh array of the spec's frame shape and dtype.

        `action` is the agent's that led to it, if any did. `previous` is the frame before it.
        """
        frame = self._encode(observation)
        if not is_finite(frame):
            if self._replacement is None:
                raise ContractError(
                    f"{where_not_finite(self._spec, observation)}. If its sensor is flaky, set "
                    "env.replace_non_finite to `previous` or to a number"
                )
            self.replaced += replace_readings(frame, previous, self._replacement)
        if self._action_name:
            frame[self._action_name] = no_action(self._spec) if action is None else action
        return frame

    def frames(self, batch: Any) -> Array:
        """[B, *frame_shape], from a list of observations or a vector environment's batch."""
        return np.stack([self.frame(row) for row in self.rows(batch)])

    def rows(self, batch: Any) -> list[Any]:
        """The observations of such a batch."""
        return unbatch(self._space, batch)

    def is_batch(self, raw: Any) -> bool:
        """Whether `raw` is for `frames`. What fits neither is left for `frame` to explain."""
        try:
            self._encode(self.rows(raw)[0])
        except RangeError:
            return True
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
