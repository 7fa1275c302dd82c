"""Made-up episodes whose every frame says where it belongs, and a way to get them into replay."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np

from mullzero.config import load_config
from mullzero.data.frames import pack_frame
from mullzero.data.layout import Layout
from mullzero.data.records import Chunk, Steps
from mullzero.data.versions import ABSENT
from mullzero.services.replay.replay import Replay
from mullzero.spec import EnvSpec

ACTIONS = 3


def make_spec(stack=1, continuous=False, size=2):
    return EnvSpec(
        frame_shape=(size,), frame_stack=stack, action_size=ACTIONS, continuous=continuous
    )


def make_config(**overrides):
    """Keys are dotted, with `__` for the dot. Nobody waits, and rewards are not scaled."""
    keys = {
        "pace.scheme": "free",
        "budget.env_steps": 100_000,
        "budget.warmup_steps": 0,
        "env.reward_scale": 1.0,
        "learner.batch_size": 4,
        "actor.environments": 1,
        "reanalyzer.ratio": 1.0,
        "targets.value": "sarsa",
        "targets.td_steps": 3,
        "targets.unroll_steps": 2,
        "targets.discount": 0.9,
    }
    if overrides.get("search__model") == "rules":
        del keys["targets.unroll_steps"]
    keys |= {name.replace("__", "."): value for name, value in overrides.items()}
    return load_config("cartpole", keys)


@dataclass
class Episode:
    """Its frame at time t is (number, t)."""

    number: int
    rewards: list
    ending: str | None  # "terminated", "truncated", or None for one that stays open
    ids: list = field(default_factory=list)  # of the steps sent so far

    def action(self, t):
        return (self.number + t) % ACTIONS

    def state(self, t):
        """Of many lengths, and ending in zeros, which a NumPy string would drop."""
        return bytes([self.number, t]) + bytes(t)

    @property
    def is_closed(self):
        return self.ending is not None and len(self.ids) == len(self.rewards)


class Sender:
    """Stands in for an actor."""

    def __init__(self, config, spec, folder):
        self.config, self.spec, self.folder = config, spec, folder
        self.replay = Replay(config, spec, folder, "run")
        self.layout = Layout(config, spec)
        self.sequence = 0
        self.steps = []  # (episode, t), by step id

    def chunk(self, episodes):
        """The next step of each of `episodes`, in which one may appear many times."""
        steps, opened = self.layout.zeros(Steps, len(episodes)), []
        steps.legal[:] = True
        steps.version[:] = steps.values.version[:] = steps.searches.version[:] = ABSENT
        for row, episode in enumerate(episodes):
            t = len(episode.ids)
            episode.ids.append(len(self.steps))
            self.steps.append((episode, t))
            steps.episode[row], steps.reward[row] = episode.number, episode.rewards[t]
            steps.action[row] = episode.action(t) / (ACTIONS if self.spec.continuous else 1)
            steps.next_frame[row] = self._frame(episode.number, t + 1)
            if steps.state is not None:
                steps.state[row] = episode.state(t)
            if episode.is_closed:
                getattr(steps, episode.ending)[row] = True
            if t == 0:
                opened.append(episode.number)
        first = [[self._frame(n, 0)] * self.spec.frame_stack for n in opened]
        return Chunk(
            steps=steps,
            opened=np.array(opened, np.int64),
            opening_frames=np.array(first, object).reshape(-1, self.spec.frame_stack),
        )

    def _frame(self, number, t):
        return pack_frame(np.resize([number, t], self.spec.frame_shape), self.spec)

    def append(self, chunk, actor="actor", now=0):
        lease = self.replay.lease(actor, len(chunk.steps.episode), now)
        self.sequence += 1
        self.replay.append(actor, lease.token, self.sequence, chunk)

    def send(self, *episodes):
        """All that is left of each, one episode after another."""
        self.append(self.chunk([e for e in episodes for _ in e.rewards[len(e.ids) :]]))

    def restart(self, config=None):
        self.replay.close()
        self.replay = Replay(config or self.config, self.spec, self.folder, "run")


def look_into(replay, draw):
    """All that replay holds of a draw's steps and their look-ahead. A number draws for a ticket."""
    draw = replay._draw(draw) if isinstance(draw, int) else draw
    ring, (path, frames, fields) = replay._ring, replay._contexts._look_ahead(draw)
    unroll = fields["action"].shape[1]
    unrolled = path[:, : unroll + 1] >> 1
    return SimpleNamespace(
        **fields,
        position=ring.positions(path),
        frames=ring.frames.take(np.hstack([frames, path[:, unroll:-1] >> 1])),
        legal=ring.steps.legal.take(unrolled, axis=0),
        values=ring.values.take(path),
        searches=ring.steps.searches.take(unrolled),
    )


def random_episodes(rng, count, longest=14):
    return [
        Episode(
            number,
            rng.normal(size=rng.integers(1, longest)).astype(np.float32).tolist(),
            rng.choice(["terminated", "truncated", None], p=[0.45, 0.45, 0.1]),
        )
        for number in range(count)
    ]


def random_chunks(rng, episodes, side_by_side=3, largest=9):
    """Lists for `Sender.chunk`, with the episodes interleaved and cut anywhere."""
    waiting, playing, order = [[e] * len(e.rewards) for e in episodes], [], []
    while waiting or playing:
        while waiting and len(playing) < side_by_side:
            playing.append(waiting.pop(0))
        order.append(playing[rng.integers(len(playing))].pop())
        playing = [steps for steps in playing if steps]
    while order:
        size = rng.integers(1, largest)
        yield order[:size]
        order = order[size:]
