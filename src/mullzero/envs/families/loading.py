"""From an id to an environment with Gymnasium's API."""

import copy
import importlib
import inspect
import sys
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.wrappers import TimeLimit

from mullzero.base.importing import needs_extra, search_working_folder
from mullzero.config.env import EnvConfig, atari_game, qualify
from mullzero.config.secrets import reveal
from mullzero.config.trust import is_built_in
from mullzero.envs.families import minatar
from mullzero.envs.families.atari import Atari
from mullzero.envs.families.dmc import Control
from mullzero.envs.families.legacy import AnyApi, layers
from mullzero.envs.families.names import unknown_id
from mullzero.envs.families.scores import ATARI_100K
from mullzero.envs.games import openspiel, pettingzoo
from mullzero.errors import UsageError

Env = gymnasium.Env[Any, Any]

_EXTRAS = {"ale_py": "atari", "minatar": "minatar", "dm_control": "dmc", "gym": "gym"}
_EXTRAS |= {"minigrid": "minigrid", "pettingzoo": "pettingzoo"}
_MINIGRID_IDS = ("MiniGrid-", "BabyAI-")


def load(config: EnvConfig, *, render: bool) -> Env:
    config = config.model_copy(update={"kwargs": reveal(config.kwargs, "env.kwargs")})
    try:
        if atari_game(config.id):
            return Atari(config)
        if config.id.startswith("MinAtar/"):
            return minatar.MinAtar(config)
        if config.id.startswith("dmc/"):
            return Control(config, render=render)
        if config.id.startswith(openspiel.PREFIX):
            return openspiel.load(config)
        if config.id.startswith(pettingzoo.PREFIX):
            return _load_classic_game(config, render)
        return _load_by_name(config, render)
    except gymnasium.error.DependencyNotInstalled as error:
        raise UsageError(f"Environment {config.id} lacks a package: {error}") from None
    except TypeError as error:
        if not any(repr(key) in str(error) for key in config.kwargs):
            raise
        raise UsageError(f"Environment {config.id} refuses env.kwargs: {error}") from None


def copy_of(env: Any, name: str) -> Env:
    """In place of `load`, where the user has built it. The copy opens no window."""
    twin = copy.deepcopy(env)
    if getattr(core := getattr(twin, "unwrapped", twin), "render_mode", None) == "human":
        core.render_mode = None
    return _adapted(twin, name)


def built_from(config: EnvConfig) -> object:
    """What `load` reads. Configs that agree in it can play in the same instance."""
    frame_skip = atari_game(config.id) and config.action_repeat
    side = config.id.startswith("dmc/") and config.pixels and config.image_size
    return config.id, config.kwargs, config.pixels, config.colour_swap, frame_skip, side


def has_time_limit(env: Any) -> bool:
    """Whether it holds a TimeLimit wrapper of either package, however deep."""
    if isinstance(env, Control):
        return env.has_time_limit
    return bool(time_limit(env))


def time_limit(env: Any) -> int:
    """The steps that its `TimeLimit` allows, or 0."""
    limits = (layer.get("_max_episode_steps") for layer in layers(env))
    return min((int(min(limit, sys.maxsize)) for limit in limits if limit), default=0)


def reward_threshold(config: EnvConfig) -> float | None:
    """That of a Gymnasium id, which its own module may register."""
    module_name, _, name = config.id.rpartition(":")
    if module_name:
        _import(module_name, is_the_users=not is_built_in(config.id))
    spec = gymnasium.registry.get(name)
    return None if spec is None or spec.reward_threshold is None else float(spec.reward_threshold)


def load_function(key: str, path: str) -> Callable[..., Any]:
    """The one that a key names as `module:function`."""
    module_name, _, name = path.partition(":")
    function = getattr(_import(module_name, is_the_users=True), name, None)
    if not callable(function):
        raise UsageError(f"{key}: the module {module_name} has no function {name}.")
    return function  # type: ignore[no-any-return]


