"""Simulations a second with Connect Four's rules, against OpenSpiel's MCTS bot.

The bot is set up as OpenSpiel's AlphaZero sets it up, with pUCT and a cache of evaluations. Both
call the same network in the same fast form, and start each trial with an empty cache.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyspiel
import torch
from open_spiel.python.algorithms import mcts
from rig import row

from mullzero.algorithm.parts import build_algorithm
from mullzero.envs import describe
from mullzero.envs.games.openspiel import read_state
from mullzero.envs.simulators import open_simulator
from mullzero.models.inference import SearchModel
from mullzero.planner import Planner
from mullzero.runs.completing import training_config
from mullzero.search.model import as_array

CPU = torch.device("cpu")
CASES = (1, 100, 9), (1, 600, 5), (256, 100, 1)  # positions, simulations, trials
OPENING_MOVES = 6  # too few to win


class NetworkEvaluator(mcts.Evaluator):
    def __init__(self, model: SearchModel) -> None:
        self._model, self._rng, self._cache = model, np.random.default_rng(0), {}

    def evaluate(self, state: Any) -> list[float]:
        value = self._infer(state)[0]
        return [-value, value] if state.current_player() else [value, -value]

    def prior(self, state: Any) -> list[tuple[int, float]]:
        return list(self._infer(state)[1])

    def _infer(self, state: Any) -> tuple[float, list[tuple[int, float]]]:
        seen, legal = read_state(state)
        if (key := seen.tobytes()) not in self._cache:
            _, root = self._model.begin(seen[None], self._rng)
            prior = np.exp(as_array(root.policy)[0, legal])
            moves = zip(state.legal_actions(), (prior / prior.sum()).tolist(), strict=True)
            self._cache[key] = float(root.value[0]), list(moves)
        return self._cache[key]


def measure() -> list[dict]:
    torch.set_num_threads(1)
    config, rng = training_config("openspiel/connect_four"), np.random.default_rng(0)
    spec, game, rows = describe(config.env), pyspiel.load_game("connect_four"), []
    algorithm = build_algorithm(config, spec)
    network = algorithm.network(device=CPU, seed=0)
    for parameter in network.parameters():  # heads start at zero, which would make trees even
        parameter.data += 0.03 * torch.from_numpy(rng.standard_normal(parameter.shape))
    weights = {name: x.numpy().copy() for name, x in network.inference_weights().items()}
    for count, simulations, trials in CASES:
        search = config.search.model_copy(update={"simulations": simulations})
        planner = Planner(spec, config.model, search, discount=1.0, device=CPU)
        planner.use_rules(open_simulator(config.env, spec, training=False))
        model = algorithm.model(network, planner.dtype, CPU)
        ours, theirs = [], []
        for trial in range(1 + trials):  # the first warms both up
            states = [_opening(game, rng) for _ in range(count)]
            planner.load(weights)
            ours.append(_rate(partial(_plan, planner, states)))
            some = states if trial else states[:1]
            theirs.append(_rate(partial(_bot, model, some, simulations)))
        name = f"{count} × {simulations} simulations"
        rate, bots = np.median(ours[1:]), np.median(theirs[1:])
        rows += [
            row(name, rate, "simulations/s"),
            row(f"{name}: OpenSpiel's bot", bots, "simulations/s"),
            row(name, rate / bots, "× OpenSpiel's bot", 2),
        ]
    return rows


def _opening(game: Any, rng: np.random.Generator) -> Any:
    state = game.new_initial_state()
    for _ in range(OPENING_MOVES):
        state.apply_action(int(rng.choice(state.legal_actions())))
    return state


def _plan(planner: Planner, states: list[Any]) -> int:
    inputs, legal = map(np.array, zip(*map(read_state, states), strict=True))
    found, _ = planner.search(inputs, legal, np.random.default_rng(0), states=states, explore=False)
    return int(found.visits.sum())


@torch.inference_mode()
def _bot(model: SearchModel, states: list[Any], simulations: int) -> int:
    bot = mcts.MCTSBot(
        states[0].get_game(),
        uct_c=2,
        max_simulations=simulations,
        evaluator=NetworkEvaluator(model),
        solve=False,
        random_state=np.random.RandomState(0),
        child_selection_fn=mcts.SearchNode.puct_value,
    )
    return sum(bot.mcts_search(state).explore_count for state in states)


def _rate(search: Callable[[], int]) -> float:
    start = time.process_time()
    return search() / (time.process_time() - start)
