"""Which environment to play, and how."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    FiniteFloat,
    JsonValue,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from mullzero.base.section import Fraction, Section
from mullzero.config.secrets import conceal

Family = Literal["atari", "minatar", "dmc"]
_Bound = FiniteFloat | list[FiniteFloat]
ActionRange = (
    Literal["auto", "bounds"] | Annotated[FiniteFloat, Field(gt=0)] | tuple[_Bound, _Bound]
)

_ID_TEMPLATES = {"atari": "ALE/{}-v5", "minatar": "MinAtar/{}-v1", "dmc": "dmc/{}"}
_FULL_ID = re.compile(r"[/:]|-v\d+$")
_ATARI_ID = re.compile(r"(?:ale_py:)?(?:ALE/(\w+)(?:-v5)?|(\w+)NoFrameskip-v[04])")
ATARI_100K = {
    "action_repeat": 4,
    "frame_stack": 4,
    "image_size": 96,
    "clip_rewards": True,
    "end_on_life_loss": True,
    "max_episode_steps": 3_000,
    "eval_max_episode_steps": 27_000,
}


def qualify(family: Family, name: str) -> str:
    """The full id of a game or task, such as `Breakout`. A full id passes through."""
    return name if _FULL_ID.search(name) else _ID_TEMPLATES[family].format(name)


def atari_game(env_id: str) -> str | None:
    """The game that an Atari id names, such as `Pong`. None for any other id."""
    match = _ATARI_ID.fullmatch(env_id)
    return match and (match[1] or match[2])


class EnvConfig(Section):
    """The environment. For an Atari game, the keys left unset follow the Atari 100k protocol."""

    id: str = Field(min_length=1)
    """A Gymnasium id, `module:factory`, `ALE/Pong-v5`, `MinAtar/Breakout-v1`, `dmc/cup-catch`,
    `openspiel/connect_four` or `pettingzoo/tictactoe_v3`."""
    family: Family | None = None
    """Lets `id` be the short name of a game or task, such as `Breakout` or `reacher-easy`."""
    kwargs: dict[str, JsonValue] = Field(default={})
    """Keyword arguments for the environment's constructor or factory. `${NAME}` stands for an
    environment variable, and [secrets](security.md#secrets) are never stored."""
    action_repeat: PositiveInt = 1
    """Simulator steps for which each action is held, their rewards summed: Atari's frame skip."""
    frame_stack: PositiveInt = 1
    """How many of the latest observations the network sees."""
    history: Annotated[int, Field(ge=1, le=64)] | None = None
    """Give the agent a memory: this many of its latest observations, each with the action that led
    to it, through a sequence encoder. It takes the place of a shorter `frame_stack`."""
    observations: Literal["named", "flat"] = "named"
    """`named`: each array keeps its name, its kind and its precision. `flat`: all become one
    float32 vector or one uint8 image."""
    replace_non_finite: Literal["previous"] | Annotated[float, Field(ge=-3e38, le=3e38)] | None = (
        None
    )
    """What stands in for a NaN or an infinity in an observation: that sensor's `previous` reading,
    or a number. `null`: it is an error."""
    action_range: ActionRange = "auto"
    """Where continuous actions stay, within their bounds: R for ±R, or `[low, high]`, each a number
    or one a dimension. `auto` narrows only infinite and vast bounds, and `bounds` none."""
    joint_actions: PositiveInt = 1024
    """A `MultiDiscrete` or `MultiBinary` with up to this many combinations has one action for each.
    With more, the policy is factored and the search samples it."""
    masks: Literal["auto", "info"] = "auto"
    """Where legal actions are read. `info`: only in `info["action_mask"]`. `auto`: failing that, in
    the observation's entry `action_mask`, or from a method `action_masks()`."""
    symmetries: Annotated[str, Field(pattern=r"^[\w.]+:\w+$")] | None = None
    """Those of a game, to train on: `module:function`, from an observation and a policy to a list
    of such pairs."""
    colour_swap: Literal["owners", "counts"] = "owners"
    """Which planes of an OpenSpiel game change places for the second player. `owners`: all that
    belong to a side. `counts`: only those whose sums favour a side."""
    max_episode_steps: PositiveInt | None = None
    """Steps after which a training episode is cut off."""
    eval_max_episode_steps: PositiveInt | None = None
    """The same in evaluation. `null`: its time limit, else `max_episode_steps`, else 10,000."""
    image_size: PositiveInt | None = None
    """Resize an image to a square with this side. Beside other arrays, only a larger one."""
    grayscale: bool = False
    """Turn colour observations to grey."""
    pixels: bool = False
    """Observe the rendered picture in place of the state."""
    clip_rewards: bool = False
    """Train on the sign of each reward. Reported returns stay raw."""
    end_on_life_loss: bool = False
    """End a training episode when `info["lives"]` drops. The game goes on in the next one."""
    reward_scale: PositiveFloat | None = None
    """What rewards are multiplied by for training. `null`: fitted to the first data, with
    a large constant taken off and a floor under dwarfing penalties."""
    instances: PositiveInt | None = None
    """The most instances that the run builds. With 1, evaluation takes turns with training."""
    subprocesses: bool = False
    """Give each instance a process of its own, so that slow ones overlap and none can block or
    kill its service."""
    crash_rate: Fraction = 0.05
    """An instance that raises or dies is rebuilt, while no more than this share of steps do so."""

    @field_validator("kwargs")
    @classmethod
    def _conceal(cls, kwargs: object) -> object:
        return conceal(kwargs, "env.kwargs")

    @model_validator(mode="after")
    def _check_history(self) -> Self:
        if self.history and self.observations == "flat":
            raise ValueError("env.history needs env.observations=named")
        return self

    @model_validator(mode="before")
    @classmethod
    def _resolve_family(cls, keys: Any) -> Any:
        if not isinstance(keys, dict) or not isinstance(keys.get("id"), str):
            return keys
        if (family := keys.get("family")) in tuple(_ID_TEMPLATES):
            keys = keys | {"id": qualify(family, keys["id"])}
        return ATARI_100K | keys if atari_game(keys["id"]) else keys