def _load_by_name(config: EnvConfig, render: bool) -> Env:
    module_name, _, name = config.id.rpartition(":")
    is_the_users = bool(module_name) and not is_built_in(config.id)
    if not module_name and name.startswith(_MINIGRID_IDS) and name not in gymnasium.registry:
        module_name = "minigrid"  # which registers them
    module = _import(module_name, is_the_users=is_the_users) if module_name else None
    factory = reduce(lambda owner, key: getattr(owner, key, None), name.split("."), module)
    if isinstance(factory, ModuleType):  # as PettingZoo's games are
        factory = getattr(factory, "env", None)
    if callable(factory):
        return _call(factory, config.id, config.kwargs, render)
    # Importing the module may have registered the id with `gym`, which is otherwise not loaded.
    gym = sys.modules.get("gym") if module else None
    if gym and name in gym.envs.registry and (module is gym or name not in gymnasium.registry):
        return _load_from_gym(gym, name, config, render)
    spec = gymnasium.registry.get(name)
    if spec and not _is_raw_atari(spec):
        if str(spec.entry_point).startswith("gymnasium.envs.box2d"):
            with needs_extra("box2d", "This environment"):
                importlib.import_module("Box2D")
        if str(spec.entry_point).startswith("gymnasium.envs.mujoco"):
            with needs_extra("mujoco", "This environment"):
                importlib.import_module("mujoco")
                importlib.import_module("imageio")
        kwargs: dict[str, Any] = {"render_mode": "rgb_array"} if render else {}
        kwargs |= config.kwargs
        return gymnasium.make(spec, disable_env_checker=True, **kwargs)
    if module and name.isidentifier():
        raise UsageError(f"The module {module_name} has no function or class {name}.")
    raise unknown_id(config.id, _known_ids())


def _load_classic_game(config: EnvConfig, render: bool) -> Env:
    library = _import("pettingzoo", is_the_users=False)
    ids = {
        f"{pettingzoo.PREFIX}{spec.name}_v{spec.version}": registered
        for registered, spec in library.aec_registry.items()
        if spec.namespace == "classic"
    }
    if config.id not in ids:
        raise unknown_id(config.id, ids)
    try:
        return _call(partial(library.make, "aec", ids[config.id]), config.id, config.kwargs, render)
    except library.env_registry.exceptions.FailedToImport as error:
        raise UsageError(f"Environment {config.id} lacks a package: {error}") from None


def _import(name: str, *, is_the_users: bool) -> ModuleType:
    """The working folder may be a stranger's run, so no file there stands in for a family."""
    if is_the_users:
        search_working_folder()
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if extra := _EXTRAS.get((error.name or "").partition(".")[0]):
            with needs_extra(extra, "This environment"):
                raise
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise UsageError(f"There is no module {name}, in {Path.cwd()} or installed.") from None


def _call(factory: Callable[..., Any], name: str, kwargs: dict[str, Any], render: bool) -> Env:
    if render:
        parameters = inspect.signature(factory).parameters.values()
        if any(p.name == "render_mode" or p.kind is p.VAR_KEYWORD for p in parameters):
            kwargs = {"render_mode": "rgb_array"} | kwargs
    return _adapted(factory(**kwargs), name)


def _adapted(env: Any, name: str) -> Env:
    return pettingzoo.PettingZoo(env, name) if pettingzoo.has_agents(env) else AnyApi(env)


def _load_from_gym(gym: ModuleType, name: str, config: EnvConfig, render: bool) -> Env:
    """Not by `gym.make`, whose wrappers fail on a `step` that returns four values."""
    spec = gym.envs.registry[name]
    entry = spec.entry_point
    factory = entry if callable(entry) else gym.envs.registration.load(entry)
    env = _call(factory, config.id, spec.kwargs | config.kwargs, render)
    return TimeLimit(env, spec.max_episode_steps) if spec.max_episode_steps else env


def _is_raw_atari(spec: Any) -> bool:
    """Ids such as Pong-v4 exist once ale_py is imported, and would bypass the protocol."""
    return str(spec.entry_point).startswith("ale_py")


def _known_ids() -> list[str]:
    registered = [name for name, spec in gymnasium.registry.items() if not _is_raw_atari(spec)]
    return [*registered, *minatar.IDS, *(qualify("atari", game) for game in ATARI_100K)]
