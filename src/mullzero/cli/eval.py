"""`mullzero eval`"""

import itertools
import json
import os
import sys
from argparse import Namespace
from contextlib import closing, redirect_stdout
from functools import partial

import torch

from mullzero.agent.scoring import Report, Scorer
from mullzero.agent.video import video_encoder, watchable_fps
from mullzero.base.files import write_atomically
from mullzero.base.numbers import figure
from mullzero.base.output import check_free
from mullzero.runs.stored_agent import StoredAgent

_MATCH = (
    "Against {opponent}: won {wins}, drew {draws} and lost {losses}, for {points:.1%} of the "
    "points and a rating of {rating:+.0f} ±{rating_margin:.0f} beside it."
)
_PAIRS = (
    "In pairs of games, one random opening with each side: won {wins}, drew {draws} and lost "
    "{losses}. The opening alone may decide a single game."
)
_score = partial(figure, digits=5)


def run(arguments: Namespace) -> int:
    if video := arguments.video:
        encode = video_encoder(video)
        check_free(video, overwrite=arguments.overwrite)
    for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
        os.environ.setdefault(driver, "dummy")  # pygame needs no screen to draw
    stored = StoredAgent.find(arguments.path, arguments.weights)
    if not stored.spec.has_pictures:
        torch.set_num_threads(1)  # more would spend their time waiting for each other
    tell = partial(print, file=sys.stderr, flush=True)
    scorer = Scorer(
        stored, arguments.episodes, arguments.seed, arguments.opponent, arguments.device, tell
    )
    # Whatever the user's code prints is no part of the answer.
    with redirect_stdout(sys.stderr):
        report = scorer.report(arguments.simulations, arguments.baseline)
    answer = json.dumps(report) if arguments.json else _in_words(report, stored.config.env.id)
    print(answer, flush=True)
    if video:
        fps = arguments.fps or watchable_fps(scorer.episode_steps)
        with redirect_stdout(sys.stderr), closing(scorer.film(report["simulations"])) as pictures:
            write_atomically(
                video, encode(itertools.islice(pictures, arguments.seconds * fps), fps)
            )
        print(f"Wrote {video}", file=sys.stderr if arguments.json else sys.stdout)
    return 0


def _in_words(report: Report, env_id: str) -> str:
    count, simulations = len(report["returns"]), report["simulations"]
    how = f"{simulations} simulation{'s' * (simulations > 1)}" if simulations else "no search"
    lines = [
        f"Mean return {_score(report['mean_return'])} over {count} episode{'s' * (count > 1)} of "
        f"{env_id}, with {how} and the weights of update {report['updates']:,}."
    ]
    if report["policy_alone"]:
        lines.append("In training's evaluation their policy did better alone than with the search.")
    if interval := report["confidence_interval"]:
        lines.append(f"95% confidence interval: {_score(interval[0])} to {_score(interval[1])}")
    if match := report.get("match"):
        lines.append(_MATCH.format_map(match))
        if match["pairs"]:
            lines.append(_PAIRS.format_map(match["pairs"]))
    if (normalized := report["human_normalized"]) is not None:
        lines.append(f"Human-normalised score: {normalized:.3f}")
    if cut := report["cut_episodes"]:
        lines.append(f"Cut off before their end: {cut} of the {count}")
    lines += [f"Mean info[{name!r}]: {_score(mean)}" for name, mean in report["info"].items()]
    if baseline := report.get("baseline"):
        lines += ["", *_beside(baseline)]
    if by_simulations := report.get("by_simulations"):
        lines += ["", "On the same episodes, with 95% intervals:", *_table(by_simulations)]
    return "\n".join(lines)


def _beside(baseline: Report) -> list[str]:
    lines = [
        f"The baseline {baseline['name']} has a mean return of {_score(baseline['mean_return'])}"
        f"{_margin(baseline)} on the same episodes."
    ]
    if match := baseline.get("match"):
        lines.append(_MATCH.format_map(match))
    if cut := baseline["cut_episodes"]:
        lines.append(f"Cut off before their end: {cut} of its episodes")
    lines += [f"Its mean info[{name!r}]: {_score(mean)}" for name, mean in baseline["info"].items()]
    gain = f"The agent's gain over it is {_gain(baseline['difference'])}"
    if not (interval := baseline["difference"]["confidence_interval"]):
        return [*lines, f"{gain}."]
    verdict = "these episodes do not tell them apart"
    if interval[0] > 0 or interval[1] < 0:
        verdict = f"the {'agent' if interval[0] > 0 else 'baseline'} is better"
    return [*lines, f"{gain} (paired, 95%): {verdict}."]


def _table(by_simulations: dict[str, Report]) -> list[str]:
    """Each count's paired gain over the fewest, and over the one before it."""
    rows = []
    first, *later = by_simulations
    for before, (count, entry) in zip([first, first, *later], by_simulations.items(), strict=False):
        row = {"Simulations": count}
        row["Mean return"] = f"{_score(entry['mean_return'])}{_margin(entry)}"
        if match := entry.get("match"):
            row["Points"] = f"{match['points']:.1%}"
        row[f"Gain over {first}"] = _gain(entry["differences"].get(first))
        if len(later) > 1:
            row["Over the row above"] = _gain(entry["differences"].get(before))
        if over_baseline := entry["differences"].get("baseline"):
            row["Over the baseline"] = _gain(over_baseline)
        rows.append(row | {"Seconds": f"{entry['seconds']:.1f}"})
    cells = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["   ".join(map(str.rjust, row, widths)) for row in cells]


def _gain(difference: Report | None) -> str:
    return figure(difference["mean"], sign="+") + _margin(difference) if difference else ""


def _margin(estimate: Report) -> str:
    interval = estimate["confidence_interval"]
    return f" ±{figure((interval[1] - interval[0]) / 2, 3)}" if interval else ""
