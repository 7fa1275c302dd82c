"""The standard benchmarks: their tasks, the simulator steps of each, and published scores."""

from dataclasses import dataclass

from mullzero.config.env import atari_game
from mullzero.errors import UsageError

PREFIX = "suite:"


@dataclass(frozen=True)
class Task:
    env_id: str
    simulator_steps: int
    published: float | None = None


@dataclass(frozen=True)
class Suite:
    tasks: dict[str, Task]  # by their short names
    published_by: str | None = None
    published_steps: int | None = None  # if they are not those of its tasks


def _tasks(template: str, simulator_steps: int, scores: dict[str, float]) -> dict[str, Task]:
    return {name: Task(template.format(name), simulator_steps, x) for name, x in scores.items()}


# EfficientZero V2's scores (Wang et al., 2024, arXiv:2403.00564, Tables 1 and 2), taken from a
# transcription of those tables.
_DMC_EASY = {
    "cartpole-balance": 947.3,
    "cartpole-balance-sparse": 999.2,
    "cartpole-swingup": 805.4,
    "cup-catch": 969.8,
    "finger-spin": 837.1,
    "pendulum-swingup": 825.4,
    "reacher-easy": 940.3,
    "reacher-hard": 795.4,
    "walker-stand": 953.6,
    "walker-walk": 944.0,
}
_DMC_HARD = {
    "acrobot-swingup": 297.7,
    "cartpole-swingup-sparse": 795.4,
    "cheetah-run": 677.8,
    "finger-turn-easy": 310.7,
    "finger-turn-hard": 374.1,
    "hopper-hop": 186.5,
    "hopper-stand": 795.4,
    "quadruped-run": 510.6,
    "quadruped-walk": 925.8,
    "walker-run": 657.2,
}
_ATARI = {
    "Alien": 1557.7,
    "Amidar": 184.9,
    "Assault": 1757.5,
    "Asterix": 61810.0,
    "BankHeist": 1316.7,
    "BattleZone": 14433.3,
    "Boxing": 75.0,
    "Breakout": 400.1,
    "ChopperCommand": 1196.6,
    "CrazyClimber": 112363.3,
    "DemonAttack": 22773.5,
    "Freeway": 0.0,
    "Frostbite": 1136.3,
    "Gopher": 3868.7,
    "Hero": 9705.0,
    "Jamesbond": 468.3,
    "Kangaroo": 1886.7,
    "Krull": 9080.0,
    "KungFuMaster": 28883.3,
    "MsPacman": 2251.0,
    "Pong": 20.8,
    "PrivateEye": 99.8,
    "Qbert": 16058.3,
    "RoadRunner": 27516.7,
    "Seaquest": 1974.0,
    "UpNDown": 15224.3,
}
# PPO's, read off the curves of Pgx (Koyamada et al., 2023). MinAtar's own figures for DQN are
# returns in training, with 10% of random actions, which an evaluation cannot be compared with.
_MINATAR = {"Asterix": 23.0, "Breakout": 50, "Freeway": 63, "Seaquest": 54, "SpaceInvaders": 145}
# MR.Q's (Fujimoto et al., 2025), from its result files.
_MUJOCO = {"Hopper": 2249.0, "Walker2d": 3127, "HalfCheetah": 7872, "Ant": 2801}

SUITES = {
    "classic": Suite(
        {
            "CartPole": Task("CartPole-v1", 10_000),
            "Pendulum": Task("Pendulum-v1", 10_000),
            "Acrobot": Task("Acrobot-v1", 30_000),
        }
    ),
    "dmc": Suite(
        _tasks("dmc/{}", 100_000, _DMC_EASY) | _tasks("dmc/{}", 200_000, _DMC_HARD),
        "EfficientZero V2 from states, after 100,000 or 200,000 simulator steps. Its 20 scores "
        "average 727.4, though its paper states 723.2",
    ),
    "mujoco": Suite(_tasks("{}-v5", 100_000, _MUJOCO), "MR.Q after 100,000 steps of the v4 tasks"),
    "minatar": Suite(
        _tasks("MinAtar/{}-v1", 500_000, _MINATAR),
        "PPO after 20 million steps, read off Pgx's curves",
        published_steps=20_000_000,
    ),
    "atari": Suite(
        _tasks("ALE/{}-v5", 400_000, _ATARI),
        "EfficientZero V2 after 400,000 frames. Its 26 scores have a human-normalised mean of "
        "2.68, though its paper states 2.428",
    ),
}


def suite_tasks(text: str) -> list[Task]:
    """Those of `dmc`, or of `dmc/walker-walk,cheetah-run`."""
    name, _, chosen = text.partition("/")
    if not (suite := SUITES.get(name.lower())):
        raise UsageError(f"There is no suite {name!r}. The suites are {', '.join(SUITES)}.")
    tasks = {_spelling(short): task for short, task in suite.tasks.items()}
    wanted = [each.strip() for each in chosen.split(",") if each.strip()] or list(suite.tasks)
    if unknown := [each for each in wanted if _spelling(each) not in tasks]:
        raise UsageError(
            f"The suite {name} has no task {unknown[0]!r}. It has {', '.join(suite.tasks)}."
        )
    return [tasks[_spelling(each)] for each in wanted]


def find_task(env_id: str) -> tuple[str, Task] | None:
    """The suite and the task that an id names, however it is spelt."""
    wanted = _spelling(f"ALE/{game}-v5" if (game := atari_game(env_id)) else env_id)
    tasks = ((name, task) for name, suite in SUITES.items() for task in suite.tasks.values())
    return next((found for found in tasks if _spelling(found[1].env_id) == wanted), None)


def _spelling(name: str) -> str:
    return name.lower().replace("_", "-").replace("ball-in-cup", "cup")
