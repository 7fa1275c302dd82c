"""Search with your own model: here, the exact rules of a take-away game for two.

Players take 1 to 3 stones in turn, and whoever takes the last one wins. The model knows the rules
but has no opinion on positions or moves. The search finds the trick: leave a multiple of 4.
"""

import numpy as np
import torch
from torch import Tensor

from mullzero.search import Prediction, SearchConfig, search


def predict(stones: Tensor, reward: Tensor) -> Prediction:
    count = len(stones)
    return Prediction(
        state=(stones,), value=torch.zeros(count), policy=torch.zeros(count, 3), reward=reward
    )


def model(state: tuple[Tensor, ...], action: Tensor) -> Prediction:
    (stones,) = state
    left = (stones - (action + 1)).clamp(min=0)
    return predict(left, reward=((stones > 0) & (left == 0)).float())


piles = np.array([2, 5, 6, 7])
result = search(
    model,
    predict(torch.from_numpy(piles), reward=torch.zeros(len(piles))),
    SearchConfig(simulations=64),
    discount=-1,  # what is good for one player is bad for the other
    legal=np.arange(1, 4) <= piles[:, None],
    explore=False,
)
for root, pile in enumerate(piles):
    take, worth = result.action[root] + 1, result.q_values[root, result.action[root]]
    print(f"From {pile} stones take {take}. It is worth {worth:+.2f}.")
