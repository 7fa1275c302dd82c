"""Every metric and its meaning. Prometheus sees each with `mullzero_` before it and a `role` label.

A name that ends in `_total` is a counter, which starts again with its process. The rest are gauges.
"""

import re

USER_PREFIX = "user_"
"""Of the gauges that a user's loss term, value target or search records."""
_USER_METRIC = re.compile(USER_PREFIX + r"[a-z0-9_]{1,64}(?<!_total)")

SATURATED = 0.75
"""The share of its time from which a service or a GPU counts as always busy."""

SHARED_METRICS = {
    "busy_seconds_total": "Time spent computing.",
    "waiting_seconds_total": "Time spent not computing.",
    "idle_cores": "The cores of its host that have lately been idle.",
    "received_bytes_total": "Bytes of the requests that it has served.",
    "sent_bytes_total": "Bytes of its responses.",
    "gpu_memory_bytes": "GPU memory that torch has reserved.",
    "gpu_number": "The number of its GPU, as nvidia-smi counts.",
    "gpu_busy_ratio": "The share of the time in which its GPU runs a kernel, of any process.",
    "gpu_free_bytes": "The memory that is free on its GPU.",
    "idle_gpus": "The other GPUs that it sees, and that nobody uses.",
    "frames_received_total": "Pictures that messages carried to it.",
    "frame_cache_bytes": "The size of its cache of pictures, on its device.",
    "simulations_total": "Search simulations.",
    "store_lag_seconds": "How much older than `store.seconds` its state in the object store is.",
    "store_sent_bytes_total": "Bytes uploaded to the object store.",
    "weights_updates": "The updates behind the weights in use.",
    "direct_weights_total": "Versions of the weights that came first by the learner's broadcast.",
    "served_weights_total": "Versions of the weights that came first from the parameter server.",
}
"""Those that more than one role has."""

CHOICE_METRICS = {
    "search_return": "Mean raw return of the latest weights with the search.",
    "policy_return": "That of their policy alone, on the same episodes.",
    "baseline_return": "That of evaluator.baseline, on the same episodes.",
    "policy_alone": "1 if they play by their policy alone, which did better than the search.",
}
MATCH_METRICS = {
    "eval_wins": "In a game, the share that the latest weights won against evaluator.opponent.",
    "eval_draws": "The share that they drew.",
    "eval_losses": "The share that they lost.",
    "eval_pair_wins": "The share that they won of pairs of games: one opening, with each side.",
    "eval_pair_draws": "The share of those pairs that came out even.",
    "eval_pair_losses": "The share of them that they lost.",
    "champion_wins": "The share that they won against the best weights before them.",
    "champion_draws": "The share that they drew.",
    "champion_losses": "The share that they lost.",
    "rating": "Their Elo rating, where that opponent has 0.",
    "rating_margin": "Half the width of its 95% interval.",
    "best_rating": "That of the best weights.",
    "best_rating_margin": "Half the width of its 95% interval.",
}
"""The evaluator reports both sets to the parameter server, with each evaluation."""

