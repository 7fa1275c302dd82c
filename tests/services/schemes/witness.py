"""An environment that makes its actor note, in the folder $WITNESS, each broadcast that it gets.

Once, in a group with four workers, an actor dies as the weights of update 2 or later arrive.
"""

import hashlib
import os
import signal
import sys
import threading
import time
from pathlib import Path

import gymnasium

from mullzero.data.versions import update_of

FOLDER = Path(os.environ["WITNESS"])


def environment():
    return gymnasium.make("CartPole-v1")


def _note_broadcasts():
    from mullzero.rpc.receiver import Receiver

    take, receive = Receiver._take, Receiver._receive

    def noting(receiver, weights, counter="served_weights_total"):
        if counter == "direct_weights_total":
            digest = hashlib.sha256(weights.data).hexdigest()
            with (FOLDER / "broadcasts").open("a") as notes:
                print(update_of(weights.version), os.getpid(), digest, file=notes)
        take(receiver, weights, counter)

    async def fatally(receiver, group, shipment):
        if group._link._place.ranks == 5 and update_of(shipment.version) >= 2 and _is_first():
            (FOLDER / "update").write_text(str(update_of(shipment.version)))
            staged = group._link.staged(shipment.size).numpy()
            staged[:] = 0
            threading.Thread(target=_die_once_bytes_arrive, args=[staged]).start()
            await group.receive(shipment.size)
            os.kill(os.getpid(), signal.SIGKILL)  # if that thread was late
        await receive(receiver, group, shipment)

    Receiver._take, Receiver._receive = noting, fatally


def _is_first():
    try:
        (FOLDER / "victim").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def _die_once_bytes_arrive(staged):
    while not staged[:8].any():
        time.sleep(0)
    os.kill(os.getpid(), signal.SIGKILL)


if "actor" in sys.argv:
    _note_broadcasts()
