"""Actions of several parts, as one vector: continuous dimensions, then a one-hot a choice."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mullzero.data.records import Array
from mullzero.envs.contract import ContractError, checked_mask
from mullzero.envs.spaces.actions import BoxActions, DiscreteActions, mask_leaves
from mullzero.envs.spaces.frames import Space
from mullzero.spec import EnvSpec


def leaves(space: Space) -> list[Space]:
    """Its Boxes and arrays of choices, depth first."""
    return (
        [leaf for part in space["parts"] for leaf in leaves(part)] if "parts" in space else [space]
    )


def choices_of(space: Space) -> list[int]:
    return [count for leaf in leaves(space) for count in leaf.get("counts", ())]


def continuous_size(space: Space) -> int:
    return sum(len(leaf.get("low", ())) for leaf in leaves(space))


def action_codec(spec: EnvSpec) -> "BoxActions | DiscreteActions | FactoredActions":
    space = spec.action_space
    if not spec.continuous:
        return DiscreteActions(space, spec.mask_source)
    return BoxActions(space) if "low" in space else FactoredActions(space)


def stacked(actions: list[Any]) -> Any:
    """An environment's own actions, as a vector environment or a data set has several of them."""
    if isinstance(first := actions[0], dict):
        return {key: stacked([action[key] for action in actions]) for key in first}
    if isinstance(first, tuple):
        return tuple(stacked(list(column)) for column in zip(*actions, strict=True))
    return np.array(actions)


class FactoredActions:
    """Any nesting of Dict and Tuple, or an array of choices with too many combinations to list."""

    def __init__(self, space: Space) -> None:
        self._space, self._choices = space, choices_of(space)
        self._continuous_size = continuous_size(space)
        self._size = self._continuous_size + sum(self._choices)
        self._parts: list[tuple[slice, BoxActions | _OneHots]] = []
        dimension, option = 0, self._continuous_size
        for leaf in leaves(space):
            if "counts" in leaf:
                start, option = option, option + sum(leaf["counts"])
                self._parts.append((slice(start, option), _OneHots(leaf)))
            else:
                start, dimension = dimension, dimension + len(leaf["low"])
                self._parts.append((slice(start, dimension), BoxActions(leaf)))

    def to_env(self, action: Any) -> Any:
        if np.shape(action) != (self._size,):
            raise ValueError(f"the action has shape {np.shape(action)}, not {(self._size,)}")
        return _nested(self._space, (part.to_env(action[span]) for span, part in self._parts))

    def to_agent(self, action: Any) -> Array:
        vector = np.empty(self._size, np.float32)
        for (span, part), value in zip(self._parts, _values(self._space, action), strict=True):
            if value is None:
                raise ValueError(f"the action {action} lacks a part")
            vector[span] = part.to_agent(value)
        return vector

    def legal(self, mask: Any) -> Array | None:
        """From masks nested as the action is, where any may be absent, or from all end to end."""
        if not self._choices:
            return None
        legal = np.ones(self._size, bool)
        if "parts" in self._space and _is_nested(mask):
            for (span, part), each in zip(self._parts, _values(self._space, mask), strict=True):
                if each is not None and isinstance(part, _OneHots):
                    legal[span] = _end_to_end(each, part.counts)
        else:
            legal[self._continuous_size :] = _end_to_end(mask, self._choices)
        starts = np.cumsum([self._continuous_size, *self._choices[:-1]])
        if not (allowed := np.logical_or.reduceat(legal, starts)).all():
            raise ContractError(f"the action mask allows no option of choice {allowed.argmin()}")
        return legal


class _OneHots:
    """An array of choices."""

    def __init__(self, space: Space) -> None:
        self.counts: list[int] = space["counts"]
        self._starts, self._shape, self._dtype = space["starts"], space["shape"], space["dtype"]
        self._firsts = np.cumsum([0, *self.counts[:-1]])

    def to_env(self, action: Any) -> Any:
        hot = np.flatnonzero(action)
        if len(hot) != len(self.counts) or self._are_outside(picks := hot - self._firsts):
            raise ValueError("the action needs exactly one 1 for each choice")
        picks += self._starts
        return picks.astype(self._dtype).reshape(self._shape) if self._shape else int(picks[0])

    def to_agent(self, action: Any) -> Array:
        picks = np.asarray(action, np.int64).reshape(len(self.counts)) - self._starts
        if self._are_outside(picks):
            raise ValueError(f"the action {action} is outside the action space")
        vector = np.zeros(sum(self.counts), np.float32)
        vector[self._firsts + picks] = 1
        return vector

    def _are_outside(self, picks: Array) -> bool:
        return bool(((picks < 0) | (picks >= self.counts)).any())


def _nested(space: Space, values: Iterator[Any]) -> Any:
    if "parts" not in space:
        return next(values)
    parts = [_nested(part, values) for part in space["parts"]]
    return dict(zip(space["keys"], parts, strict=True)) if space["type"] == "Dict" else tuple(parts)


def _values(space: Space, nested: Any) -> list[Any]:
    """What an action or a mask holds for each leaf, or None."""
    if "parts" not in space or nested is None:
        return [nested] * len(leaves(space))
    keys = space["keys"]
    if space["type"] == "Tuple":
        if isinstance(nested, Mapping) or len(nested) != len(keys):
            raise ValueError(f"{nested} is not a tuple of the action's {len(keys)} parts")
        nested = dict(enumerate(nested))
    elif not isinstance(nested, Mapping) or nested.keys() - set(keys):
        raise ValueError(f"{nested} is not a dict of the action's parts, {keys}")
    pairs = zip(keys, space["parts"], strict=True)
    return [value for key, part in pairs for value in _values(part, nested.get(key))]


def _is_nested(mask: Any) -> bool:
    is_sequence = isinstance(mask, tuple | list)
    return isinstance(mask, Mapping) or (is_sequence and not all(map(np.isscalar, mask)))


def _end_to_end(mask: Any, counts: list[int]) -> Array:
    if isinstance(mask, tuple | list) and _is_nested(mask):
        masks = mask_leaves(mask)
        if (sizes := [*map(len, masks)]) != counts:
            raise ContractError(f"the action masks have sizes {sizes}, not {counts}")
        return np.concatenate(masks)
    flat = np.ravel(checked_mask(mask))
    if len(flat) != sum(counts):
        raise ContractError(
            f"the action mask has {len(flat)} entries, not {sum(counts)}: one for each option of "
            "each choice"
        )
    return flat
