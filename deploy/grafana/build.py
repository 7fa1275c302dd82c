"""The source of dashboards/*.json. Run it after an edit; give a folder to write them elsewhere."""

import sys
from pathlib import Path
from typing import Any

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from panels import board, counts, figure, graph, state, verdict

PHASES = {
    -1: "Failed",
    1: "Warm-up",
    2: "Training",
    3: "Draining",
    4: "Final evaluation",
    5: "Done",
}
NO_GPU = "No GPU is in use"
VERDICTS = {
    "learner": "The learner: give it a GPU or cores (MULLZERO_LEARNER_CPUS). It is busy",
    "replay": "Replay: give it a core of its own. It is busy",
    "reanalyzer": "Reanalysis: add reanalyzers. The learner waits",
    "actor": "Acting: add actors. The learner waits",
    "cores": "No core is idle: add cores or a machine. The learner waits",
    "host": "The host cannot feed the GPU: add cores or replicas. The GPU is busy",
    "gpu": "The GPU: add another. It is busy",
}


def gauge(name: str) -> str:
    """As one line, though the address of its service changes with a restart."""
    return f"avg(mullzero_{name})"


def rate(counter: str) -> str:
    return f"rate(mullzero_{counter}[$__rate_interval])"


def by_role(counter: str, combine: str = "sum") -> dict[str, str]:
    return {"{{role}}": f"{combine} by (role) ({rate(counter)})"}


def speed(count: str) -> str:
    """Of a count over the whole run. It is no counter: a crash sets it back to a checkpoint."""
    return f"clamp_min(max(deriv(mullzero_{count}[$__rate_interval])), 0)"


def of_processes(query: str) -> dict[str, str]:
    """The standard process metrics have no role of their own."""
    joined = f"{query} * on (job, instance) group_left (role) mullzero_build_info"
    return {"{{role}}": f"sum by (role) ({joined})"}


def learning() -> Dashboard:
    headline = [
        state("Phase", "-max(mullzero_failed == 1) or max(mullzero_phase)", PHASES),
        figure("Latest evaluation", gauge("eval_return")),
        figure("Best evaluation", gauge("best_return")),
        figure("Steps", "max(mullzero_env_steps)", "locale"),
        figure("Updates", "max(mullzero_updates)", "locale"),
        figure("Done", "max(mullzero_updates) / max(mullzero_updates_budget)", "percentunit"),
    ]
    returns = {name: gauge(f"{name}_return") for name in ("eval", "best", "train")}
    names = "value", "policy", "reward", "consistency", "sketch", "afterstate", "outcome"
    terms = {name: gauge(f"{name}_loss") for name in names}
    returns["baseline"] = gauge("baseline_return")
    ways = {"with the search": gauge("search_return"), "policy alone": gauge("policy_return")}
    outcome = [
        graph("Return", returns, hint="Raw. It should rise. Training games explore, so they lag."),
        graph("What the search buys", ways, hint="The latest weights, on the same episodes."),
        graph("Loss", {"total": gauge("loss"), **terms}, hint="Targets move, so it need not fall."),
    ]
    model = [
        graph("Value error", {"error": gauge("value_error")}, hint="After the reward scale."),
        graph("Policy entropy", {"nats": gauge("policy_entropy")}, hint="Falls as it grows sure."),
        graph("Gradient norm", {"before clipping": gauge("gradient_norm")}),
        graph(
            "Clipped targets",
            {"per second": f"sum({rate('clipped_targets_total')})"},
            hint="Above 0, targets exceed the model's support: lower the reward scale.",
        ),
    ]
    errors = {"first step": gauge("model_error_first"), "last step": gauge("model_error_last")}
    inside = [
        graph("Spread of states", {"spread": gauge("latent_spread")}, hint="Near 0: a collapse."),
        graph("Model error", errors, hint="A share of the states' variance. 1 is a blind guess."),
        graph("Value bias", {"bias": gauge("value_bias")}, hint="Above 0, it is too hopeful."),
        graph("Search gain", {"gain": gauge("search_gain")}, hint="Falls as the policy learns."),
    ]
    priorities = {"sampled": gauge("sample_priority"), "largest": gauge("replay_max_priority")}
    replay = [
        graph("Replay size", {"steps": gauge("replay_steps")}),
        graph("Age of samples", {"steps": gauge("sample_age_steps")}),
        graph("Priorities", priorities),
        graph("Learning rate", {"rate": gauge("learning_rate")}, "sci"),
    ]
    rows = [headline, outcome, model, inside, replay, matches()]
    return board("learning", "Is it learning?", rows)


def matches() -> list[Any]:
    def shares(opponent: str) -> dict[str, str]:
        return {name: gauge(f"{opponent}_{name}") for name in ("wins", "draws", "losses")}

    rating, margin = gauge("rating"), gauge("rating_margin")
    ratings = {"latest": rating, "low": f"{rating} - {margin}", "high": f"{rating} + {margin}"}
    panels = [
        graph("Rating", ratings, hint="Elo, with its 95% interval."),
        graph("Against the opponent", shares("eval"), "percentunit"),
        graph("Against the best weights", shares("champion"), "percentunit"),
    ]
    return [panel.no_value("Only games of two players have matches") for panel in panels]


