"""Catch a falling ball.

From this folder: mullzero train environment:make budget.target_return=0.95
"""

import gymnasium
import numpy as np

ROWS, COLUMNS = 7, 5


class Catch(gymnasium.Env):
    """A catch pays 1 and a miss -1, so random play averages -0.6 and perfect play 1."""

    observation_space = gymnasium.spaces.MultiDiscrete([ROWS, COLUMNS, COLUMNS])
    action_space = gymnasium.spaces.Discrete(3, start=-1)  # left, stay, right

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.ball, self.paddle = 0, self.np_random.integers(COLUMNS), COLUMNS // 2
        return np.array([self.row, self.ball, self.paddle]), {}

    def step(self, action):
        self.row += 1
        self.paddle = min(max(self.paddle + action, 0), COLUMNS - 1)
        landed = self.row == ROWS - 1
        reward = landed * (1 if self.paddle == self.ball else -1)
        return np.array([self.row, self.ball, self.paddle]), reward, landed, False, {}

    def render(self):
        picture = np.zeros((ROWS, COLUMNS, 3), np.uint8)
        picture[-1, self.paddle] = (80, 160, 255)
        picture[self.row, self.ball] = (255, 200, 60)
        return picture.repeat(32, axis=0).repeat(32, axis=1)


def make():
    return Catch()
