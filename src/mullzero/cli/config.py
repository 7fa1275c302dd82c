"""`mullzero config`"""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import redirect_stdout
from textwrap import indent

from mullzero.config.loading import (
    Keys,
    given_keys,
    merge,
    origins,
    resolve,
    settings_in,
    source_keys,
)
from mullzero.config.text import dump_yaml
from mullzero.runs.completing import gather


def run(arguments: Namespace) -> int:
    with redirect_stdout(sys.stderr):  # whatever the environment prints is no part of the answer
        source, overrides = source_keys(arguments.source), given_keys(arguments.overrides)
        facts = gather(keys := merge(source, overrides))
        config = resolve(keys, *facts)
    if arguments.json:
        print(config.model_dump_json(indent=2))
        return 0
    is_id = source == {"env": {"id": arguments.source}}
    whence = (
        origins(keys, *facts)
        | dict.fromkeys(settings_in(source), "command line" if is_id else "file")
        | dict.fromkeys(settings_in(overrides), "command line")
    )
    print("".join(_commented(config.model_dump(mode="json"), whence)), end="")
    return 0


def _commented(keys: Keys, whence: dict[str, str], section: str = "") -> Iterator[str]:
    for key, value in keys.items():
        if isinstance(value, dict) and not section:
            yield f"{key}:\n" + indent("".join(_commented(value, whence, f"{key}.")), "  ")
        else:
            first, _, rest = dump_yaml({key: value}).partition("\n")
            yield f"{first:34}  # {whence.get(section + key, 'default')}\n{rest}"
