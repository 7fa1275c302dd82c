"""`mullzero export`"""

from argparse import Namespace
from pathlib import Path

from mullzero.base.files import write_atomically
from mullzero.base.importing import lasting_imports
from mullzero.base.output import check_free
from mullzero.config.store import is_url
from mullzero.runs.folder import RunFolder
from mullzero.runs.stored_agent import StoredAgent


def run(arguments: Namespace) -> int:
    if arguments.data:
        _data(arguments.path, arguments.data)
        return 0
    is_onnx = (output := arguments.output).suffix.lower() == ".onnx"
    stored = StoredAgent.find(arguments.path, arguments.weights, to_build=["model"] * is_onnx)
    check_free(output, overwrite=arguments.overwrite)
    if is_onnx:
        _onnx(stored, output, overwrite=arguments.overwrite)
    else:
        stored.save(output)
        print(f"Wrote {output} ({output.stat().st_size / 1000:,.0f} kB)")
    return 0


def _onnx(stored: StoredAgent, root: Path, *, overwrite: bool) -> None:
    paths = [root]
    if not stored.config.search.uses_rules:
        paths.append(root.with_suffix(".step.onnx"))
        paths += [root.with_suffix(".outcome.onnx")] if stored.config.model.outcomes else []
    for path in paths:
        check_free(path, overwrite=overwrite)
    with lasting_imports():  # Only this needs torch, whose exporter goes on importing as it works.
        from mullzero.agent.onnx_export import export_onnx

        graphs = export_onnx(stored)
    for path, graph in zip(paths, graphs, strict=True):
        write_atomically(path, graph)
    print(f"Wrote {' and '.join(map(str, paths))}. ONNX Runtime gives the same outputs as torch.")


def _data(place: str, destination: Path) -> None:
    from mullzero.services.replay.storage.export import (  # an extra
        export_replay,
        export_stored_replay,
    )

    if is_url(place):
        episodes, steps = export_stored_replay(place, destination)
    else:
        episodes, steps = export_replay(RunFolder(Path(place)), destination)
    print(f"Wrote {steps:,} steps in {episodes:,} episodes to {destination}")
