"""The command line's grammar."""

import argparse
import os
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mullzero.presets import PRESETS, TRAINED

SERVICES = ("param_server", "replay", "actor", "reanalyzer", "learner", "evaluator")
X_SCALARS = {"steps": "env_steps", "updates": "updates", "time": "seconds"}
"""What `--x` takes."""

_SOURCE_HELP = "a preset, a YAML file, a Gymnasium id, or module:factory"


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="mullzero",
        description="EfficientZero V2 and MuZero Reanalyze as gRPC microservices.",
        epilog=f"presets: {', '.join(PRESETS)}\n\n"
        "Try: mullzero train cartpole\n Or: mullzero play connect-four",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"mullzero {version('mullzero')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, declare) in _COMMANDS.items():
        declare(commands.add_parser(name, help=summary, description=summary))
    if not words or words[0] not in _COMMANDS:
        return parser.parse_args(words or ["--help"])
    # Intermixed, so that overrides may follow options.
    command = commands.choices[words[0]]
    arguments, unknown = command.parse_known_intermixed_args(
        words[1:], argparse.Namespace(command=words[0])
    )
    if unknown:
        hint = ". Write settings as key=value, such as seed=1" * ("overrides" in arguments)
        command.error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
    return arguments


def _train(parser: argparse.ArgumentParser) -> None:
    _source(parser)
    parser.add_argument(
        "--run-dir",
        type=_path,
        help="default: runs/<source>-seed<seed>, numbered if that holds a run with other settings",
    )
    parser.add_argument("--single-process", action="store_true", help="no sockets; repeatable")


