"""What a seed stands for: the settings of a run, and the faults that it meets."""

import random
from dataclasses import dataclass
from pathlib import Path

STEPS, UPDATES = 2112, 128
STORE_SECONDS = 1.0
EVERYONE = "everyone"
DISKS = ("param_server", "replay", "learner")

SCHEMES = {
    "paced": (),
    "free": ("pace.scheme=free",),
    "rounds": ("pace.scheme=rounds", "pace.round_steps=64"),
    "gradients": ("learner.async_gradients=true",),
    "ranks": ("learner.replicas=2",),
    "single": (),
}
SETTINGS = 4 * len(SCHEMES)
"""So many seeds in a row have every scheme, with direct weights and the store on and off."""

_HOSTS = (*DISKS, "evaluator", "actor-0", "actor-1", "reanalyzer-0", "reanalyzer-1")
_RUN = (
    *("soak.environment:Numbered", f"budget.env_steps={STEPS}", "budget.warmup_steps=64"),
    *("budget.updates_per_step=0.0625", "pace.slack=4", "replay.lease_seconds=2"),
    *("learner.batch_size=8", "learner.checkpoint_seconds=0.5", "search.simulations=2"),
    *("model.latent_size=8", "model.hidden_size=8", "targets.td_steps=2", "targets.unroll_steps=2"),
    *("actor.replicas=2", "actor.environments=2", "actor.weights_interval=2"),
    *("reanalyzer.replicas=2", "reanalyzer.weights_interval=4"),
    *("evaluator.episodes=2", "evaluator.weights_interval=16"),
)
_LONG_OUTAGES = 0.08  # their share; they outlast a connection's keepalive


@dataclass(frozen=True)
class Fault:
    step: int  # it is due once actors have seen so many acknowledged
    delay: float  # and this long after the fault before it
    kind: str  # kill, pause, partition or disk
    host: str
    seconds: float  # of a pause or a partition
    peer: str  # whom a partition keeps the host's packets from


@dataclass(frozen=True)
class Plan:
    seed: int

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

    def source(self, store: Path) -> list[str]:
        words = [*_RUN, *SCHEMES[self.scheme], f"seed={self.seed}"]
        words += [f"learner.direct_weights={self.direct}"]
        stored = [f"store.url={store.as_uri()}", f"store.seconds={STORE_SECONDS}"]
        return words + stored * self.store

    def faults(self, count: int) -> list[Fault]:
        """They come in bursts, so that they overlap, and the run goes on between those."""
        rng = random.Random(self.seed)
        bursts = [*(rng.randrange(1, STEPS) for _ in range(count // 3)), STEPS]
        return [self._fault(step, rng) for step in sorted(rng.choices(bursts, k=count))]

    def _fault(self, step: int, rng: random.Random) -> Fault:
        is_alone = len(self.hosts) == 1
        if self.store:
            disks = [*self.hosts] if is_alone else [*DISKS, EVERYONE]
        else:  # The run then has to do all again, and cannot do without its record.
            disks = ["replay", "learner"] if step < STEPS / 5 and not is_alone else []
        weights = {"kill": 3, "pause": 3, "partition": 3 * (not is_alone), "disk": 2 * bool(disks)}
        (kind,) = rng.choices(list(weights), list(weights.values()))
        host = rng.choice(disks if kind == "disk" else self.hosts)
        others = [other for other in self.hosts if other != host]
        peer = rng.choice(others) if others and rng.random() < 0.5 else EVERYONE
        seconds = rng.uniform(12, 16) if rng.random() < _LONG_OUTAGES else rng.uniform(0.1, 3)
        return Fault(step, rng.uniform(0, 1), kind, host, seconds, peer)
