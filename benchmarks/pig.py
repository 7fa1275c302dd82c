"""A run's share of wins at Pig against the optimal policy, which value iteration gives.

    mullzero train "openspiel/pig(winscore=50)" budget.env_steps=1200000 --run-dir RUN
    python benchmarks/pig.py RUN [--games 4000] [--simulations 0 16 100]

Each run of dice is played from both seats, so the optimal policy itself wins exactly a half.
`expected` is that half less what each of the agent's moves threw away: the same share, with far
less of the dice's noise.
"""

import argparse
import json
import random
from typing import Any

import numpy as np

import mullzero
from mullzero.data.records import Array
from mullzero.envs.games.openspiel import load_game
from mullzero.runs.stored_agent import StoredAgent


def optimal_chances(goal: int, sides: int) -> Array:
    """The mover's chance to win by rolling and by holding: [its score, the other's, total, 2]."""
    own, other, total = np.ogrid[:goal, :goal, : goal + sides]
    wins = np.full((goal, goal, goal + sides), 0.5)
    while True:
        passed = 1 - wins[:, :, 0].T  # to the other, by both scores
        onward = sum(np.roll(wins, -face, 2) for face in range(2, sides + 1))
        held = passed[np.minimum(own + total, goal - 1), other]
        chances = np.stack([(passed[:, :, None] + onward) / sides, held], -1)
        chances[np.broadcast_to(own + total >= goal, wins.shape)] = 1
        wins, before = chances.max(-1), wins
        if abs(wins - before).max() < 1e-9:
            return chances


def play(agent: Any, game: Any, chances: Array, games: int) -> dict[str, float]:
    states = [game.new_initial_state() for _ in range(games)]
    dice, regrets = [random.Random(i // 2) for i in range(games)], np.zeros(games)

    def options(state: Any) -> Array:
        total, *scores = np.reshape(state.observation_tensor(0), (3, -1)).argmax(1)
        mover = state.current_player()
        return chances[scores[mover], scores[1 - mover], total]

    while going := [i for i, state in enumerate(states) if not state.is_terminal()]:
        own = [i for i in going if states[i].current_player() == i % 2]
        moves = dict(zip(own, agent.act([states[i] for i in own]) if own else (), strict=True))
        for i in going:
            state, worths = states[i], options(states[i])
            best = max(state.legal_actions(), key=worths.__getitem__)
            regrets[i] += worths[best] - worths[move := moves.get(i, best)]
            state.apply_action(int(move))
            if state.is_chance_node():
                state.apply_action(dice[i].choice(state.legal_actions()))
    won = np.array([state.returns()[i % 2] > 0 for i, state in enumerate(states)])
    pairs, lost = won.reshape(-1, 2).mean(1), regrets.reshape(-1, 2).mean(1)
    return {
        "won": won.mean(),
        "won_margin": 1.96 * pairs.std() / len(pairs) ** 0.5,
        "expected": 0.5 - regrets.mean(),
        "expected_margin": 1.96 * lost.std() / len(lost) ** 0.5,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--games", type=int, default=4000)
    parser.add_argument("--simulations", type=int, nargs="+", default=[None])
    parser.add_argument("--weights", choices=["best", "latest"], default="best")
    arguments = parser.parse_args()
    game = load_game(StoredAgent.find(arguments.run).config.env)
    rules = game.get_parameters()
    chances = optimal_chances(rules["winscore"], rules["diceoutcomes"])
    for count in arguments.simulations:
        agent = mullzero.load_agent(arguments.run, weights=arguments.weights, simulations=count)
        found = play(agent, game, chances, arguments.games + arguments.games % 2)
        print(json.dumps({"simulations": count} | {k: round(x, 4) for k, x in found.items()}))


if __name__ == "__main__":
    main()
