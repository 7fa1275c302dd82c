"""The defaults that follow from an environment and a budget. docs/tuning.md gives the reasons.

The fields' own defaults serve a run of 100,000 steps on vectors, with a few discrete actions.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from pydantic import ValidationError

from mullzero.config.env import ATARI_100K, EnvConfig, atari_game
from mullzero.config.model import ModelConfig
from mullzero.config.pace import MOST_COUNTED, BudgetConfig
from mullzero.config.task import FEW_ACTIONS, Task
from mullzero.spec import EnvSpec

_EVALUATIONS = 20
_GAME_BUDGETS = 200_000, 600_000


def _updates_between_evaluations(task: Task) -> int:
    """Only a run that waits for a target needs more scores than draw a curve."""
    updates = task.budget.env_steps * task.budget.updates_per_step
    if task.game:
        return max(100, round(min(updates, MOST_COUNTED) / _EVALUATIONS))
    spacing = (updates + task.budget.offline_updates) / _EVALUATIONS
    return round(min(max(500, spacing), 10_000)) if task.budget.target_return is None else 500


def _growing(size: int, steps: int, power: float, within: range) -> Callable[[Task], int]:
    """`size` at a budget of `steps`, and a power of the budget: the nearest that is `within`."""
    return lambda t: min(within, key=lambda n: abs(n - size * (t.steps / steps) ** power))


def _falling(
    share: float, steps: int, power: float, least: float = 0.0, most: float = 1.0
) -> Callable[[Task], float]:
    """`share` at a budget of `steps`, and a falling power of the budget."""
    return lambda t: min(most, max(least, float(f"{share * (steps / t.steps) ** power:.2g}")))


def _between(
    short: float, long: float, step: float = 0.01, within: tuple[int, int] = (10_000, 50_000)
) -> Callable[[Task], float]:
    """From one value to the other by equal ratios, as the budget goes through `within`."""

    def value(task: Task) -> float:
        share = math.log(task.steps / within[0], within[1] / within[0])
        exact = short * math.pow(long / short, min(1, max(0, share)))
        return round(round(exact / step) * step, 6)

    return value


def _layers(second_from: int) -> Callable[[Task], int]:
    """Each part deepens at a budget of its own, so that the network grows by small steps."""
    return lambda t: 1 + (t.steps >= second_from)


def _lengthening(task: Task) -> float:
    """A discount that looks 20 steps ahead on a short budget, and up to 333 on longer ones."""
    horizon = 20 * max(1, task.steps / 30_000) ** 0.6
    return round(min(0.997, 1 - 1 / horizon), 3)


def _fifth_of_an_episode(task: Task) -> float:
    """TD-MPC2's discount, but for the least."""
    return round(1 - 1 / min(200, max(100, task.time_limit / 5)), 4)


def _wider(name: str) -> Callable[[Task], int]:
    """A layer's cost is the square of its width, and gets the square root of the compute."""

    def width(task: Task) -> int:
        usual = task.derived.get(f"model.{name}", ModelConfig.model_fields[name].default)
        return int(8 * max(1, round(usual * task.budget.compute**0.25 / 8)))

    return width


def _more_updates(task: Task) -> float:
    return float(f"{task.budget.updates_per_step * task.budget.compute**0.5:.2g}")


def _is_plain(task: Task) -> bool:
    """A latent model of vectors, with discrete actions, one player and no chance."""
    return task.discrete_solo and not (task.pictures or task.has_chance or task.real_positions)


def _keys(section: str, **values: Any) -> dict[str, Any]:
    return {f"{section}.{name}": value for name, value in values.items()}


class Rule(NamedTuple):
    name: str
    applies: Callable[[Task], object]
    keys: dict[str, Any]
    """Each is a value, or a function of the task."""


_ONE_LAYER = _keys("model", encoder_layers=1, dynamics_layers=1, head_layers=1)

