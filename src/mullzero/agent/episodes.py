"""What an agent remembers of the episodes that one caller plays."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from weakref import ReferenceType

import numpy as np
from numpy.typing import ArrayLike

from mullzero.agent.agent import Request, chosen_rows
from mullzero.agent.explanation import Explanation
from mullzero.data.records import Array
from mullzero.envs import Translator
from mullzero.envs.spaces.factored import stacked
from mullzero.envs.spaces.masks import mask_rows, observed_masks
from mullzero.planner.rules import KeptTree
from mullzero.runs.stored_agent import StoredAgent


class Tree(NamedTuple):
    kept: KeptTree
    grown_by: ReferenceType[StoredAgent]


@dataclass(slots=True)
class Position:
    """One step of one episode. `Searcher.decide` fills in its action, tree and explanation."""

    frames: Array  # [S, *frame_shape], oldest first
    legal: Array | None  # [A]
    earlier: Tree | None = None  # of the step before
    tree: Tree | None = None
    env: Any = None  # where it stands, for the true rules
    explains: bool = False
    action: Any = None  # as the agent has it
    explanation: Explanation | None = None


class Episodes:
    """One for each row of the caller's batches. Only `advance` and `reset` change them."""

    def __init__(self, stored: StoredAgent) -> None:
        self._spec, self._replacement = stored.spec, stored.config.env.replace_non_finite
        self.translator = Translator(self._spec, self._replacement)
        self.latest: list[Position | None] = []
        """None where the next observation begins an episode."""
        self._frames: list[Array] = []  # the latest of each, which may stand in for a reading

    def positions(self, request: Request) -> list[Position]:
        """Those that follow. Raises ValueError for what does not fit the environment."""
        observation, mask, batched = request.observation, request.mask, request.batched
        raws = self.translator.rows(observation) if batched else [observation]
        if not (count := len(raws)):
            raise ValueError("The batch holds no observation.")
        masks = mask_rows(mask) if batched and mask is not None else [mask] * count
        if mask is None and self._spec.mask_source == "observation":
            masks = observed_masks(observation if batched else [observation], count)
        if len(masks) != count:
            raise ValueError(f"There are {len(masks)} masks for {count} observations.")
        if count == len(self.latest):
            positions = list(map(self._after, self.latest, self._frames, raws, masks))
        elif self._spec.frame_stack > 1 and any(self.latest):
            raise ValueError(
                f"The agent is stacking the frames of {len(self.latest)} environments, and got "
                f"{count} observations. Call reset() before changing their number."
            )
        else:
            positions = [self._after(None, None, *each) for each in zip(raws, masks, strict=True)]
        for position, env in zip(positions, request.envs, strict=False):
            position.env = env
        positions[0].explains = request.explains
        return positions

    def advance(self, request: Request, positions: list[Position]) -> Any:
        """Remember them, once they are decided. Returns the action, or the explanation."""
        self.latest, self._frames = [*positions], [each.frames[-1] for each in positions]
        for position in positions:
            position.env = position.earlier = None
        if request.explains:
            return positions[0].explanation
        actions = [self.translator.action(each.action) for each in positions]
        return stacked(actions) if request.batched else actions[0]

    def reset(self, rows: ArrayLike | None = None) -> None:
        for row in chosen_rows(rows, len(self.latest)):
            self.latest[row] = None

    def __getstate__(self) -> dict[str, Any]:
        """Without the trees, whose states belong to this process."""
        latest = [each and replace(each, tree=None) for each in self.latest]
        return vars(self) | {"latest": latest, "translator": self.translator.replaced}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.translator = Translator(self._spec, self._replacement)
        self.translator.replaced = state["translator"]

    def _after(self, last: Position | None, before: Array | None, raw: Any, mask: Any) -> Position:
        frame = self.translator.frame(raw, last and last.action, before)[None]
        legal = self.translator.legal(mask)
        if last is None:  # The first frame stands in for those before it.
            return Position(frame.repeat(self._spec.frame_stack, 0), legal)
        frames = np.concatenate([last.frames[1:], frame]) if len(last.frames) > 1 else frame
        return Position(frames, legal, last.tree)
