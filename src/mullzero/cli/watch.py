"""`mullzero watch`"""

import io
import os
import signal
import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing, redirect_stderr, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tensorboard import program
from tensorboard.plugins.core.core_plugin import CorePluginLoader
from tensorboard.plugins.image.images_plugin import ImagesPlugin
from tensorboard.plugins.metrics.metrics_plugin import MetricsPlugin
from tensorboard.plugins.scalar.scalars_plugin import ScalarsPlugin

from mullzero.cli.arguments import X_SCALARS
from mullzero.errors import UsageError
from mullzero.experiments.drawing import is_sweep
from mullzero.experiments.watching.charts import Charts, runs_below
from mullzero.experiments.watching.films import Films
from mullzero.rpc.addresses import split_address

_LOOK_SECONDS = 1


def run(arguments: Namespace) -> int:
    paths = [Path(os.path.abspath(path)) for path in arguments.paths]  # noqa: PTH100 - keeps links
    for path in arguments.paths:
        if not (path.is_dir() and (any(runs_below(path)) or is_sweep(path))):
            raise UsageError(
                f"{path} holds no run. Give a folder that `mullzero train` or `sweep` made, or a "
                "folder of those."
            )
    host, port = split_address(arguments.listen) if arguments.listen else ("127.0.0.1", None)
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda *_: sys.exit())
    tell, watched = partial(print, flush=True), dict[Path, Charts]()
    with (
        suppress(KeyboardInterrupt),
        TemporaryDirectory(prefix="mullzero-watch-") as scratch,
        closing(Films(Path(scratch), tell)) as films,
    ):
        (events := Path(scratch, "events")).mkdir()
        look = partial(_look, paths, watched, events, X_SCALARS[arguments.x])
        look()
        tell(f"TensorBoard is at {_serve(events, host, port)} until you press Ctrl-C.")
        while True:
            if arguments.film:
                films.update(watched.values())
            time.sleep(_LOOK_SECONDS)
            look()
    return 0


def _look(paths: Sequence[Path], watched: dict[Path, Charts], events: Path, x: str) -> None:
    """Runs are named by their paths from what all the folders have in common."""
    root = Path(os.path.commonpath(paths))
    for found in (found for path in paths for found in runs_below(path)):
        if found not in watched:
            name = found.name if found == root else found.relative_to(root)
            watched[found] = Charts(found, events / name, x)
        watched[found].update()


def _serve(events: Path, host: str, port: int | None) -> str:
    """On a thread. Without a port, it takes the first free one from 6006."""
    board = program.TensorBoard([CorePluginLoader(), MetricsPlugin, ScalarsPlugin, ImagesPlugin])
    board.configure(logdir=str(events), host=host, port=port, reload_interval=_LOOK_SECONDS)
    try:
        with redirect_stderr(io.StringIO()):  # It tells of flags that this command lacks.
            return str(board.launch())
    except (program.TensorBoardServerException, OSError, SystemExit) as error:
        raise UsageError(
            f"Cannot listen on {host}: {error}. Give another --listen HOST:PORT."
        ) from None
