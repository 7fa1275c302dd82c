"""What a seed stands for: the settings of a run, and the faults that it meets."""

import random
from dataclasses import dataclass
from pathlib import Path

from soak.network import EVERYONE

STORE_SECONDS = 1.0
SCHEMES = {
    "paced": (),
    "free": ("pace.scheme=free",),
    "rounds": ("pace.scheme=rounds", "pace.round_steps=32"),
    "gradients": ("learner.async_gradients=true",),
    "ranks": ("learner.replicas=2",),
    "single": (),
}
SETTINGS = 4 * len(SCHEMES)
"""So many seeds in a row have every scheme, with direct weights and the store on and off."""
TINY = (
    *("soak.environment:Unique", "budget.warmup_steps=32", "budget.updates_per_step=0.0625"),
    *("pace.slack=4", "replay.lease_seconds=2", "search.simulations=2"),
    *("learner.batch_size=8", "learner.checkpoint_seconds=0.5", "learner.device=cpu"),
    *("model.latent_size=8", "model.hidden_size=8", "targets.td_steps=2", "targets.unroll_steps=2"),
    *("actor.replicas=2", "actor.environments=4", "actor.weights_interval=2"),
    *("reanalyzer.replicas=2", "reanalyzer.weights_interval=4"),
    *("evaluator.episodes=1", "evaluator.confirm_episodes=2", "evaluator.weights_interval=8"),
)

_DISKS = ("param_server", "replay", "learner")
_HOSTS = (*_DISKS, "evaluator", "actor-0", "actor-1", "reanalyzer-0", "reanalyzer-1")
_LONG_OUTAGES = 0.08  # their share; they outlast a connection's keepalive
_BURST_FAULTS = 3  # on average


@dataclass(frozen=True)
class Fault:
    step: int  # it is due once actors have sent so many
    delay: float  # and this long after the fault before it
    kind: str  # kill, pause, partition or disk
    host: str
    seconds: float  # of a pause or a partition
    peer: str  # whom a partition keeps the host's bytes from


@dataclass(frozen=True)
class Plan:
    seed: int
    fault_count: int

    @property
    def scheme(self) -> str:
        return list(SCHEMES)[self.seed % len(SCHEMES)]

    @property
    def direct(self) -> bool:
        return bool(self.seed // len(SCHEMES) & 1)

    @property
    def store(self) -> bool:
        return bool(self.seed // len(SCHEMES) & 2)

    @property
    def hosts(self) -> tuple[str, ...]:
        return ("train",) if self.scheme == "single" else _HOSTS

    @property
    def updates(self) -> int:
        return 2 * (self.fault_count // 2 + 2)

    @property
    def steps(self) -> int:
        return 32 + 16 * self.updates

    def source(self, store: Path) -> list[str]:
        words = [*TINY, *SCHEMES[self.scheme], f"seed={self.seed}"]
        words += [f"budget.env_steps={self.steps}", f"learner.direct_weights={self.direct}"]
        stored = [f"store.url={store.as_uri()}", f"store.seconds={STORE_SECONDS}"]
        return words + stored * self.store

    def faults(self) -> list[Fault]:
        """They come in bursts, so that they overlap. The last is as the run ends."""
        rng, count = random.Random(self.seed), self.fault_count
        bursts = [*rng.sample(range(1, self.steps), count // _BURST_FAULTS), self.steps]
        return [self._fault(step, rng) for step in sorted(rng.choices(bursts, k=count))]

    def _fault(self, step: int, rng: random.Random) -> Fault:
        is_alone = len(self.hosts) == 1
        weights = {"kill": 3, "pause": 3, "partition": 3 * (not is_alone), "disk": 2 * self.store}
        (kind,) = rng.choices(list(weights), list(weights.values()))
        host = rng.choice((*_DISKS, EVERYONE) if kind == "disk" and not is_alone else self.hosts)
        others = [other for other in self.hosts if other != host]
        peer = rng.choice(others) if others and rng.random() < 0.5 else EVERYONE
        if peer != EVERYONE and not {host, peer} & {*_DISKS}:  # those two never talk
            peer = "param_server"
        seconds = rng.uniform(12, 16) if rng.random() < _LONG_OUTAGES else rng.uniform(0.1, 3)
        return Fault(step, rng.uniform(0, 1), kind, host, seconds, peer)
