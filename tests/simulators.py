"""Environments with the habits of real simulators."""

import ctypes
import itertools
import os
import random
import socket
import subprocess
import threading
import time
from pathlib import Path
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces


class Walk(gymnasium.Env):
    """Shows its step and a number that follows from its seed. Every step pays the same."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=6, pay=1.0):
        self.length, self.pay = length, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        return self.observe(), self.pay, self.time == self.length, False, {"time": self.time}

    def observe(self):
        return np.float32([self.time, self.draw()])

    def draw(self):
        return self.np_random.random()


class Flaky(Walk):
    """An instance breaks for good at its step number `lasts`, by raising or by killing itself."""

    def __init__(self, lasts=28, dies=False, **keywords):
        super().__init__(**keywords)
        self.left, self.dies = lasts, dies

    def step(self, action):
        self.left -= 1
        if self.left <= 0:
            if self.dies:
                os.kill(os.getpid(), 9)
            raise ConnectionError("the simulator hung up")
        return super().step(action)

    def close(self):
        if self.left <= 0:
            raise ConnectionError("there is nothing to close")


class Seated(Walk):
    """Takes one of a few seats, which are sockets in `folder`, and keeps a diary there."""

    def __init__(self, folder, seats=1, **keywords):
        super().__init__(**keywords)
        self.diary, self.thread = Path(folder, "diary"), threading.get_ident()
        self.seat = socket.socket(socket.AF_UNIX)
        for seat in range(seats):
            try:
                self.seat.bind(f"\0{Path(folder).stat().st_ino}-{seat}")
                return self.note("built")
            except OSError:
                continue
        self.seat.close()
        raise ConnectionRefusedError("every seat is taken")

    def step(self, action):
        assert threading.get_ident() == self.thread, "an OpenGL context belongs to one thread"
        return super().step(action)

    def close(self):
        self.seat.close()
        self.note("closed")

    def note(self, event):
        with self.diary.open("a") as diary:
            print(event, file=diary)


class Meeting(Walk):
    """A step ends only once `company` instances have begun theirs."""

    def __init__(self, folder, company):
        super().__init__(length=1)
        self.folder, self.company = Path(folder), company

    def step(self, action):
        (self.folder / str(os.getpid())).touch()
        while len(list(self.folder.iterdir())) < self.company:
            time.sleep(0.01)
        *result, info = super().step(action)
        return *result, info | {"handle": threading.Lock()}


class Blocking(Walk):
    """Its first step keeps the interpreter's lock. It may first start an engine, and say whose."""

    def __init__(self, seconds, pids=None):
        super().__init__()
        self.seconds, self.pids = seconds, pids

    def step(self, action):
        if self.pids:
            engine = subprocess.Popen(["sleep", "600"])
            Path(self.pids).write_text(f"{os.getpid()} {engine.pid}")
        ctypes.PyDLL(None).usleep(int(self.seconds * 1e6))
        self.seconds = 0
        return super().step(action)


class SharedClock(Walk):
    clock: ClassVar = [0]
    time = property(lambda self: self.clock[0], lambda self, time: self.clock.__setitem__(0, time))


class SharedClockAndNoSeed(SharedClock):
    def draw(self):
        return random.SystemRandom().random()


class SharedScore(Walk):
    """Only its rewards give it away."""

    score: ClassVar = [0]

    def reset(self, *, seed=None, options=None):
        self.score[0] = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.pay = self.score[0] = self.score[0] + 1
        return super().step(action)


class Unseedable(Walk):
    def draw(self):
        return random.SystemRandom().random() < 0.1


class GloballyRandom(Walk):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        return super().reset(seed=seed)

    def draw(self):
        return np.random.random() + random.random()


class Curriculum(Walk):
    """Its level rises with every third episode, whatever the seed."""

    def __init__(self):
        super().__init__()
        self.episodes = itertools.count()

    def reset(self, *, seed=None, options=None):
        self.level = next(self.episodes) // 3
        return super().reset(seed=seed)

    def draw(self):
        return self.level
