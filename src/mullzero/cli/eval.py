"""`mullzero eval`"""

import json
import sys
from argparse import Namespace
from contextlib import redirect_stdout

from mullzero.evaluation import Arena
from mullzero.player import Player
from mullzero.seeds import generator
from mullzero.versions import update_of
from mullzero.weights import StoredAgent


def run(arguments: Namespace) -> int:
    stored = StoredAgent.find(arguments.path, arguments.weights)
    config = stored.config
    player = Player(config, stored.spec, config.evaluator.model_copy(update={"device": "auto"}))
    player.load(stored.weights)
    with redirect_stdout(sys.stderr), Arena(config.env, stored.spec) as arena:
        # A stream that no part of training draws from, so the episodes are fresh.
        score = arena.score(player, arguments.episodes, generator(arguments.seed, "eval"))
    if arguments.json:
        report = {"mean_return": score.mean, "returns": score.returns}
        print(json.dumps(report | {"updates": update_of(stored.version)}))
    else:
        print(
            f"Mean return {score.mean:.5g} over {arguments.episodes} episodes of {config.env.id}."
        )
    return 0
