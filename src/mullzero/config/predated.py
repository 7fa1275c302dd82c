"""The keys that a stored config may lack."""

from typing import Any

PREDATED: dict[str, Any] = {
    "store": {"url": None, "seconds": 30.0},
    "tracking": {"wandb": False, "mlflow": False, "project": "mullzero", "wait_seconds": 30.0},
    "model": {
        "image_state": "grid",
        "pair_reach": 0,
        "crowd_gain": 1.0,
        "camera_waves": 0,
        "sketch_waves": 0,
        "dynamics_layers": 1,
        "gated_dynamics": False,
        "consistency": "projected",
        "kwargs": {},
        "standardizer": "damped",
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
    "search": {"uniform_prior": 0.0, "candidate_noise": 0.0},
    "actor": {"exploration": 0.0},
    "evaluator": {"opponent": "random"},
    "learner": {"decay_matrices_only": False, "average_updates": 1, "direct_weights": False},
}
"""For each key that is newer than commit 2c3d770, nested: the value that behaves as before."""
