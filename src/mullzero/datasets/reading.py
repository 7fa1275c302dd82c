"""A Minari data set as one run sees it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector.utils import batch_space, iterate
from minari import EpisodeData, MinariDataset
from minari.dataset.minari_storage import MinariStorage
from minari.storage import get_dataset_path

from mullzero.base.files import check_format
from mullzero.config.env import EnvConfig, atari_game
from mullzero.data.frames import is_finite, no_action
from mullzero.data.records import Array
from mullzero.datasets.episode import FORMAT, MARK, MOVER, PROTOCOL, Episode
from mullzero.datasets.observations import check_stored, from_stored
from mullzero.envs import Translator
from mullzero.envs.games import openspiel
from mullzero.envs.spaces.action_range import NARROWED
from mullzero.envs.spaces.description import spec_of
from mullzero.envs.spaces.factored import leaves
from mullzero.envs.spaces.masks import MASK, observed_mask, row_of
from mullzero.errors import UsageError
from mullzero.migrations import DATA_SET_MARK
from mullzero.spec import EnvSpec

log = logging.getLogger(__name__)

_AS_IT_IS = {"image_size": None, "grayscale": False}


class DataSet:
    """Found by its folder or its id, and never downloaded. What does not fit is a UsageError."""

    def __init__(self, name: str, env: EnvConfig, spec: EnvSpec) -> None:
        self._name, self._env, self._spec = name, env, spec
        self._translator = Translator(spec, env.replace_non_finite)
        self._path = _find(name)
        with self._blaming("cannot be read"):
            metadata = MinariStorage.read_raw_metadata(self._path)
            if not {"observation_space", "action_space"} <= metadata.keys():
                # To learn them, Minari would run whatever code the metadata names.
                raise ValueError("it does not state its spaces")
            self._data = MinariDataset(self._path)
        self._mark: dict[str, Any] | None = metadata.get(MARK)
        self.steps: int = self._data.total_steps
        with self._blaming(f"does not fit {env.id}"):
            self._check_protocol()
            self._check_spaces()

    def episodes(self) -> Iterator[Episode]:
        with self._blaming("cannot be read"):
            for stored in self._data.iterate_episodes():
                if len(stored.rewards):
                    with self._blaming(f"has a fault in episode {stored.id}"):
                        episode = self._translate(stored)
                    yield episode

    def _check_protocol(self) -> None:
        env = self._env
        if self._mark is None:
            if env.action_repeat > 1 and not atari_game(env.id):
                log.warning(
                    f"Each step of {self._name} counts as one decision of env.action_repeat="
                    f"{env.action_repeat} simulator steps. If it is only one, set that to 1."
                )
            return
        check_format(self._path, self._mark["format"], FORMAT)
        for key in sorted(PROTOCOL):
            if self._mark[key] != getattr(env, key):
                raise ValueError(f"it was played with env.{key}={self._mark[key]}")

    def _check_spaces(self) -> None:
        observations, actions = self._data.observation_space, self._data.action_space
        # Frames are no longer observations of the environment, so only the actions count.
        env = self._env.model_copy(update=_AS_IT_IS) if self._mark else self._env
        theirs = spec_of(env, Discrete(1) if self._mark else observations, actions)
        ours = self._spec
        if self._mark:
            check_stored(observations, ours, self._mark["format"])
        elif (shapes := _shapes(theirs)) != _shapes(ours):
            raise ValueError(f"its observations make frames of {shapes}, not {_shapes(ours)}")
        if _essence(theirs.action_space) != _essence(ours.action_space):
            raise ValueError(f"its actions, {actions}, are not the environment's")

    def _translate(self, stored: EpisodeData) -> Episode:
        translator, count = self._translator, len(stored.rewards)
        frames = self._frames(stored.observations)
        actions = list(iterate(batch_space(self._data.action_space), stored.actions))
        if (len(frames), len(actions)) != (count + 1, count):
            raise ValueError(f"its {count} rewards need as many actions, and one observation more")
        reward = np.asarray(stored.rewards, np.float32).reshape(count)
        if not all(
            is_finite(np.asarray(each)) for each in (frames, reward, *_arrays(stored.actions))
        ):
            raise ValueError("it holds a NaN or an infinity")
        legal = self._legal(stored, count)
        self._check_range(stored.actions)
        action = np.array([translator.agent_action(action) for action in actions])
        if self._spec.has_history:
            previous = frames[self._spec.arrays[-1].name]
            previous[0], previous[1:] = no_action(self._spec), action.reshape(count, -1)
        return Episode(
            frames=frames,
            action=action,
            reward=np.sign(reward) if self._env.clip_rewards else reward,
            legal=legal,
            terminated=bool(stored.terminations[-1]),
            turn=_turns(stored, count) if self._spec.has_turns else None,
        )

    def _frames(self, observations: Any) -> Array:
        if self._mark:
            stored = from_stored(observations, self._spec, self._mark["format"])
            swap = (DATA_SET_MARK | self._mark)["colour_swap"]
            return openspiel.recoloured(stored, self._env, swap, self._env.colour_swap)
        frames, translator = list[Array](), self._translator
        for step, raw in enumerate(translator.rows(observations)):
            try:
                frames.append(translator.frame(raw, previous=frames[-1] if frames else None))
            except ValueError as error:
                raise ValueError(f"at step {step}, {error}") from None
        return np.stack(frames)

    def _check_range(self, actions: Any) -> None:
        """The environment clipped actions to its bounds too, but not to a working range."""
        for space, values in zip(leaves(self._spec.action_space), _arrays(actions), strict=True):
            if NARROWED in space and not self._mark:
                rows = np.reshape(values, (len(values), -1))
                if ((rows < space["low"]) | (rows > space["high"])).any():
                    raise ValueError(
                        f"its actions go from {rows.min():g} to {rows.max():g}, which needs a "
                        "wider env.action_range"
                    )

    def _legal(self, stored: EpisodeData, count: int) -> Array | None:
        masks = (stored.infos or {}).get(MASK)
        if masks is None and self._spec.mask_source == "observation":
            masks = observed_mask(stored.observations)
        if masks is None or not self._spec.takes_masks:
            return None
        if self._mark and not self._spec.choices:  # already as the agent numbers them
            return np.asarray(masks[:count], bool)
        return np.array([self._translator.legal(row_of(masks, t)) for t in range(count)])

    @contextmanager
    def _blaming(self, fault: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, LookupError, TypeError, AssertionError, ImportError) as error:
            raise UsageError(
                f"The data set {self._name} {fault}: {str(error).rstrip('.')}. "
                "Give start.data a sound one that was recorded with this run's environment."
            ) from None


def _turns(stored: EpisodeData, count: int) -> Array:
    movers = np.asarray((stored.infos or {}).get(MOVER, ()))
    if movers.shape != (count + 1,):
        raise ValueError(f"a game needs info[{MOVER!r}], the player to move, at each observation")
    turn = np.where(movers[1:] == movers[:-1], 1, -1).astype(np.int32)
    turn[-1] *= not stored.terminations[-1]
    return turn


def _shapes(spec: EnvSpec) -> object:
    return {part.name: part.shape for part in spec.arrays} if spec.is_record else spec.frame_shape


def _essence(space: dict[str, Any]) -> dict[str, Any]:
    """Of an action space: what the meaning of the agent's actions depends on."""
    kept = {key: value for key, value in space.items() if key not in ("dtype", NARROWED)}
    return kept | {"parts": [_essence(part) for part in space.get("parts", ())]}


def _arrays(nested: Any) -> list[Array]:
    if isinstance(nested, dict | tuple):
        parts = [nested[key] for key in sorted(nested)] if isinstance(nested, dict) else nested
        return [array for part in parts for array in _arrays(part)]
    return [nested]


def _find(name: str) -> Path:
    """The folder that holds the metadata."""
    if (Path(name).expanduser() / "data").is_dir():
        return Path(name).expanduser() / "data"
    if (path := Path(get_dataset_path(name), "data")).is_dir():
        return path
    raise UsageError(
        f"start.data={name} is neither the folder of a Minari data set nor the id of one in "
        f"{get_dataset_path()}. To fetch a public one, run: minari download {name}"
    )
