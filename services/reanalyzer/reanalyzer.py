"""Makes the searches and values that replay lacks for a batch, and builds its targets."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from mullzero.base.seeds import generator
from mullzero.config import Config
from mullzero.data.frame_cache import FrameCache, Frames, Unpack
from mullzero.data.frame_ids import Recipient, Select
from mullzero.data.records import Assignment, Batch, Refresh, Values
from mullzero.planner.planner import Plan
from mullzero.planner.service_planner import ServicePlanner
from mullzero.spec import EnvSpec


@dataclass(frozen=True, kw_only=True)
class Reanalysis:
    batch: Batch
    refresh: Refresh | None  # None if nobody would read it
    metrics: dict[str, float]


class Reanalyzer:
    """Keeps only a cache of frames, and weights, one version of which serves a whole batch."""

    def __init__(self, config: Config, spec: EnvSpec, number: int) -> None:
        self._config, self._spec = config, spec
        self._rng = generator(config.seed, "reanalyzer", number)
        self.planner = ServicePlanner(config, spec, config.reanalyzer)
        self.cache = FrameCache(config, spec, self.planner.device)
        self._as_recipient, self._has_drawn = Recipient(config), False
        self._is_refresh_read = (
            config.reanalyzer.reuse
            or config.reanalyzer.ratio < 1
            or self.planner.algorithm.look_ahead.has_traces
        )

    def reanalyze(self, drawn: Assignment, ticket: int, unpack: Unpack) -> Reanalysis:
        """The batch for update number `ticket`. `drawn` must be meant for the weights in use.

        The batch carries no pictures yet. `unpack` is what the cache gave for `drawn.carried`.
        """
        planner, searched = self.planner, len(drawn.legal)
        stacks = np.concatenate([drawn.frames.ravel(), drawn.later_frames]).take(drawn.stack)
        if isinstance(inputs := unpack(stacks), np.ndarray):
            inputs = inputs.reshape(-1, *self._spec.input_shape)
        if drawn.reward_scale is not None:
            planner.scale_rewards(float(drawn.reward_scale))
        states = planner.states(drawn.state, roots := inputs[:searched])
        plan = planner.plan(roots, drawn.legal, self._rng, states=states)
        fresh, values = planner.records(plan)
        value = np.concatenate([values.value, planner.values(inputs[searched:], self._rng)])
        targets = planner.algorithm.targets(
            drawn,
            fresh.joined(drawn.searches).take(drawn.search_at),
            np.concatenate([value, drawn.values]).take(drawn.value_at),
            update=ticket,
        )
        refresh = Refresh(
            searched=drawn.position[:searched],
            searches=fresh,
            valued=drawn.position,
            values=Values(value=value, version=np.full(len(value), planner.version)),
        )
        return Reanalysis(
            batch=Batch(
                step_id=drawn.step_id, weight=drawn.weight, frames=drawn.frames, targets=targets
            ),
            refresh=refresh if self._is_refresh_read and len(value) else None,
            metrics=self._metrics(int(drawn.wanted), plan) | self.cache.metrics(drawn.carried),
        )

    def draw(
        self, assign: Callable[[int, int, Select], Assignment], ticket: int
    ) -> tuple[Reanalysis, Frames]:
        """Reanalyze for a replay and a learner in this process, which then share one cache.

        The batch's observations serve until the next call.
        """
        if self._has_drawn:
            self.cache.release(0)
        select, self._has_drawn = partial(self._as_recipient.select, self.cache.promise(0)), True
        drawn = assign(ticket, self.planner.version, select)
        unpack = self.cache.admit(0, drawn.carried)
        return self.reanalyze(drawn, ticket, unpack), unpack(drawn.frames)

    def close(self) -> None:
        self.planner.close()

    def _metrics(self, wanted: int, plan: Plan) -> dict[str, float]:
        count, likeliest = len(plan.policy), plan.policy.argmax(axis=1)
        if self._spec.continuous:
            differs = (plan.candidates[np.arange(count), likeliest] != plan.action).any(1)
        else:
            differs = likeliest != plan.action
        metrics = self.planner.metrics() | {
            "batches_total": 1,
            "positions_total": wanted,
            "reused_positions_total": wanted - count,
            "simulations_total": count * self._config.search.simulations,
            "policy_mismatches_total": int(np.count_nonzero(differs)),
        }
        if count:
            metrics["search_gain"] = float((plan.improved_value - plan.network_value).mean())
        return metrics