def _sweep(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s SOURCE [SOURCE ...] [key=value ...] [options] --out DIR"
    sources = (
        f"{_SOURCE_HELP}; or suite:classic, suite:dmc, suite:minatar or suite:atari; or some of a "
        "suite's tasks, as suite:dmc/walker-walk,cheetah-run. Then any key=value"
    )
    parser.add_argument("words", metavar="SOURCE", nargs="+", help=sources)
    many: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    parser.add_argument("--grid", metavar="key=a,b,c", help="every combination is run", **many)
    seeds = "counted from the key `seed`; default: 1"
    parser.add_argument("--seeds", metavar="N", type=_at_least(1), default=1, help=seeds)
    jobs = "runs at a time; default: one for two cores, or for each with --single-process"
    parser.add_argument("--jobs", metavar="N", type=_at_least(1), help=jobs)
    out = "for the runs and results.jsonl; the same command resumes"
    parser.add_argument("--out", metavar="DIR", type=_path, required=True, help=out)
    episodes = "that score each run, as in `eval`; default: 10"
    parser.add_argument("--episodes", metavar="N", type=_at_least(1), default=10, help=episodes)
    parser.add_argument("--single-process", action="store_true", help="one process for each run")
    _allow(parser)
    search = parser.add_argument_group("search, with the extra optuna")
    search.add_argument("--range", metavar="key=LOW:HIGH[:log]", help="values to draw from", **many)
    trials = "the settings to try, from the ranges and the grid's values"
    search.add_argument("--trials", metavar="N", type=_at_least(1), help=trials)


def _report(parser: argparse.ArgumentParser) -> None:
    paths = "sweeps' folders, results files, runs, or folders of those"
    parser.add_argument("paths", metavar="DIR", type=_path, nargs="+", help=paths)
    _weights(parser)
    kinds = parser.add_mutually_exclusive_group()
    for name in ("Markdown", "CSV", "JSON"):
        kind = name.lower()
        kinds.add_argument(
            f"--{kind}", dest="kind", action="store_const", const=kind, help=f"print {name}"
        )


def _config(parser: argparse.ArgumentParser) -> None:
    _source(parser)
    _json(parser)


def _eval(parser: argparse.ArgumentParser) -> None:
    _agent(parser)
    parser.add_argument("--episodes", type=_at_least(1), default=10, help="default: 10")
    parser.add_argument("--seed", type=_at_least(0), default=0, help="default: 0")
    searching = (
        "for each decision; 0 plays the policy alone; several, as in 0,16,100, are compared on "
        "the same episodes; default: as evaluation chose"
    )
    parser.add_argument("--simulations", metavar="N[,N...]", type=_counts, help=searching)
    opponents = "in a game: random, mcts:N, or another agent, given as DIR is; default: the run's"
    parser.add_argument("--opponent", metavar="WHO", help=opponents)
    baselines = "random, or your module:function of an observation; it plays the same episodes"
    parser.add_argument("--baseline", metavar="WHO", help=baselines)
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda:N; default: auto")
    _json(parser)
    video = parser.add_argument_group("video")
    video.add_argument(
        "--video", metavar="FILE", type=_path, help="film the episodes: .gif or .mp4"
    )
    video.add_argument("--seconds", type=_at_least(1), default=20, help="at most; default: 20")
    video.add_argument("--fps", type=_at_least(1), help="default: 25, or fewer for short episodes")
    _overwrite(video)


def _play(parser: argparse.ArgumentParser) -> None:
    _agent(parser)
    sides = ("first", "second")
    parser.add_argument("--side", choices=sides, default="first", help="yours; default: first")
    thinking = parser.add_mutually_exclusive_group()
    strength = "the agent's strength; 0 plays the policy alone; default: as evaluation chose"
    thinking.add_argument("--simulations", type=_at_least(0), help=strength)
    thinking.add_argument("--seconds", type=float, help="the agent's time to think about a move")
    parser.add_argument("--seed", type=_at_least(0), help="of a game's dice; default: a new one")


def _export(parser: argparse.ArgumentParser) -> None:
    _agent(parser)
    what = parser.add_mutually_exclusive_group()
    kinds = "the agent, or its networks if FILE ends in .onnx; default: %(default)s"
    what.add_argument(
        "-o", "--output", metavar="FILE", type=_path, default="agent.safetensors", help=kinds
    )
    what.add_argument("--data", metavar="FOLDER", type=_path, help="replay, as a Minari data set")
    _overwrite(parser)


def _plot(parser: argparse.ArgumentParser) -> None:
    runs = "runs, folders of runs, sweeps or results files; the seeds of a setting share a band"
    parser.add_argument("paths", metavar="DIR", type=_path, nargs="*", default=[], help=runs)
    parser.add_argument(
        "--group",
        metavar=("LABEL DIR", "DIR"),
        nargs="+",
        action="append",
        default=[],
        help="runs that share a band under your own label; may be repeated",
    )
    parser.add_argument("--x", choices=X_SCALARS, help="default: steps")
    scalars = "may be repeated, for a panel each; default: eval_return, or a game's matches"
    parser.add_argument("--y", metavar="SCALAR", action="append", help=scalars)
    parser.add_argument("--title", help="default: the environment")
    kinds = ".png or .svg; default: %(default)s"
    parser.add_argument("-o", "--output", type=_path, default="curves.png", help=kinds)
    _overwrite(parser)


def _watch(parser: argparse.ArgumentParser) -> None:
    runs = "runs, live or not, sweeps, or folders of those"
    parser.add_argument("paths", metavar="DIR", type=_path, nargs="+", help=runs)
    parser.add_argument("--x", choices=X_SCALARS, default="steps", help="default: steps")
    where = "it asks for no login; default: loopback, at the first free port from 6006"
    parser.add_argument("--listen", metavar="HOST:PORT", help=where)
    parser.add_argument("--no-film", dest="film", action="store_false", help="build no environment")
    _allow(parser)


def _status(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="DIR", type=_path, nargs="?", help="a run's folder")
    _joining(parser)
    _json(parser)


def _serve(parser: argparse.ArgumentParser) -> None:
    roles = (*SERVICES, "agent")
    parser.add_argument("service", metavar="SERVICE", choices=roles, help=", ".join(roles))
    sources = f"param_server: {_SOURCE_HELP}. agent: a run's folder, its store.url, or an export"
    parser.add_argument("source", metavar="SOURCE", nargs="?", help=sources)
    parser.add_argument("overrides", metavar="key=value", nargs="*", default=[])
    _joining(parser)
    _allow(parser)
    parser.add_argument("--run-dir", type=_path, help="param_server, replay, learner: their state")
    for flag, what in (("--listen", "gRPC"), ("--metrics-listen", "Prometheus")):
        where = f"for {what}; default: a free port on loopback"
        parser.add_argument(flag, metavar="HOST:PORT", default="127.0.0.1:0", help=where)
    parser.add_argument(
        "--threads", type=_at_least(1), help="at most; default: the cores it may use"
    )
    parser.add_argument("--device", help="auto, cpu or cuda:N, in place of the config's")
    _serve_agent(parser.add_argument_group("agent"))


def _serve_agent(group: argparse._ArgumentGroup) -> None:
    _weights(group)
    usual = "for a request that names none; default: as evaluation chose"
    group.add_argument("--simulations", metavar="N", type=_at_least(0), help=usual)
    for flag, default, what in (
        ("--max-simulations", 10_000, "that a request may ask for"),
        ("--max-seconds", 10, "that a request may think"),
        ("--max-episodes", 4096, "open at once; one connection may have an eighth"),
        ("--idle-seconds", 600, "after which a silent client's episode is dropped"),
    ):
        text = f"{what}; default: {default}"
        group.add_argument(flag, metavar="N", type=_at_least(1), default=default, help=text)
    own = "a token for clients, in place of the run's; a missing file is made"
    group.add_argument("--client-token-file", metavar="FILE", type=_path, help=own)
    for flag in ("--tls-certificate", "--tls-key"):
        group.add_argument(flag, metavar="PEM", type=_path, help="default: a run's own, if any")


def _source(parser: argparse.ArgumentParser) -> None:
    _allow(parser)
    parser.add_argument(
        "source", metavar="SOURCE", help=f"{_SOURCE_HELP}. Presets: {', '.join(PRESETS)}"
    )
    parser.add_argument("overrides", metavar="key=value", nargs="*", default=[], help="e.g. seed=1")


def _agent(parser: argparse.ArgumentParser) -> None:
    _allow(parser)
    places = f"a run's folder, its store.url, an exported file, or {', '.join(TRAINED)}"
    parser.add_argument("path", metavar="DIR", type=os.path.expanduser, help=places)
    _weights(parser)


def _weights(parser: argparse._ActionsContainer) -> None:
    slots = ("best", "latest")
    parser.add_argument("--weights", choices=slots, default="best", help="default: best")


def _joining(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--join", metavar="HOST:PORT", help="the parameter server's address")
    parser.add_argument("--token-file", type=_path, help="the run's token; or set MULLZERO_TOKEN")
    parser.add_argument("--tls-authority", type=_path, help="the PEM to trust, if the run uses TLS")


def _allow(parser: argparse.ArgumentParser) -> None:
    what = "let a stored run or agent use this code, package, variable or URL; may be repeated"
    parser.add_argument("--allow", metavar="NAME", action="append", default=[], help=what)


def _json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def _overwrite(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")


def _path(text: str) -> Path:
    """The shell leaves a `~` alone after `=` and in quotes."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 - pathlib raises for an unknown user


def _at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is no whole number of {least} or more")
        return int(text)

    return whole_number


def _counts(text: str) -> list[int]:
    return [_at_least(0)(word.strip()) for word in text.split(",")]


_COMMANDS = {
    "train": ("Train an agent, or resume its run.", _train),
    "sweep": ("Train and score many runs: sources, settings and seeds.", _sweep),
    "report": ("Tabulate the scores of a sweep, with their intervals.", _report),
    "config": ("Print the resolved config.", _config),
    "eval": ("Score a trained agent on fresh episodes, and film it.", _eval),
    "play": ("Play a game against a trained agent.", _play),
    "plot": ("Draw learning curves.", _plot),
    "watch": ("Open TensorBoard on runs, with a film of each.", _watch),
    "export": ("Write an agent, its networks or its data to files.", _export),
    "status": ("Show how a run is getting on.", _status),
    "serve": ("Run one service.", _serve),
}
