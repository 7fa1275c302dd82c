"""Apart from the tests, so that its subprocess starts without torch."""

import os
import time

import gymnasium
from agent.test_planning import Lock


class Brittle(Lock):
    """As a native engine may be, given a state that it never made."""

    def set_state(self, state):
        if state == b"abort":
            os.abort()
        if state == b"hang":
            time.sleep(1000)
        super().set_state(state)


def brittle():
    return gymnasium.wrappers.TimeLimit(Brittle(), 10)
