"""Which steps go into a batch, and with what weights."""

import numpy as np

from mullzero.base.seeds import generator
from mullzero.config import Config
from mullzero.data.records import Array

from .ring import StepRing
from .sum_tree import SumTree

_LEAST_PRIORITY = 1e-6


class Sampler:
    """Priorities by step id. A step has one from when it is ripe until it leaves the window."""

    def __init__(self, config: Config, ring: StepRing, rewards: Array) -> None:
        """`rewards` are by slot, before the scale."""
        self._config, self._ring, self._rewards = config, ring, rewards
        self._window = min(config.replay.window or ring.capacity, ring.capacity)
        self.tree = SumTree(ring.capacity, config.replay.alpha)

    @property
    def can_draw(self) -> bool:
        return self.tree.drawable >= self._config.learner.batch_size

    def make_room(self, new_ids: Array) -> None:
        """Forget the steps that these push out of the window."""
        leaving = new_ids - self._window
        self.tree.set(leaving[leaving >= 0] % self._ring.capacity, 0.0)

    def admit(self, ripe: Array, reward_scale: float) -> None:
        """Give new steps the largest priority there is, or their largest error if that is more."""
        ripe = ripe[self._ring.holds(ripe) & (ripe >= self._ring.next_id - self._window)]
        error = self._actor_errors(ripe, reward_scale).max(initial=0.0) + _LEAST_PRIORITY
        self.tree.set(ripe % self._ring.capacity, max(self.tree.largest or 1.0, min(error, 1e30)))

    def priorities(self, ids: Array) -> Array:
        return self.tree.priorities(ids % self._ring.capacity)

    def update(self, ids: Array, priorities: Array) -> None:
        drawable = self._ring.holds(ids) & (self.priorities(ids) > 0)
        slots = ids[drawable] % self._ring.capacity
        self.tree.set(slots, np.maximum(priorities[drawable], _LEAST_PRIORITY))

    def draw(self, progress: float, rng: np.random.Generator) -> tuple[Array, Array]:
        """The ids of a batch, and their importance weights."""
        config, ring = self._config.replay, self._ring
        slots, masses = self.tree.draw(self._config.learner.batch_size, rng)
        beta = config.beta + (1 - config.beta) * progress
        weights = np.maximum((masses / masses.min()) ** -beta, config.min_weight)
        return ring.first_id + (slots - ring.first_id) % ring.capacity, weights.astype(np.float32)

    def sweep(self, ids: range, number: int, batches: int) -> tuple[Array, Array]:
        """Batch `number` of the `batches` that go through all of `ids`, evenly and shuffled."""
        size = self._config.learner.batch_size
        shuffled = generator(self._config.seed, "sweep", ids.start).permutation(np.array(ids))
        chosen = np.resize(shuffled, (batches, size))[number]
        # A learner that went back to a checkpoint may ask for a round that has been evicted.
        return np.maximum(chosen, self._ring.first_id), np.ones(size, np.float32)

    def _actor_errors(self, ids: Array, reward_scale: float) -> Array:
        """One-step TD errors of the actor's own values, where the next value is known."""
        steps, slots = self._ring.steps, ids % self._ring.capacity
        successors = self._ring.successor[slots]
        terminated, value = steps.terminated[slots], steps.values.value
        onward = np.where(terminated, 0.0, self._config.targets.discount * value[successors])
        onward = onward if steps.turn is None else onward * steps.turn[slots]
        errors = reward_scale * self._rewards[slots].astype(float) + onward - value[slots]
        return np.asarray(np.abs(errors[terminated | (successors != slots)]))
