"""Draws learning curves: a panel for each environment, a line and a band for each group."""

import io
import itertools
import math
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from mullzero.runs.curves import Band, Logged, by_environment, by_settings

Groups = Mapping[str, Sequence[Logged]]

_MOST_IN_ONE_ROW = 3
_AXIS_LABELS = {
    "env_steps": "environment steps",
    "eval_return": "evaluation return",
    "eval_wins": "share won",
    "eval_draws": "share drawn",
    "eval_losses": "share lost",
    "train_return": "training return",
}
_BESIDE_THE_RETURN: dict[str, dict[str, Any]] = {
    "search_return": {"label": "with the search", "color": "0.15", "linestyle": "-."},
    "policy_return": {"label": "policy alone", "color": "0.4", "linestyle": ":"},
}
_STYLE: dict[Any, object] = {
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "savefig.dpi": 150,
    "svg.hashsalt": "mullzero",  # so that the same runs give the same file
    "text.parse_math": False,  # a dollar in a label is a dollar
}


def plot(
    runs: Sequence[Logged], groups: Groups, *, x: str, ys: list[str], title: str | None, kind: str
) -> bytes:
    """A `png` or `svg` file. `runs` are grouped by their settings, and `groups` as they are.

    Each of the scalars `ys` gets panels of its own.
    """
    panels = _panels(runs, groups)
    labels = dict.fromkeys(label for panel in panels.values() for label in panel)
    numbers = {label: number for number, label in enumerate(labels)}
    lines, guides = {}, dict[str, Line2D]()
    cells = list(itertools.product(panels, ys))
    columns = len(cells) if len(cells) <= _MOST_IN_ONE_ROW else math.ceil(math.sqrt(len(cells)))
    rows = math.ceil(len(cells) / columns)
    with matplotlib.rc_context(_STYLE):
        figure = Figure((3 + 3.4 * columns, 0.8 + 2.8 * rows), layout="constrained")
        for number, (environment, scalar) in enumerate(cells, 1):
            axes = figure.add_subplot(rows, columns, number)
            for label, group in panels[environment].items():
                if recorded := [run for run in group if run.has(scalar)]:
                    lines[label] = _draw(axes, recorded, x, scalar, numbers[label])
            if scalar == "eval_return":
                guides |= _draw_guides(axes, panels[environment], x)
            axes.set_title(title if title and len(panels) == 1 else environment)
            axes.set(xlabel=_AXIS_LABELS.get(x, x), ylabel=_AXIS_LABELS.get(scalar, scalar))
            axes.set_xlim(0, None)
            if x != "seconds":
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if title and len(panels) > 1:
            figure.suptitle(title)
        # It hangs below the panels, and the picture grows to hold it.
        texts = [_legend(label, panels.values()) for label in lines]
        has_bands = any(len(group) > 1 for panel in panels.values() for group in panel.values())
        key = "Means, with 95% bootstrap intervals" if has_bands else None
        handles, texts = [*lines.values(), *guides.values()], [*texts, *guides]
        figure.legend(handles, texts, title=key, loc="upper center", bbox_to_anchor=(0.5, 0))
        file = io.BytesIO()
        figure.savefig(file, format=kind, metadata={"Date": None}, bbox_inches="tight")
    return file.getvalue()


def _panels(runs: Sequence[Logged], groups: Groups) -> dict[str, dict[str, list[Logged]]]:
    panels: dict[str, dict[str, list[Logged]]] = defaultdict(dict)
    for environment, members in by_environment(runs).items():
        panels[environment] |= by_settings(members)
    for label, group in groups.items():
        for environment, members in by_environment(group).items():
            panels[environment].setdefault(label, []).extend(members)
    return panels


def _draw(axes: Axes, group: Sequence[Logged], x: str, y: str, number: int) -> Line2D:
    colour, dashes = f"C{number}", ("-", "--", ":")[number // 10 % 3]  # there are ten colours
    curves = [run.curve(x, y) for run in group]
    band = Band.over(curves)
    axes.fill_between(band.x, band.low, band.high, color=colour, alpha=0.2, linewidth=0)
    if len(group) == 1 and group[0].has(margin := f"{y}_margin"):
        (xs, ys), (_, margins) = curves[0], group[0].curve(x, margin)
        axes.fill_between(xs, ys - margins, ys + margins, color=colour, alpha=0.2, linewidth=0)
    axes.scatter([xs[-1] for xs, _ in curves], [ys[-1] for _, ys in curves], 14, colour)
    return axes.plot(band.x, band.mean, color=colour, linestyle=dashes)[0]


def _draw_guides(axes: Axes, groups: Groups, x: str) -> dict[str, Line2D]:
    """Each baseline, and for a group that is alone, the two ways to play, for the legend."""
    baselines = defaultdict(list)
    for run in itertools.chain(*groups.values()):
        if run.has("baseline_return") and (name := run.settings.get("evaluator.baseline")):
            baselines[f"baseline: {name}"].append(run.curve(x, "baseline_return")[1][-1])
    guides = {}
    for label, returns in baselines.items():
        level = sum(returns) / len(returns)
        axes.axhline(level, color="0.3", linestyle="--", linewidth=1)
        place = axes.get_yaxis_transform()
        axes.text(0.99, level, label, color="0.3", size=8, ha="right", va="bottom", transform=place)
    if len(groups) == 1:
        (group,) = groups.values()
        for scalar, style in _BESIDE_THE_RETURN.items():
            if all(run.has(scalar) for run in group):
                band = Band.over([run.curve(x, scalar) for run in group])
                (guides[style["label"]],) = axes.plot(band.x, band.mean, linewidth=1.2, **style)
    return guides


def _legend(label: str, panels: Iterable[Groups]) -> str:
    sizes = sorted({len(panel[label]) for panel in panels if label in panel})
    runs = "1 run" if sizes == [1] else f"{' or '.join(map(str, sizes))} runs"
    if label:
        return f"{textwrap.fill(label, 65, break_on_hyphens=False)} ({runs})"
    return runs