def bottleneck() -> Dashboard:
    headline = [
        verdict("Bottleneck", "mullzero:bottleneck:ratio", VERDICTS, otherwise="Not training"),
        counts("Replicas", "count by (role) (mullzero_build_info)"),
    ]
    learner_time = {
        "computing": 'mullzero:busy:ratio{role="learner"}',
        "waiting for reanalyzers": "mullzero:starved:ratio",
        "waiting for actors": "mullzero:paced:ratio",
    }
    time = [
        graph("Throughput", {"updates/s": speed("updates"), "steps/s": speed("env_steps")}),
        graph("The learner's time", learner_time, "percentunit", hint="Scale what it waits for."),
        graph("Busy", by_role("busy_seconds_total", "avg"), "percentunit"),
        graph("Waiting", by_role("waiting_seconds_total", "avg"), "percentunit"),
    ]
    reuse = f"sum({rate('reused_positions_total')}) / (sum({rate('positions_total')}) > 0)"
    search = [
        graph("Simulations per second", by_role("simulations_total")),
        graph("Searches reused", {"share": reuse}, "percentunit"),
        graph("Updates per step", {"ratio": f"{speed('updates')} / ({speed('env_steps')} > 0)"}),
    ]
    behind = 'scalar(max(mullzero_updates)) - min(mullzero_weights_updates{role="actor"})'
    staleness = {
        "reanalyzer": gauge("reanalyze_staleness_updates"),
        "actor": f"clamp_min({behind}, 0)",
    }
    gpus = {"{{gpu}}": "avg by (gpu) (mullzero_gpu_busy_ratio)"}
    flow = [
        graph("GPUs busy", gpus, "percentunit", hint="With all processes.").no_value(NO_GPU),
        graph("Queue", {"batches": gauge("queued_batches")}, hint="Empty if the learner starves."),
        graph("Weight staleness", staleness, hint="Updates since the weights in use."),
    ]
    title = "What is the bottleneck?"
    return board("bottleneck", title, [headline, time, search, flow])


def services() -> Dashboard:
    errors = rate('rpc_calls_total{code!~"OK|CANCELLED"}')
    none = f"0 * sum by (role) ({rate('rpc_calls_total')})"
    buckets = f"sum by (method, le) ({rate('rpc_duration_seconds_bucket')})"
    calls = [
        graph("RPC rate", {"{{method}}": f"sum by (method) ({rate('rpc_calls_total')})"}, "reqps"),
        graph("RPC errors", {"{{role}}": f"sum by (role) ({errors}) or {none}"}, "reqps"),
        graph(
            "RPC latency, 95th percentile",
            {"{{method}}": f"histogram_quantile(0.95, {buckets}) >= 0"},
            "s",
            hint="Lease is slow on purpose while the actors are ahead.",
        ),
    ]
    traffic = [
        graph("Bytes received", by_role("received_bytes_total"), "Bps"),
        graph("Bytes sent", by_role("sent_bytes_total"), "Bps"),
        graph("Cores used", of_processes("rate(process_cpu_seconds_total[$__rate_interval])")),
    ]
    gpu = {"{{role}} {{instance}}": "mullzero_gpu_memory_bytes"}
    memory = [
        graph("Memory", of_processes("process_resident_memory_bytes"), "bytes"),
        graph("Frames in replay", {"compressed": gauge("replay_frame_bytes")}, "bytes"),
        graph("GPU memory", gpu, "bytes").no_value(NO_GPU),
    ]
    caches = {"{{role}}": "sum by (role) (mullzero_frame_cache_bytes)"}
    hint = "Once the caches are warm, each worker gets about one for each new step."
    frames = [
        graph("Frames received per second", by_role("frames_received_total"), hint=hint),
        graph("Frame caches", caches, "bytes"),
    ]
    frames = [panel.no_value("Only pictures are cached") for panel in frames]
    lag = {"{{role}}": "max by (role) (mullzero_store_lag_seconds)"}
    store = [
        graph("Object store's lag", lag, "s", hint="A lost disk costs this and store.seconds."),
        graph("Bytes uploaded", by_role("store_sent_bytes_total"), "Bps"),
    ]
    store = [panel.no_value("The run has no store.url") for panel in store]
    rows = [calls, traffic, memory, frames, store, served_agent()]
    return board("services", "Calls and resources", rows)


def served_agent() -> list[Any]:
    decisions, refusals, searches, seconds = (
        f"sum({rate(f'agent_{name}_total')})"
        for name in ("decisions", "refusals", "searches", "delay_seconds")
    )
    panels = [
        graph("Served agent's requests", {"answered": decisions, "refused": refusals}, "reqps"),
        graph("Its delay", {"mean": f"{seconds} / ({decisions} > 0)"}, "s", hint="In the server."),
        graph("Its batches", {"positions": f"{decisions} / ({searches} > 0)"}),
        graph("Its open episodes", {"{{instance}}": "mullzero_agent_episodes"}),
    ]
    return [panel.no_value("No agent is being served") for panel in panels]


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "dashboards"
    for describe in (learning, bottleneck, services):
        text = JSONEncoder(sort_keys=True, indent=2).encode(describe().build())
        (folder / f"{describe.__name__}.json").write_text(text + "\n")
