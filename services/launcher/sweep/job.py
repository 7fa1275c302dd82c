"""A process of a sweep. It trains and scores one run after another, so that it imports once.

An order is a line of JSON on its input, and its news are lines on its output. The end of its input,
which comes however the sweep dies, stops it.
"""

import json
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TextIO

from mullzero.base.files import own_folder
from mullzero.base.importing import lasting_imports
from mullzero.base.logs import start_logging
from mullzero.errors import MullZeroError

from ..processes.fork_server import ForkServer, write_output_to

if TYPE_CHECKING:
    from mullzero.config import Config

COMMAND = (sys.executable, "-P", "-u", "-m", __spec__.name)
STOP_SECONDS = 15.0


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # between runs there is nothing to save
    line, news = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    orders = SimpleQueue[dict[str, Any]]()
    threading.Thread(target=_listen, args=[line, orders], daemon=True).start()

    def tell(**message: object) -> None:
        with suppress(OSError):
            print(json.dumps(message), file=news, flush=True)

    start_logging()
    order = orders.get()
    with nullcontext() if order["single_process"] else ForkServer() as fork_server:
        if fork_server is not None:
            fork_server.start()
        while True:
            try:
                tell(**_carry_out(order, fork_server, tell))
            except Exception as error:
                traceback.print_exc()
                kind = "" if isinstance(error, MullZeroError) else f"{type(error).__name__}: "
                tell(status="failed", cause=f"{kind}{error}")
            order = orders.get()


def _listen(line: TextIO, orders: SimpleQueue[dict[str, Any]]) -> None:
    with suppress(ValueError):  # the sweep was killed in mid-order
        for order in line:
            orders.put(json.loads(order))
    deadline = time.monotonic() + STOP_SECONDS
    while time.monotonic() < deadline:  # A live run takes these and saves itself. The next ends us.
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.1)
    os._exit(1)


def _carry_out(
    order: dict[str, Any], fork_server: ForkServer | None, tell: Callable[..., None]
) -> dict[str, object]:
    # Only here, so that the process is listening, and its fork server loading, while these load.
    with lasting_imports():
        from mullzero.agent.scoring import score_run
        from mullzero.config import Config
        from mullzero.config.trust import check_code
        from mullzero.runs.folder import RunFolder
        from mullzero.runs.in_store import find_record
        from mullzero.runs.record import Origin

        from ..callbacks import Callbacks, Event
        from ..describer import EnvDescriber
        from ..launch import launch

    def pass_on(event: Event) -> None:
        tell(kind=event.kind, env_steps=event.env_steps, score=event.scalars.get("eval_return"))

    folder = RunFolder(Path(order["run_dir"]))
    # The job of a sweep that was just killed may still be saving this run.
    own_folder(folder.path, patience=STOP_SECONDS + 5).release()
    folder.logs.mkdir(exist_ok=True)
    write_output_to(folder.logs / "launcher.log")
    store = order["config"].get("store", {})
    if record := find_record(folder, store.get("url")):  # a run owns its config
        config, origin = _with_secrets_of(order["config"], record.config), None
    else:
        config, origin = Config(**order["config"]), Origin(**order["origin"])
    check_code(config.model_dump())  # It may be a stored one.
    with Callbacks([pass_on]) as callbacks, EnvDescriber(fork_server, may_exit=True) as describer:
        status = launch(config, folder, origin, describer=describer, callbacks=callbacks).status
    if status == "interrupted":
        return {"status": status}
    episodes = order["episodes"]
    return {"status": status, "scores": score_run(folder.path, episodes), "episodes": episodes}


def _with_secrets_of(asked: dict[str, Any], stored: "Config") -> "Config":
    """The variable that held a secret when the run began may hold another of the caller's."""
    from mullzero.config.secrets import without_ordinals

    keys = stored.model_dump(mode="json")
    for section in ("env", "model"):
        kwargs = asked.get(section, {}).get("kwargs", {})
        if without_ordinals(kwargs) == without_ordinals(keys[section]["kwargs"]):
            keys[section]["kwargs"] = kwargs
    return stored.model_validate(keys)


if __name__ == "__main__":
    main()
