"""Makes the published tables and figures from the results files. `scripts/publish` runs it.

Each NAME.jsonl, or folder NAME of such files, in benchmarks/results gives docs/images/NAME.svg and
a table. That goes between the marks with its name, on whichever page they are. The files
NAME.strength.json together give docs/images/strength.svg.
"""

import json
import re
from collections import defaultdict
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from mullzero.experiments.drawing import curves_by_setting
from mullzero.experiments.gathering import gather
from mullzero.experiments.report import Report
from mullzero.experiments.tables import as_markdown
from mullzero.runs.plot import _STYLE, plot

ROOT = Path(__file__).parent.parent
WEIGHTS = "latest"  # as in papers, which do not pick the best of a run's evaluations
END = "<!-- end of the report -->"


def results(root: Path) -> dict[str, Path]:
    paths = sorted((root / "benchmarks/results").glob("*"))
    return {path.stem: path for path in paths if path.is_dir() or path.suffix == ".jsonl"}


def fresh_pages(root: Path = ROOT) -> dict[Path, str]:
    """A table that has no marks yet is added to the end of docs/results.md."""
    pages = {path: path.read_text() for path in sorted(root.glob("docs/*.md"))}
    for name, path in results(root).items():
        start = f"<!-- report: {name} -->"
        table = as_markdown(Report(gather([path]), WEIGHTS))
        block = f"{start}\n\n{table}\n![Learning curves](images/{name}.svg)\n\n{END}"
        marked = re.compile(f"^{re.escape(start)}.*?{END}", re.DOTALL | re.MULTILINE)
        if not any(map(marked.search, pages.values())):
            pages[root / "docs/results.md"] += f"\n## {name}\n\n{start}\n{END}\n"
        pages = {page: block.join(marked.split(text)) for page, text in pages.items()}
    return pages


def draw_strength(root: Path) -> None:
    """A panel for each environment, and a line for each run."""
    panels = defaultdict(list)
    for path in sorted(root.glob("benchmarks/results/*.strength.json")):
        result = json.loads(path.read_text())
        if len(result["measured"]) > 1:
            panels[result["env"].rpartition(":")[2], result["opponent"]].append(result)
    if not panels:
        return
    with matplotlib.rc_context(_STYLE):
        figure = Figure((4.2 * len(panels), 3.2), layout="constrained")
        for number, ((env, opponent), runs) in enumerate(panels.items(), 1):
            _draw_panel(figure.add_subplot(1, len(panels), number, title=env), runs, opponent)
        figure.savefig(root / "docs/images/strength.svg", metadata={"Date": None})
    print("Published strength")


def _draw_panel(axes: Axes, runs: list[dict], opponent: str | None) -> None:
    rows = [row for run in runs for row in run["measured"]]
    labels = {
        "points": f"points against {opponent}",
        "is_success": "episodes solved",
        "mean_return": "mean return",
    }
    key = next(key for key in labels if all(row[key] is not None for row in rows))
    for run in runs:
        points = [(row["simulations"], row[key]) for row in run["measured"]]
        axes.plot(*zip(*points, strict=True), marker="o", label=run["label"])
    axes.set_xscale("symlog", linthresh=4)  # which has room for 0
    counts = sorted({row["simulations"] for row in rows})
    axes.set_xticks(counts, map(str, counts))
    axes.set(xlabel="simulations a move", ylabel=labels[key])
    if key != "mean_return":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend()


def publish(root: Path = ROOT) -> None:
    for page, text in fresh_pages(root).items():
        if text != page.read_text():
            page.write_text(text)
    for name, path in results(root).items():
        groups = {
            label: [run for run in runs if run.has("eval_return")]
            for label, runs in curves_by_setting(gather([path])).items()
        }
        figure = plot([], groups, x="env_steps", ys=["eval_return"], title=None, kind="svg")
        (root / f"docs/images/{name}.svg").write_bytes(figure)
        print(f"Published {name}")
    draw_strength(root)


if __name__ == "__main__":
    publish()
