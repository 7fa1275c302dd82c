"""Makes the published tables and figures from the results files. `scripts/publish` runs it.

Each NAME.jsonl, or folder NAME of such files, in benchmarks/results gives docs/images/NAME.svg and
a table. That goes between the marks with its name, on whichever page they are.
"""

import re
from pathlib import Path

from mullzero.experiments.drawing import curves_by_setting
from mullzero.experiments.gathering import gather
from mullzero.experiments.report import Report
from mullzero.experiments.tables import as_markdown
from mullzero.runs.plot import plot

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


if __name__ == "__main__":
    publish()
