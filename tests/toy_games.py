"""Games on a pile of sticks, in the form of PettingZoo's AEC environments."""

import functools

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

LARGEST_PILE, MOVES = 9, 3


class Sticks:
    """Move m takes m + 1 sticks. The pile, and who begins, are drawn."""

    possible_agents = ("left", "right")

    @staticmethod
    def rules(pile, move):
        """Given what is left: the mover's reward, and whether it moves again."""
        raise NotImplementedError

    @staticmethod
    def view(pile):
        mask = np.arange(MOVES) < pile
        seen = np.eye(LARGEST_PILE + 1, dtype=np.float32)[pile]
        return {"observation": seen, "action_mask": mask.astype(np.int8)}

    @classmethod
    @functools.cache
    def minimax(cls, pile):
        """The worth of each legal move to the one who makes it."""
        worths = []
        for move in range(min(MOVES, pile)):
            reward, again = cls.rules(left := pile - move - 1, move)
            worths.append(reward + (1 if again else -1) * max(cls.minimax(left), default=0))
        return worths

    def observation_space(self, agent):
        return Dict(observation=Box(0, 1, (LARGEST_PILE + 1,)), action_mask=MultiBinary(MOVES))

    def action_space(self, agent):
        return Discrete(MOVES)

    def reset(self, seed=None):
        if seed is not None or not hasattr(self, "rng"):
            self.rng = np.random.default_rng(seed)
        self.pile = int(self.rng.integers(1, LARGEST_PILE + 1))
        self.agent_selection = self.possible_agents[self.rng.integers(2)]
        self.infos = {agent: {} for agent in self.possible_agents}
        self.truncations = dict.fromkeys(self.possible_agents, False)

    def observe(self, agent):
        return self.view(self.pile)

    def step(self, move):
        assert move < self.pile
        self.pile -= move + 1
        reward, again = self.rules(self.pile, move)
        (other,) = set(self.possible_agents) - {mover := self.agent_selection}
        self.rewards = {mover: reward, other: -reward}
        self.terminations = dict.fromkeys(self.possible_agents, self.pile == 0)
        self.agent_selection = mover if again else other

    def close(self):
        pass


class LastLoses(Sticks):
    @staticmethod
    def rules(pile, move):
        return -(pile == 0), False


class ExtraTurns(Sticks):
    """Two sticks cost a point and give another turn. Three earn a point, and the last one two."""

    @staticmethod
    def rules(pile, move):
        return (0, -1, 1)[move] + 2 * (pile == 0), move == 1


class BothWin(LastLoses):
    def step(self, move):
        super().step(move)
        self.rewards = dict.fromkeys(self.possible_agents, float(self.pile == 0))


class ThreePlayers(LastLoses):
    possible_agents = ("left", "middle", "right")


class AtOnce(LastLoses):
    metadata = {"is_parallelizable": True}  # noqa: RUF012


def turns_and_mirrors(board, policy):
    """Of OpenSpiel's tic-tac-toe."""
    for turns in range(4):
        image, moves = np.rot90(board, turns, (1, 2)), np.rot90(policy.reshape(3, 3), turns)
        yield image, moves.ravel()
        yield image[..., ::-1], moves[:, ::-1].ravel()


def blurs(board, policy):
    return [(board // 2, policy)]
