"""Gymnasium's API over whatever a factory returns."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import gymnasium

from mullzero.envs.contract import checked_dict, checked_flag
from mullzero.envs.spaces.description import kind_of
from mullzero.errors import UsageError

_REQUIRED = ("observation_space", "action_space", "reset", "step")


def layers(env: Any) -> Iterator[dict[str, Any]]:
    """The attributes of each wrapper, from the outside in, and lastly of the environment."""
    while attributes := getattr(env, "__dict__", None):
        yield attributes
        env = attributes.get("env")


def _is_several(env: Any) -> bool:
    """A vector environment of Gymnasium, `gym`, Stable-Baselines3 or EnvPool, or a list."""
    kinds = {kind.__name__ for kind in type(env).__mro__}
    if kinds & {"VectorEnv", "VecEnv", "EnvPoolMixin", "list", "tuple"}:
        return True
    own = getattr(env, "__dict__", {})  # A wrapper that picks one may pass other attributes on.
    return "single_action_space" in own and own.get("num_envs", 1) > 1


class AnyApi(gymnasium.Env[Any, Any]):
    """Adapts Gymnasium, `gym` 0.26, and the older API whose `step` returns four values."""

    def __init__(self, env: Any) -> None:
        if _is_several(env):
            with suppress(Exception):
                env.close()  # It may have processes.
            raise UsageError(
                f"The factory must return one environment, but its {type(env).__name__} holds "
                "several. Return a single one, as gymnasium.make does: MullZero builds as many as "
                "it needs, actor.environments in each actor."
            )
        if missing := [name for name in _REQUIRED if not hasattr(env, name)]:
            raise UsageError(
                f"The factory must return an environment, but its {type(env).__name__} "
                f"has no {', '.join(missing)}."
            )
        for layer in layers(env):
            # The checker that `gym.make` adds fails on NumPy 2, unless it thinks it has run.
            if "checked_step" in layer:
                layer["checked_step"] = True
        self.env = env
        self.observation_space, self.action_space = env.observation_space, env.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None and self._takes("reset", "seed", "kwargs"):
            result = self.env.reset(seed=seed)
        else:
            if seed is not None and callable(getattr(self.env, "seed", None)):
                self.env.seed(seed)
            result = self.env.reset()
        return result if self._has_info(result) else (result, {})

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if not (isinstance(result, tuple | list) and len(result) == 4):
            return result
        observation, reward, done, info = result
        done = checked_flag("done", done)
        is_timed_out = checked_dict(info).get("TimeLimit.truncated")
        return observation, reward, done and not is_timed_out, bool(done and is_timed_out), info

    def render(self) -> Any:
        if not hasattr(self.env, "render"):
            return None
        try:
            if self._takes("render", "mode"):
                return self.env.render(mode="rgb_array")
            return self.env.render()
        except NotImplementedError:
            return None

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _takes(self, method: str, *parameters: str) -> bool:
        """Asks the innermost environment, because wrappers take anything and pass it on."""
        signature = inspect.signature(getattr(getattr(self.env, "unwrapped", self.env), method))
        return any(name in signature.parameters for name in parameters)

    def _has_info(self, result: Any) -> bool:
        """Tell (observation, info) from a bare observation, which may be such a pair too."""
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            return False
        space: Any = self.observation_space
        if kind_of(space) == "Tuple" and len(space) == 2 and kind_of(space[1]) == "Dict":
            return set(result[1]) != set(space[1].spaces)
        return True
