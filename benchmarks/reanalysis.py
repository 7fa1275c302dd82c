"""A whole reanalyzed batch, from the context's bytes to the batch's, on one core or a GPU."""

from collections.abc import Callable

import torch
from products import bare_products, clock, least_seconds
from rig import filled_run, row

from mullzero.config import Config
from mullzero.data.frame_ids import Select
from mullzero.data.layout import Layout
from mullzero.data.records import Assignment
from mullzero.data.versions import version_of
from mullzero.envs import describe
from mullzero.models.precision import has_bf16
from mullzero.rpc.codec import decode, encode
from mullzero.runs.completing import training_config
from mullzero.services.reanalyzer.reanalyzer import Reanalyzer
from mullzero.services.replay.replay import Replay
from mullzero.v1 import records_pb2 as pb

DMC = ("dmc", "env.id=walker-walk")
ATARI = ("atari",)


def measure(device: torch.device) -> list[dict]:
    torch.set_num_threads(1)
    return [
        *_against_bare("DMC state", DMC, device, mark=2.2, repeats=7),
        *_against_bare("Atari", ATARI, device, mark=1.8, repeats=2),
        *_with_reuse(device),
    ]


def _config(source: tuple[str, ...], device: torch.device, *overrides: str) -> Config:
    return training_config(
        source[0], [*source[1:], "pace.scheme=free", f"reanalyzer.device={device}", *overrides]
    )


def batches(config: Config, replay: Replay) -> Callable[[], dict[str, float]]:
    """Each call draws a context, reanalyzes it and writes back. It returns the batch's metrics."""
    layout = Layout(config, describe(config.env))
    reanalyzer = Reanalyzer(config, layout.spec, 0)
    reanalyzer.planner.version = version_of(1, 0)

    def over_the_wire(ticket: int, version: int, select: Select) -> Assignment:
        encode(replay.assign(ticket, version, select), context := pb.Assignment())
        return decode(pb.Assignment.FromString(context.SerializeToString()), Assignment, layout)

    def one_batch() -> dict[str, float]:
        result, batch = reanalyzer.draw(over_the_wire, 0)[0], pb.Batch()
        encode(result.batch, batch)
        batch.SerializeToString()
        if result.refresh is not None:
            replay.refresh(result.refresh)
        return result.metrics

    return one_batch


def _against_bare(
    name: str, source: tuple[str, ...], device: torch.device, mark: float, repeats: int
) -> list[dict]:
    """The bare products are those of the searches alone: bootstrap values count against us."""
    config = _config(source, device, "reanalyzer.reuse=false")
    roots = config.learner.batch_size * (config.targets.unroll_steps + 1)
    fastest = torch.bfloat16 if has_bf16(device) else torch.float32
    spec = describe(config.env)
    bare = bare_products(spec, config.model, config.search.simulations, roots, fastest, device)
    with filled_run(config, 20_000) as (_, replay):
        batch_time, bare_time = least_seconds(
            [batches(config, replay), bare], repeats, device=device
        )
    return [
        row(f"{name}: a batch, reuse off", batch_time, "s"),
        row(f"{name}: its time over its bare products'", batch_time / bare_time, "× at most", mark),
    ]


def _with_reuse(device: torch.device) -> list[dict]:
    """One whole refresh interval from cold, with equal priorities, the worst case for reuse."""
    config = _config(DMC, device)
    interval, searching, reusing, metrics = config.reanalyzer.weights_interval, [], [], []
    with filled_run(config, 50_000) as (_, replay):
        search_all = batches(_config(DMC, device, "reanalyzer.reuse=false"), replay)
        reuse = batches(config, replay)
        search_all()
        for number in range(interval):
            if number % 20 == 0:
                start = clock(device)
                search_all()
                searching.append(clock(device) - start)
            start = clock(device)
            metrics.append(reuse())
            reusing.append(clock(device) - start)
    reused, wanted = (
        sum(f[k] for f in metrics) for k in ("reused_positions_total", "positions_total")
    )
    speed_up = sum(searching) / len(searching) / (sum(reusing) / interval)
    return [
        row("DMC state: positions reused, 50,000 steps", 100 * reused / wanted, "%"),
        row("DMC state: speed with reuse", speed_up, "× reuse off", 4),
    ]
