"""A real run, in which four actors get a large network by gloo."""

import hashlib
import os
from collections import defaultdict
from pathlib import Path

from harness import SMALL, background
from rpc.rig import Server, eventually, in_loop

from mullzero.base.waiting import first_of
from mullzero.data.versions import update_of
from mullzero.data.weights import unpack_weights
from mullzero.rpc.weights import watch
from mullzero.runs.folder import RunFolder
from mullzero.v1.param_server_pb2 import SLOT_SELF_PLAY

SETTINGS = (
    *("witness:environment", *SMALL, "learner.direct_weights=true", "actor.replicas=4"),
    *("model.hidden_size=2240", "model.dynamics_layers=3", "model.head_size=64"),
    # In rounds, no step is played until its actor has the weights of the last update.
    *("pace.scheme=rounds", "pace.round_steps=4", "budget.updates_per_step=0.25"),
    *("budget.warmup_steps=80", "budget.env_steps=4080", "replay.lease_seconds=2"),
    *("learner.batch_size=2", "learner.checkpoint_seconds=3600", "search.simulations=2"),
    *("targets.unroll_steps=1", "actor.device=cpu", "learner.device=cpu"),
)


def broadcasts(folder):
    """For each update, the digest of what each actor got."""
    found = defaultdict(dict)
    for update, pid, digest in map(str.split, (folder / "broadcasts").read_text().splitlines()):
        found[int(update)][pid] = digest
    return found


@in_loop
async def test_all_get_the_published_bits_and_a_death_in_mid_broadcast_is_survived(tmp_path):
    folder, published = RunFolder(tmp_path / "run"), {}
    for name in ("broadcasts", "update"):
        (tmp_path / name).touch()

    async def follow(server):
        async with server.connect() as peer:
            async for weights in watch(peer, SLOT_SELF_PLAY):
                if not published:
                    assert sum(each.size for each in unpack_weights(weights.data).values()) > 1e7
                published[update_of(weights.version)] = hashlib.sha256(weights.data).hexdigest()

    def has_recovered():
        if death := (tmp_path / "update").read_text():
            later = {update for update in published if update > int(death) + 1}
            return any(len(broadcasts(tmp_path)[update]) == 4 for update in later)
        return False

    options = {"cwd": Path(__file__).parent, "env": os.environ | {"WITNESS": str(tmp_path)}}
    with background("train", *SETTINGS, "--run-dir", folder.path, **options) as run:
        await eventually(lambda: folder.address.exists() or run.process.poll() is not None)
        server = Server(folder, folder.address.read_text())
        await first_of(follow(server), eventually(has_recovered))
        assert has_recovered()
        status = await server.status_when(lambda _: True)
    got = broadcasts(tmp_path)
    for update, digest in published.items():
        assert set(got[update].values()) <= {digest}
    assert len(set(published.values())) == len(published)
    assert len(set().union(*got.values())) == 5  # the victim's successor too
    (learner,) = (worker for worker in status.workers if worker.role == "learner")
    assert learner.metrics["broken_groups_total"] >= 1
    assert "Resuming" not in (folder.path / "logs/learner.log").read_text()
