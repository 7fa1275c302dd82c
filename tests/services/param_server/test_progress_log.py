"""The parameter server's log, as a user of Compose reads it."""

import asyncio
import logging

from harness import summary
from rpc.rig import eventually
from services.schemes.cluster import ALL, cluster, small


def test_the_log_tells_how_the_run_went_and_what_to_do_next(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MULLZERO_DEPLOYMENT", "compose")
    monkeypatch.setenv("MULLZERO_DASHBOARD", "http://localhost:3000")
    monkeypatch.setattr("mullzero.services.param_server.progress_log._LINE_SECONDS", 1)
    caplog.set_level(logging.INFO, "mullzero.services.param_server")

    async def run():
        async with cluster(tmp_path, small()) as running:
            running.start(*ALL)
            await eventually(lambda: "To train on" in caplog.text)

    asyncio.run(run())
    ending = summary(tmp_path)
    for line in (
        "This run trains on CartPole-v1 for 600 steps.",
        "Watch it at http://localhost:3000",
        "/600  updates ",
        "Evaluation of update 100: a return of ",
        "Completed after 600 steps, 100 updates",
        f"a return of {ending['eval_return']:.4g} over {ending['eval_episodes']} fresh episodes.",
        f"To take the agent out: docker compose cp param_server:{tmp_path} my-run",
    ):
        assert line in caplog.text
