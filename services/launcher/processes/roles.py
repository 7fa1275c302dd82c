"""The service of each role, imported only when it is asked for: most of them load torch."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from mullzero.base.waiting import first_of
from mullzero.rpc.worker import ServeOptions, Service, run_worker

if TYPE_CHECKING:
    from mullzero.rpc.shared_env import SharedEnv


def runner_of(role: str) -> Callable[[ServeOptions, asyncio.Event], Awaitable[None]]:
    """What a process of this role runs. Its imports are done by the time this returns."""
    kind = service_of(role)
    return run_actor if role == "actor" else partial(run_worker, kind)


async def run_actor(
    options: ServeOptions, stop: asyncio.Event, shared_env: "SharedEnv | None" = None
) -> None:
    """With the evaluator beside it, if the run has only one instance of its environment."""
    from mullzero.rpc.shared_env import SharedEnv

    shared_env = shared_env or SharedEnv()
    workers = [asyncio.create_task(run_worker(service_of("actor"), options, stop, shared_env))]
    await first_of(asyncio.shield(workers[0]), shared_env.has_actor.wait())
    if shared_env.is_shared:  # The ports that were given are the actor's.
        own = replace(
            options, listen=ServeOptions.listen, metrics_listen=ServeOptions.metrics_listen
        )
        workers.append(
            asyncio.create_task(run_worker(service_of("evaluator"), own, stop, shared_env))
        )
    await asyncio.gather(*workers)
    await shared_env.close()


def service_of(role: str) -> type[Service]:
    kind: type[Service]
    match role:
        case "replay":
            from mullzero.services.replay.service import ReplayService as kind
        case "actor":
            from mullzero.services.actor.service import ActorService as kind
        case "reanalyzer":
            from mullzero.services.reanalyzer.service import ReanalyzerService as kind
        case "learner":
            from mullzero.services.learner.service import LearnerService as kind
        case "evaluator":
            from mullzero.services.evaluator.service import EvaluatorService as kind
    return kind
