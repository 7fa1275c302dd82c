"""`mullzero config`"""

import sys
from argparse import Namespace
from contextlib import redirect_stdout

from mullzero.config import load_config
from mullzero.config.text import dump_yaml


def run(arguments: Namespace) -> int:
    with redirect_stdout(sys.stderr):  # whatever the environment prints is no part of the answer
        config = load_config(arguments.source, arguments.overrides)
    if arguments.json:
        print(config.model_dump_json(indent=2))
    else:
        print(dump_yaml(config.model_dump(mode="json")), end="")
    return 0
