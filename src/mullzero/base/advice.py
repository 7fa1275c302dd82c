"""Remedies in the words of the place where a service runs, which `MULLZERO_DEPLOYMENT` names."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Advice:
    """Clauses in the imperative."""

    another_folder: str
    start_again: str
    add_reanalyzers: str
    speed_up_learner: str
    next_steps: tuple[str, ...]
    """Lines for the end of a run, with its `{folder}`, its `{host}` and the `{goal}` it met."""
    mount_store: str = "mount a shared folder in the parameter server, replay and the learner"


_PLAIN = Advice(
    another_folder="choose another folder with --run-dir",
    start_again="run the same command again",
    add_reanalyzers="add reanalyzers",
    speed_up_learner="give it more cores or a GPU",
    next_steps=(
        "To score the agent on more episodes: mullzero eval {folder} --episodes 100",
        "To train on, start the services again with a higher {goal}.",
    ),
)
_IN_CONTAINERS = {
    "compose": Advice(
        another_folder="run `docker compose down` and set COMPOSE_PROJECT_NAME to start another "
        "run (`down --volumes` would delete this one)",
        start_again="run `docker compose down && docker compose up`",
        add_reanalyzers="add reanalyzers with `docker compose up -d --scale reanalyzer=N`",
        speed_up_learner="give it a GPU, or more cores with MULLZERO_LEARNER_CPUS (1 by default)",
        mount_store="a folder of the host's: unset MULLZERO_STORE_URL, and set "
        "MULLZERO_STORE_FOLDER and COMPOSE_FILE=docker-compose.yml:docker-compose.store.yml",
        next_steps=(
            "To score the agent again: docker compose exec param_server mullzero eval {folder}",
            "To take the agent out: docker compose cp param_server:{folder} my-run",
            'Then, in Python: mullzero.load_agent("my-run").act(observation)',
            "To train on, raise {goal} in MULLZERO_OVERRIDES and run `docker compose up`.",
            "The containers now idle until `docker compose down`, which keeps the run.",
        ),
    ),
    "kubernetes": Advice(
        another_folder="apply the manifests in another namespace to start another run",
        start_again="run `kubectl rollout restart deployment -l app.kubernetes.io/name=mullzero`",
        add_reanalyzers="add reanalyzers with `kubectl scale deployment/reanalyzer --replicas=N`",
        speed_up_learner="give it a GPU, or more cores with "
        "`kubectl set resources deployment/learner --limits=cpu=N`",
        next_steps=(
            "To take the agent out: kubectl cp {host}:{folder} my-run",
            'Then, in Python: mullzero.load_agent("my-run").act(observation)',
            "To train on, raise {goal} in run.yaml and apply it.",
            "The pods now idle, and hold their resources until you scale them to 0.",
        ),
    ),
}


def deployment() -> str:
    return os.environ.get("MULLZERO_DEPLOYMENT", "")


def advice() -> Advice:
    return _IN_CONTAINERS.get(deployment(), _PLAIN)
