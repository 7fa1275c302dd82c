"""Whole runs in one process, which a seed decides entirely."""

import numpy as np
import pytest
import toy_games

import mullzero


@pytest.mark.parametrize("game", ["LastLoses", "ExtraTurns"])
def test_an_agent_reaches_the_minimax_values_and_moves(game, tmp_path):
    keys = {"budget.env_steps": 10_000, "learner.batch_size": 64}
    mullzero.train(f"toy_games:{game}", keys, run_dir=tmp_path, single_process=True, quiet=True)
    agent = mullzero.load_agent(tmp_path, weights="latest", simulations=16)
    rules = getattr(toy_games, game)
    for pile in range(1, toy_games.LARGEST_PILE + 1):
        thought, worths = agent.explain(rules.view(pile)), rules.minimax(pile)
        assert worths[thought.action] == max(worths)
        assert thought.value == pytest.approx(max(worths), abs=0.25)
        assert thought.network_value == pytest.approx(max(worths), abs=0.25)
        is_own, left = True, pile
        line = zip(thought.line, thought.line_is_own, thought.line_rewards, strict=True)
        for move, said_own, said_reward in line:
            assert move < left, "The line has an illegal move, or goes on after the end."
            reward, again = rules.rules(left := left - move - 1, move)
            assert said_own == is_own
            assert said_reward == pytest.approx(reward * np.where(is_own, 1, -1), abs=0.25)
            is_own ^= not again
