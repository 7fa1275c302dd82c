"""The episodes of `mullzero eval`, on which a sweep scores its runs too."""

from pathlib import Path

import numpy as np

from mullzero.agent.agent import load_planner
from mullzero.agent.evaluation import EpisodeRunner
from mullzero.agent.opponents import load_opponent, needs_states
from mullzero.base.seeds import generator
from mullzero.runs.stored_agent import StoredAgent


def fresh_episodes(seed: int = 0) -> np.random.Generator:
    """No part of training draws from this stream."""
    return generator(seed, "eval")


def score_run(run_dir: Path, episodes: int) -> dict[str, float]:
    """The mean returns of the `best` and the `latest` weights."""
    agents = {slot: StoredAgent.find(run_dir, slot) for slot in ("best", "latest")}
    players = {slot: (each.version, each.policy_alone) for slot, each in agents.items()}
    scores = {}
    for player, stored in dict(zip(players.values(), agents.values(), strict=True)).items():
        config, spec = stored.config, stored.spec
        planner = load_planner(stored, None, config.evaluator.device, config.env)
        opponent = load_opponent(config.evaluator.opponent, config.env, spec)
        with EpisodeRunner(config.env, spec, states=needs_states(config, opponent)) as runner:
            scores[player] = runner.score(planner, episodes, fresh_episodes(), opponent).mean
    return {slot: scores[player] for slot, player in players.items()}
