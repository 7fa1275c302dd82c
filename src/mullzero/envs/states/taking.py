"""The state of an environment that is the user's own to play."""

from typing import Any

from mullzero.envs.contract import ContractError
from mullzero.envs.games import openspiel, pettingzoo
from mullzero.envs.states.layers import CORE, Layers
from mullzero.envs.states.snapshot import Snapshot


def as_users_have_it(env: Any) -> Any:
    """What `Agent.act` takes as `env`: the environment, the AEC game or an OpenSpiel state."""
    if isinstance(env, openspiel.OpenSpielEnv):
        return env.copy_of_state()
    return env.env if isinstance(env, pettingzoo.PettingZoo) else env


def state_of(env: Any, steps: int = 0) -> bytes:
    """Of a Gymnasium or AEC environment, which is left as it was, or of an OpenSpiel state.

    steps: the decisions so far in its episode, which `env.max_episode_steps` limits.
    Raises ValueError if it offers no rules.
    """
    if openspiel.is_state(env):
        mover = max(0, env.current_player())
        return Snapshot({CORE: openspiel.history(env)}, openspiel.decisions(env), mover).encode()
    mover = (
        list(env.possible_agents).index(env.agent_selection) if pettingzoo.has_agents(env) else 0
    )
    try:
        return Snapshot(Layers(env).save(), steps, mover).encode()
    except ContractError as error:
        raise ValueError(f"The state of {env} cannot be taken: {error}.") from None
