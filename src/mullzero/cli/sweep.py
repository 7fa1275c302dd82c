"""`mullzero sweep`"""

import os
import shlex
from argparse import Namespace

from mullzero.api import sweep
from mullzero.base.logs import start_logging
from mullzero.errors import EXIT_INTERRUPTED, MullZeroError
from mullzero.services.launcher.progress import Progress


def _is_override(word: str) -> bool:
    """A source may hold "=" too: a file's name, or a game's parameters in brackets."""
    key, equals, _ = word.partition("=")
    return bool(equals) and "(" not in key and not os.path.isfile(word)  # noqa: PTH113


def run(arguments: Namespace) -> int:
    start_logging("%(message)s")
    words = arguments.words
    overrides = list(filter(_is_override, words))
    try:
        runs = sweep(
            [word for word in words if word not in overrides],
            overrides,
            grid=arguments.grid,
            ranges=arguments.range,
            trials=arguments.trials,
            seeds=arguments.seeds,
            jobs=arguments.jobs,
            out=arguments.out,
            episodes=arguments.episodes,
            single_process=arguments.single_process,
        )
    except KeyboardInterrupt:
        Progress().tell("Stopped. The same command resumes the sweep.")
        return EXIT_INTERRUPTED
    Progress().tell(f"Next: mullzero report {shlex.quote(str(arguments.out))}")
    unscored = sum(run["score"] is None for run in runs)
    if arguments.trials and unscored == len(runs):
        raise MullZeroError("Every trial failed. Fix the cause, and search in another --out.")
    if unscored and not arguments.trials:
        raise MullZeroError(
            f"{unscored} of {len(runs)} runs did not finish. The same command tries them again."
        )
    return 0
