"""How what earlier releases stored is read today. It works on plain data, below every format."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

PREDATED: dict[str, dict[str, Any]] = {
    "budget": {"compute": 1.0},
    "store": {"url": None, "seconds": 30.0},
    "tracking": {"wandb": False, "mlflow": False, "project": "mullzero", "wait_seconds": 30.0},
    "model": {
        "image_state": "grid",
        "pair_reach": 0,
        "crowd_gain": 1.0,
        "camera_waves": 0,
        "sketch_waves": 0,
        "reconstructs_vectors": False,
        "dynamics_layers": 1,
        "gated_dynamics": False,
        "consistency": "projected",
        "kwargs": {},
        "standardizer": "damped",
        "outcomes": 0,
        "caution": 0.0,
        "octaves": 0,
        "predicts_ends": False,
    },
    "env": {
        "history": None,
        "observations": "flat",
        "replace_non_finite": None,
        "masks": "info",
        "action_range": "bounds",
        "joint_actions": 1024,
        "instances": None,
        "subprocesses": False,
        "crash_rate": 0.0,
        "symmetries": None,
        "colour_swap": "counts",
    },
    "targets": {"final_lambda": None, "cut_returns": False},
    "loss": {"value_trains_dynamics": True, "sketch_weight": 5.0, "terms": []},
    "search": {
        "model": "learned",
        "uniform_prior": 0.0,
        "candidate_noise": 0.0,
        "trust": 1.0,
        "rollout_steps": 0,
    },
    "actor": {"exploration": 0.0},
    "evaluator": {"opponent": "random", "baseline": None},
    "learner": {"decay_matrices_only": False, "average_updates": 1, "direct_weights": False},
}
"""For each key that is newer than commit 2c3d770, nested: the value that behaves as before."""

ONLY_FOR_OLD_WEIGHTS = ("standardizer", "observations", "masks", "action_range", "colour_swap")
"""Of those keys. A new run from an old `config.yaml` is better off with their defaults."""

YAML_HEADER_WITHOUT_SWITCHES = "# The run's resolved config. Each start writes it anew."
"""It opens a `config.yaml` in which an unquoted `yes`, `no`, `on` or `off` is text."""

AGENT_METADATA = {"reward_offset": "0", "policy_alone": "false"}
"""What a file of weights may lack."""

DATA_SET_MARK = {"colour_swap": PREDATED["env"]["colour_swap"]}
"""What MullZero's entry in a data set's metadata may lack."""

JOURNAL_1_QUERIES = (
    "SELECT id, fields, frame, stack FROM steps ORDER BY id",
    "SELECT name, value FROM facts "
    "UNION ALL SELECT 'sender ' || id, CAST(sequence AS TEXT) FROM senders",
)
"""The steps and the facts of replay's journal in format 1."""


def with_previous_steps(
    steps: Iterable[Sequence[Any]], episode_of: Callable[[Any], int]
) -> Iterator[Sequence[Any]]:
    """A journal's steps, each with the id of the one before it, which format 1 lacks."""
    newest, expected = dict[int, int](), 0  # by episode
    for step in steps:
        if len(step) == 4:  # Nor does it tell which episodes a hole has cut.
            newest, expected = newest if step[0] == expected else {}, step[0] + 1
            episode = episode_of(step)
            step, newest[episode] = (*step, newest.get(episode, -1)), step[0]
        yield step


def with_predated(config: Mapping[str, Any], but: Container[str] = ()) -> dict[str, Any]:
    """A whole config, with the keys that are newer than it."""
    filled = dict(config)
    for section, newer in PREDATED.items():
        if isinstance(given := config.get(section, {}), dict):
            filled[section] = {key: newer[key] for key in newer if key not in but} | given
    return filled
