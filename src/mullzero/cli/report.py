"""`mullzero report`"""

from argparse import Namespace

from rich.console import Console

from mullzero.experiments import tables
from mullzero.experiments.gathering import gather
from mullzero.experiments.report import Report

_WRITERS = {"json": tables.as_json, "csv": tables.as_csv, "markdown": tables.as_markdown}
_UNFOLDED = 10_000


def run(arguments: Namespace) -> int:
    report = Report(gather(arguments.paths), arguments.weights)
    if arguments.kind:
        print(_WRITERS[arguments.kind](report), end="")
    else:
        console = Console(width=None if Console().is_terminal else _UNFOLDED)
        console.print(tables.for_the_terminal(report))
    return 0
