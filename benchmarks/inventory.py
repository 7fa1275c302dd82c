"""An inventory with lost sales, and a run's distance from the optimum of dynamic programming.

    cd benchmarks
    mullzero train inventory:LostSales search.model=rules budget.env_steps=30000 --run-dir RUN
    python inventory.py RUN [--episodes 200] [--simulations 0 16 100]

`expected` is the optimum less what each of the agent's orders threw away: its mean return, with
far less of the demand's noise. The optimum knows the period, which the agent is not shown.
"""

import argparse
import json
import math
from typing import Any

import gymnasium
import numpy as np

import mullzero
from mullzero.data.records import Array

PERIODS, ORDERS, MEAN_DEMAND, PENALTY = 100, 11, 5, 9
START = 8, 5
_MOST_STOCK, _MOST_DEMAND = 120, 40


class LostSales(gymnasium.Env[Array, int]):
    """An order can be sold two periods later. A unit left over costs 1, and one that lacks 9."""

    observation_space = gymnasium.spaces.Box(0, np.inf, (2,))
    action_space = gymnasium.spaces.Discrete(ORDERS)

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = (*START, 0)
        return np.array(START, np.float32), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        stock, arriving, period = self.state
        spare = stock - int(self.np_random.poisson(MEAN_DEMAND))
        self.state = max(spare, 0) + arriving, int(action), period + 1
        cost, is_over = max(spare, -PENALTY * spare), period + 1 == PERIODS
        return np.array(self.state[:2], np.float32), -float(cost), False, is_over, {}

    def get_state(self) -> tuple[int, int, int]:
        return self.state

    def set_state(self, state: tuple[int, int, int]) -> None:
        self.state = state


def optimal_returns() -> Array:
    """Of each order, by period, stock and what is arriving."""
    shares = np.array([MEAN_DEMAND**d / math.factorial(d) for d in range(_MOST_DEMAND)])
    shares /= shares.sum()
    spare = np.arange(_MOST_STOCK)[:, None] - np.arange(_MOST_DEMAND)
    cost = np.maximum(spare, -PENALTY * spare) @ shares
    stocks = (spare.clip(0)[:, None] + np.arange(ORDERS)[:, None]).clip(max=_MOST_STOCK - 1)
    returns = np.zeros((PERIODS + 1, _MOST_STOCK, ORDERS, ORDERS))
    for period in reversed(range(PERIODS)):
        later = returns[period + 1].max(-1)[stocks]  # [stock, arriving, demand, order]
        returns[period] = shares @ later - cost[:, None, None]
    return returns


def play(agent: Any, returns: Array, episodes: int) -> dict[str, float]:
    envs = [LostSales() for _ in range(episodes)]
    seen = np.array([env.reset(seed=seed)[0] for seed, env in enumerate(envs)])
    earned, regrets = np.zeros((2, episodes))
    for period in range(PERIODS):
        orders = agent.act(seen, env=envs)
        options = returns[period, *seen.astype(int).clip(max=_MOST_STOCK - 1).T]
        regrets += options.max(1) - options[np.arange(episodes), orders]
        for i, env in enumerate(envs):
            seen[i], reward, *_ = env.step(orders[i])
            earned[i] += reward
    optimum = returns[0, *START].max()
    return {
        "mean_return": earned.mean(),
        "mean_return_margin": 1.96 * earned.std() / episodes**0.5,
        "optimum": optimum,
        "expected": optimum - regrets.mean(),
        "expected_margin": 1.96 * regrets.std() / episodes**0.5,
        "percent_over": 100 * regrets.mean() / -optimum,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--simulations", type=int, nargs="+", default=[None])
    parser.add_argument("--weights", choices=["best", "latest"], default="best")
    arguments = parser.parse_args()
    returns = optimal_returns()
    for count in arguments.simulations:
        agent = mullzero.load_agent(arguments.run, weights=arguments.weights, simulations=count)
        found = play(agent, returns, arguments.episodes)
        print(json.dumps({"simulations": count} | {k: round(x, 2) for k, x in found.items()}))


if __name__ == "__main__":
    main()
