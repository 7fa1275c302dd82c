"""What a run keeps about itself in its folder, with no Prometheus needed."""

from collections.abc import Mapping

from mullzero.config import Config
from mullzero.config.text import dump_yaml
from mullzero.files import write_atomically
from mullzero.run_folder import RunFolder
from mullzero.scalars import append_scalars


class History:
    """The parameter server opens one each time it starts."""

    def __init__(self, folder: RunFolder, config: Config) -> None:
        self._folder = folder
        write_atomically(folder.config, dump_yaml(config.model_dump(mode="json")).encode())

    def add(self, scalars: Mapping[str, float]) -> None:
        """Every row has `seconds`, `env_steps` and `updates`."""
        append_scalars(self._folder.scalars, scalars)

    def close(self) -> None:
        """Nothing is held open."""