# fmt: off
RULES = (
    Rule("Atari 100k protocol", lambda t: atari_game(t.env_id), _keys("env", **ATARI_100K)),
    Rule("DeepMind Control protocol", lambda t: t.env_id.startswith("dmc/"),
         _keys("env", action_repeat=2)),
    Rule("MinAtar protocol", lambda t: t.env_id.startswith("MinAtar/"),
         _keys("budget", env_steps=500_000)),
    Rule("oversized camera", lambda t: t.oversized, _keys("env", image_size=64)),

    Rule("wide counts", lambda t: t.wide_counts, _keys("model", octaves=14)),
    Rule("many actions", lambda t: t.many_actions, _keys("search", simulations=16, candidates=16)),
    Rule("sampled actions", lambda t: t.sampled,
         _keys("budget", updates_per_step=0.5) | _keys("search", q_range_floor=0.3)
         | _keys("model", gated_dynamics=False)),
    Rule("factored actions", lambda t: t.sampled and not t.continuous,
         _keys("loss", value_trains_dynamics=False)),

    Rule("budget", lambda _: True,
         _keys("budget", warmup_steps=_between(400, 1000, step=200))
         | _keys("model", hidden_size=_between(64, 128, step=16),
                 dynamics_layers=_layers(18_000), encoder_layers=_layers(24_000),
                 head_layers=_layers(36_000))
         | _keys("targets", td_steps=_between(10, 6, step=1))
         | _keys("reanalyzer", weights_interval=_between(20, 50, step=1))
         | _keys("learner", average_updates=_between(10, 20, step=1))),
    Rule("few actions", lambda t: not t.many_actions,
         _keys("reanalyzer", ratio=_between(1.0, 0.34))),
    Rule("discrete actions", lambda t: not t.sampled,
         _keys("search", q_range_floor=_between(0.3, 0.05))),
    Rule("vectors, discrete actions, no chance", _is_plain,
         _keys("targets", absorbing=False, discount=_between(0.997, 0.99, step=0.001),
               gae_lambda=_between(0.96, 0.9), td_steps=_between(30, 6, step=1))
         | _keys("search", q_range_floor=_between(1.0, 0.05))
         | _keys("actor", exploration=_between(0.02, 0.15, step=0.005))
         | _keys("learner", learning_rate=_between(2e-3, 1e-3, step=1e-4))),
    Rule("vectors, few discrete actions, no chance",
         lambda t: _is_plain(t) and not t.many_actions,
         _keys("search", simulations=_between(24, 8, step=1)) | _keys("reanalyzer", ratio=0.34)),
    Rule("many sampled actions", lambda t: t.sampled and t.many_actions,
         _keys("model", hidden_size=128) | _keys("learner", batch_size=128)),
    Rule("continuous actions", lambda t: t.continuous,
         _keys("targets", discount=_fifth_of_an_episode, gae_lambda=_between(0.9, 0.8),
               td_steps=_between(10, 3, step=1))),
    Rule("continuous actions, no picture", lambda t: t.continuous and not t.pictures,
         _keys("model", reconstructs_vectors=True)
         | _keys("loss", consistency_weight=50.0, sketch_weight=50.0)),
    Rule("many continuous actions", lambda t: t.many_continuous,
         _keys("search", candidate_noise=0.3) | _keys("actor", exploration=0.02)),
    Rule("many continuous actions, early ends, no chance", lambda t: t.early_ends,
         _keys("replay", alpha=0.6, min_weight=1.0) | _keys("model", value_heads=2)
         | _keys("search", widened_fraction=0.0) | _keys("reanalyzer", ratio=0.15)
         | _keys("actor", exploration=0.15)),

    Rule("pictures", lambda t: t.pictures and not t.game,
         _keys("model", hidden_size=128, pair_reach=3, crowd_gain=1 / 32)),
    Rule("pictures, discrete actions", lambda t: t.discrete_solo and t.pictures, _ONE_LAYER),
    Rule("flags, discrete actions", lambda t: t.discrete_solo and t.flags,
         _keys("targets", cut_returns=True, td_steps=_between(10, 3, step=1))),
    Rule("camera, discrete actions", lambda t: t.discrete_solo and t.camera,
         _keys("model", camera_waves=4, sketch_waves=8)
         | _keys("loss", consistency_weight=5.0, augmentation=True, augmentation_shift=2)),

    Rule("game", lambda t: t.game,
         _keys("budget", warmup_steps=lambda t: min(2000, max(100, t.steps // 10)),
               updates_per_step=_falling(0.05, 100_000, 0.3, most=0.25))
         | _ONE_LAYER
         | _keys("model", latent_size=_between(64, 128, 16, _GAME_BUDGETS),
                 hidden_size=_between(128, 256, 32, _GAME_BUDGETS),
                 channels=_between(32, 48, 8, _GAME_BUDGETS), head_size=64, gated_dynamics=False,
                 scalar_head="categorical", value_limit=30.0, reward_limit=10.0, value_atoms=21,
                 reward_atoms=11)
         | _keys("search", simulations=16, candidates=16, q_range_floor=0.5)
         | _keys("targets", discount=1.0, unroll_steps=3, gae_lambda=0.8, final_lambda=None,
                 td_steps=8)
         | _keys("loss", value_weight=4.0, reward_weight=4.0, consistency_weight=0.0)
         | _keys("actor", exploration=0.15,
                 environments=lambda t: min(128, max(8, t.steps // 1000)))
         | _keys("replay", capacity=lambda t: max(100_000, t.steps // 8))
         | _keys("reanalyzer", weights_interval=50,
                 ratio=_falling(1, 10_000, 1, least=0.05))
         | _keys("learner", batch_size=256, learning_rate=3e-3) | _keys("evaluator", episodes=100)),
    Rule("board game", lambda t: t.game and t.pictures,
         _keys("model", latent_size=128, encoder_layers=0, normalize_observations=False)),
    Rule("game, chance", lambda t: t.game and t.has_chance,
         _keys("model", scalar_head="logarithmic", value_atoms=48, reward_atoms=36)),

    Rule("OpenSpiel", lambda t: t.brings_rules, _keys("search", model="rules")),
    Rule("real positions", lambda t: t.real_positions,
         _keys("budget", warmup_steps=lambda t: min(2000, max(100, t.steps // 20)))
         | _keys("pace", slack=64)
         | _keys("model", encoder_layers=1, head_layers=1, sketch_waves=0)
         | _keys("search", simulations=_growing(16, 100_000, 0.25, range(16, 33)), candidates=16,
                 uniform_prior=0.02)
         | _keys("targets", unroll_steps=0, returns="q_lambda", value="sarsa", final_lambda=None)
         | _keys("loss", consistency_weight=0.0)
         | _keys("actor", environments=lambda t: min(128, max(16, t.steps // 1000)))
         | _keys("learner", learning_rate=2e-3)),
    Rule("real positions, no picture", lambda t: t.real_positions and not t.pictures,
         _keys("model", latent_size=128, blocks=_growing(1, 100_000, 0.3, range(1, 5)),
               hidden_size=_growing(256, 100_000, 0.3, range(64, 513, 64)))),
    Rule("real positions, board", lambda t: t.real_positions and t.board,
         _keys("model", image_state="grid", downsample=0, state_norm=False, pair_reach=0,
               crowd_gain=1.0, head_channels=8, head_size=128,
               channels=_growing(32, 500_000, 0.5, range(32, 129, 16)),
               conv_blocks=_growing(4, 500_000, 0.2, range(1, 11)))),
    Rule("real positions, one player", lambda t: t.real_positions and not t.game,
         _keys("budget", updates_per_step=_falling(0.1, 100_000, 0.3, most=0.25))
         | _keys("search", q_range_floor=0.1)
         | _keys("targets", discount=0.99, gae_lambda=0.8, td_steps=5,
                 cut_returns=lambda t: not t.sampled)
         | _keys("actor", exploration=0.05) | _keys("learner", batch_size=128)
         | _keys("reanalyzer", ratio=_falling(0.2, 100_000, 0.4, least=0.15, most=0.5))),
    Rule("real positions, game", lambda t: t.real_positions and t.game,
         _keys("targets", gae_lambda=0.9, td_steps=16) | _keys("loss", value_weight=3.0)
         | _keys("actor", exploration=0.05,
                 weights_interval=_growing(50, 500_000, 0.3, range(10, 51)))
         | _keys("reanalyzer", ratio=_falling(0.1, 100_000, 0.4, least=0.05, most=0.5))
         | _keys("evaluator", episodes=40)),
    Rule("true rules, chance", lambda t: t.rules_and_chance,
         _keys("search", c_scale=0.5, uniform_prior=0.2,
               simulations=lambda t: 16 if t.sampled else min(16, max(4, t.actions)))
         | _keys("targets", gae_lambda=0.5, td_steps=2) | _keys("loss", policy_weight=0.25)
         | _keys("actor", environments=lambda t: min(128, max(32, t.steps // 1000)))
         | _keys("learner", decay_factor=0.02)),
    Rule("true rules, chance, no picture", lambda t: t.rules_and_chance and not t.pictures,
         _keys("model", hidden_size=_growing(256, 1_000_000, 0.3, range(128, 513, 64)),
               head_size=128)),
    Rule("true rules, chance, game", lambda t: t.rules_and_chance and t.game,
         _keys("search", q_range_floor=0.1) | _keys("actor", exploration=0.15)
         | _keys("reanalyzer", ratio=_falling(0.3, 100_000, 0.4, least=0.1, most=0.5),
                 weights_interval=20)),
    Rule("true rules, chance, flags", lambda t: t.rules_and_chance and t.only_flags,
         _keys("model", normalize_observations=False)),
    Rule("true rules, chance, one player", lambda t: t.rules_and_chance and not t.game,
         _keys("budget", updates_per_step=_falling(0.14, 30_000, 0.43, most=0.25))
         | _keys("targets", discount=_lengthening,
                 gae_lambda=lambda t: round(1 - _falling(0.5, 30_000, 0.4, most=0.5)(t), 2))
         | _keys("actor", exploration=_falling(0.1, 30_000, 1, most=0.1))
         | _keys("reanalyzer", ratio=_falling(0.06, 30_000, 1, most=0.25), weights_interval=20)
         | _keys("learner", batch_size=_growing(128, 30_000, 0.33, range(128, 513, 64)))),

    Rule("predicted flags", lambda t: t.predicts_flags,
         _keys("model", consistency="observation", normalize_observations=False, dynamics_layers=2)
         | _keys("targets", unroll_steps=1) | _keys("loss", consistency_weight=1.0)
         | _keys("learner", batch_size=128)),
    Rule("chance", lambda t: t.chance, _keys("model", outcomes=16)),
    Rule("chance, discrete actions", lambda t: t.chance and not t.sampled,
         _keys("targets", gae_lambda=0.9, final_lambda=0.6, td_steps=3, cut_returns=True)
         | _keys("search", q_range_floor=0.05)),
    Rule("chance, discrete actions, one player", lambda t: t.chance and not (t.sampled or t.game),
         _keys("learner", learning_rate=_falling(2e-3, 10_000, 1, least=1e-3, most=2e-3))),
    Rule("latent model", lambda t: not t.real_positions,
         _keys("model", caution=20.0, predicts_ends=True)),
    Rule("latent model, discrete actions", lambda t: t.discrete_solo and not t.real_positions,
         _keys("model", caution=lambda t: 160.0 if t.pictures else 2.0)),
    Rule("latent model, continuous actions, no picture, no chance",
         lambda t: t.continuous and not (t.pictures or t.chance or t.real_positions),
         _keys("search", rollout_steps=8)),

    Rule("compute", lambda t: t.budget.compute != 1,
         _keys("budget", updates_per_step=_more_updates)
         | {f"model.{name}": _wider(name) for name in ("latent_size", "hidden_size", "channels")}),
    Rule("evaluations", lambda _: True,
         _keys("evaluator", weights_interval=_updates_between_evaluations)),
)
"""Where two give one key, the later counts. All yield to a preset, a file and an override."""
# fmt: on

_USUAL_SPEC = EnvSpec(frame_shape=(1,), action_size=FEW_ACTIONS)


def _given(keys: Mapping[str, Any], section: str, name: str) -> object:
    values = keys.get(section)
    return values.get(name) if isinstance(values, dict) else getattr(values, name, None)


def followed_rules(
    keys: Mapping[str, Any], spec: EnvSpec | None
) -> Iterator[tuple[str, dict[str, Any]]]:
    """The name and the dotted keys of each rule that applies. `keys` are nested."""
    with suppress(ValidationError):  # which the whole config will name
        env_id = EnvConfig.model_validate(keys.get("env")).id
        budget = BudgetConfig.model_validate(keys.get("budget", {}))
        task = Task(env_id, spec or _USUAL_SPEC, budget, partial(_given, keys))
        for rule in RULES:
            if rule.applies(task):
                values = {key: v(task) if callable(v) else v for key, v in rule.keys.items()}
                yield rule.name, values
                task.derived |= values


def derived_keys(keys: Mapping[str, Any], spec: EnvSpec | None) -> dict[str, Any]:
    return {key: each for _, values in followed_rules(keys, spec) for key, each in values.items()}