METRICS = SHARED_METRICS | {
    # Parameter server
    "phase": "1 warm-up, 2 training, 3 draining, 4 final evaluation, 5 done.",
    "failed": "1 if the run has ended in a failure.",
    "diverged": "1 if that failure was a loss that is not finite.",
    "env_steps_budget": "The steps that the run is to collect.",
    "updates_budget": "The updates that the run is to make.",
    "eval_return": "Mean raw return of the latest evaluation.",
    "best_return": "Mean raw return of the best weights.",
    # Replay
    "env_steps": "Steps stored over the whole run.",
    "replay_steps": "Steps now in replay.",
    "replay_frame_bytes": "Bytes of the frames now in replay.",
    "replay_max_priority": "The largest priority in replay.",
    "sample_priority": "Mean priority of the steps in the latest context.",
    "sample_age_steps": "Mean age of the steps in the latest context.",
    "reward_scale": "What rewards are multiplied by for training.",
    "reward_offset": "What is taken off each reward for training, before the scale.",
    "reward_floor": "What larger penalties count as for training, before the scale.",
    "value_bias": "Actors' values less the returns that followed, after the reward scale.",
    "contexts_total": "Contexts served.",
    # Actor
    "played_steps_total": "Steps played.",
    "episodes_total": "Games finished.",
    "train_return": "Mean raw return of the latest games.",
    "env_crashes_total": "Crashes of the environment, in an actor or in the evaluator.",
    "replaced_readings_total": "Readings that were not finite, in an actor or in the evaluator.",
    # Reanalyzer
    "batches_total": "Batches finished.",
    "positions_total": "Positions that needed a fresh search result.",
    "reused_positions_total": "Those of them that needed no search of their own.",
    "policy_mismatches_total": "Searches that chose another action than their policy's likeliest.",
    "search_gain": "What the search's policy is worth beyond the network's, by the model.",
    # Learner
    "updates": "Updates made over the whole run.",
    "loss": "The loss of the latest update.",
    "value_loss": "Its value term.",
    "policy_loss": "Its policy term.",
    "reward_loss": "Its reward term.",
    "consistency_loss": "Its consistency term.",
    "sketch_loss": "Its term for reconstruction. For cameras, a blind guess gives 1 + 1/K.",
    "rules_loss": "Its term for who moves next, if anybody, and which actions are legal.",
    "afterstate_loss": "Its term for the values of actions, before chance has moved.",
    "outcome_loss": "The nats of chance that the model finds in a step. Near 0 if there is none.",
    "policy_entropy": "Mean entropy of the policy, in nats.",
    "value_error": "Mean absolute error of the value, after the reward scale.",
    "latent_spread": "The standard deviation of a latent state's numbers over a batch.",
    "model_error_first": "Squared error of a state imagined one step ahead, over their variance.",
    "model_error_last": "The same at the end of the unroll.",
    "gradient_norm": "The norm of the gradient, before clipping.",
    "learning_rate": "The learning rate.",
    "clipped_targets_total": "Targets beyond the value or reward support.",
    "queued_batches": "Batches that wait for the learner.",
    "reanalyze_staleness_updates": "Updates since the weights behind the latest batch.",
    "starved_seconds_total": "Time that the learner waited for reanalyzers.",
    "paced_seconds_total": "Time that the learner waited for actors.",
    "gradient_staleness_updates": "Updates since the model behind the latest applied gradient.",
    "dropped_gradients_total": "Gradients that were too stale to apply.",
    "rank_bytes_total": "Bytes that rank 0 has exchanged with the learner's other ranks.",
    "broadcast_members": "Workers in the groups to which the learner broadcasts weights.",
    "broadcast_seconds": "Time until all members of its group had the latest broadcast.",
    "broken_groups_total": "Groups that failed while they formed, or in a broadcast.",
    # Evaluator
    "evaluations_total": "Evaluations finished.",
    "eval_steps_total": "Steps played in evaluations.",
    "stalled_episodes_total": "Evaluation episodes that came to repeat themselves.",
    "cut_episodes_total": "Evaluation episodes cut by the default limit, a stall or crashes.",
    # Served agent
    "agent_decisions_total": "Observations that the served agent has answered.",
    "agent_searches_total": "The batches in which it searched them.",
    "agent_delay_seconds_total": "Time from the arrival of each to its answer, summed.",
    "agent_refusals_total": "Requests that it has refused, or that failed.",
    "agent_episodes": "Episodes that its clients have open.",
    "agent_tree_nodes": "Nodes of the search trees that it keeps for them.",
}
METRICS |= CHOICE_METRICS | MATCH_METRICS


def is_user_metric(name: str) -> bool:
    return bool(_USER_METRIC.fullmatch(name))


def is_metric(name: str) -> bool:
    return name in METRICS or is_user_metric(name)
