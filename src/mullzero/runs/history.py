"""What a run keeps about itself in its folder, with no Prometheus needed."""

import itertools
import json
import logging
import platform
import re
from collections.abc import Mapping
from importlib.metadata import Distribution, distributions

from mullzero.base.files import write_atomically
from mullzero.config import Config
from mullzero.runs.diagnosis import Diagnosis
from mullzero.runs.events import EventFile
from mullzero.runs.folder import RunFolder
from mullzero.runs.scalars import append_scalars, read_scalars

PACKAGES_FORMAT = 1

log = logging.getLogger(__name__)


class History:
    """The parameter server opens one each time it starts."""

    def __init__(self, folder: RunFolder, config: Config) -> None:
        self._folder, self._diagnosis = folder, Diagnosis(config)
        self.evaluated_update: float | None = None
        """That of the latest evaluation."""
        for row in read_scalars(folder.scalars):
            self.evaluated_update = row.get("eval_update", self.evaluated_update)
            self._diagnosis.examine(row)  # An earlier start has told of what these show.
        folder.write_config(config)
        _keep_packages(folder)
        self._events = EventFile(folder.events)

    def add(self, scalars: Mapping[str, float]) -> None:
        """Every row has `seconds`, `env_steps` and `updates`."""
        findings = self._diagnosis.examine(scalars)
        append_scalars(self._folder.scalars, {**scalars, **dict.fromkeys(findings, 1)})
        self.evaluated_update = scalars.get("eval_update", self.evaluated_update)
        self._events.add(scalars, step=int(scalars["updates"]))
        for finding in findings.values():
            log.warning(finding)


def _keep_packages(folder: RunFolder) -> None:
    """A start with other versions than any before it adds a file of its own."""
    # Reversed, so that of two copies the one which Python imports has the last word.
    versions = dict(filter(None, map(_name_and_version, reversed([*distributions()]))))
    installed = {
        "format": PACKAGES_FORMAT,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "packages": dict(sorted(versions.items())),
    }
    text = json.dumps(installed, indent=2).encode() + b"\n"
    for path in map(folder.packages, itertools.count(1)):
        if not path.exists():
            write_atomically(path, text)
        if path.read_bytes() == text:
            return


def _name_and_version(package: Distribution) -> tuple[str, str] | None:
    """Its `metadata` would parse the whole README as an email, which takes a millisecond."""
    text = package.read_text("METADATA") or package.read_text("PKG-INFO") or package.read_text("")
    name, version = (re.search(rf"(?m)^{key}: *(.*)", text or "") for key in ("Name", "Version"))
    return (name[1], version[1]) if name and version else None
