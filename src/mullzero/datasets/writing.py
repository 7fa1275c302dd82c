"""Episodes as a new Minari data set."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import minari
import numpy as np
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from mullzero.config.env import EnvConfig
from mullzero.datasets.episode import FORMAT, MARK, MOVER, PROTOCOL, Episode
from mullzero.datasets.observations import stored_space, to_stored
from mullzero.envs import Translator
from mullzero.envs.spaces.factored import stacked
from mullzero.spec import EnvSpec


def write_data_set(
    folder: Path, episodes: Iterable[Episode], env: EnvConfig, spec: EnvSpec
) -> tuple[int, int]:
    """Make `folder`, whose name becomes the id. Returns the numbers of episodes and of steps."""
    folder.mkdir()
    frames = stored_space(spec)
    path = folder.absolute() / "data"  # Minari fails on a relative one
    storage = MinariStorage.new(path, frames, _action_space(spec.action_space), jpeg_encoding=False)
    storage.update_metadata(
        {
            "dataset_id": _id(folder.name),
            "minari_version": minari.__version__,
            "algorithm_name": "MullZero",
            "description": f"The replay of a run on {env.id}.",
            MARK: {
                "format": FORMAT if spec.arrays else 1,
                **env.model_dump(include=PROTOCOL | {"colour_swap"}),
            },
        }
    )
    translator = Translator(spec)
    storage.update_episodes(_buffer(episode, translator, spec) for episode in episodes)
    return storage.total_episodes, storage.total_steps


def _buffer(episode: Episode, translator: Translator, spec: EnvSpec) -> EpisodeBuffer:
    last = np.arange(len(episode.reward)) == len(episode.reward) - 1
    infos = {}
    if (legal := episode.legal) is not None:
        legal = legal[:, -sum(spec.choices) :]  # continuous dimensions have no mask
        # Minari has an info for each observation, the last included.
        infos["action_mask"] = np.vstack([legal, np.ones_like(legal[0])]).astype(np.int8)
    if episode.turn is not None:
        infos[MOVER] = (np.cumsum([0, *(episode.turn < 0)]) % 2).astype(np.int8)
    columns: dict[str, Any] = {
        "observations": to_stored(episode.frames, spec),
        "actions": stacked([translator.action(action) for action in episode.action]),
        "rewards": episode.reward,
        "terminations": last & episode.terminated,
        "truncations": last & (not episode.terminated),
    }
    return EpisodeBuffer(infos=infos, **columns)


def _action_space(space: dict[str, Any]) -> spaces.Space[Any]:
    if "parts" in space:
        parts = dict(zip(space["keys"], map(_action_space, space["parts"]), strict=True))
        return spaces.Dict(parts) if space["type"] == "Dict" else spaces.Tuple(parts.values())
    shape, dtype = space["shape"], space["dtype"]
    if "low" in space:
        low, high = (np.array(space[bound], dtype).reshape(shape) for bound in ("low", "high"))
        return spaces.Box(low, high, dtype=dtype)
    counts, starts = (np.reshape(space[key], shape) for key in ("counts", "starts"))
    if shape:
        return spaces.MultiDiscrete(counts, dtype, start=starts)
    return spaces.Discrete(int(counts), start=int(starts))


def _id(name: str) -> str:
    name = re.sub(r"[^\w-]", "-", name)
    return name if re.fullmatch(r".+-v\d+", name) else f"{name}-v0"
