"""The defaults that follow from an environment and a budget. docs/tuning.md gives the reasons.

The fields' own defaults serve a long run on vectors, with a few discrete actions.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from pydantic import ValidationError

from mullzero.config.env import ATARI_100K, EnvConfig, atari_game
from mullzero.config.pace import MOST_COUNTED, BudgetConfig
from mullzero.spec import ArraySpec, EnvSpec

_SHORT_RUN_STEPS = 30_000
_SMALL_GAME_STEPS = 300_000
_FEW_ACTIONS = 8
_MOST_WIDE_COUNTS = 128
_EVALUATIONS = 20
_LONGEST_BOARD_SIDE = 26
_MOST_FLAGS = 1024

Given = Callable[[str, str], object]
"""From a section and a name to the user's value of that key, or None."""


class Task:
    """All that a rule may ask."""

    def __init__(self, env_id: str, spec: EnvSpec, budget: BudgetConfig, given: Given) -> None:
        model, has_prefix = given("search", "model"), given("model", "value_prefix")
        self.brings_rules = spec.rules == "openspiel"
        self.rules = model == "rules" if model else self.brings_rules
        self.env_id, self.budget, self.steps = env_id, budget, max(budget.env_steps, 1)
        self.long = self.steps > _SHORT_RUN_STEPS
        self.game = spec.is_game
        self.sampled = spec.continuous  # The search samples candidates, as an action is a vector.
        self.continuous = spec.continuous and not spec.choices
        self.actions = spec.action_size
        self.many_actions = spec.action_size > (1 if spec.continuous else _FEW_ACTIONS)
        self.long_discrete = self.long and not (self.sampled or self.game)
        self.wide_counts = spec.has_wide_counts and spec.input_shape[0] <= _MOST_WIDE_COUNTS
        self.pictures = spec.has_pictures
        self.flags = any(part.kind == "grid" and part.levels == 2 for part in spec.parts)
        is_small = max(spec.frame_shape[1:], default=0) <= _LONGEST_BOARD_SIDE
        self.board = spec.is_image and is_small and not spec.parts[0].is_camera
        cameras = [part for part in spec.parts if part.is_camera]
        self.camera = bool(cameras) and all(map(_may_shift, cameras))
        self.oversized = any(map(_is_oversized, cameras))
        space = spec.observation_space
        outcomes, consistency = given("model", "outcomes"), given("model", "consistency")
        is_scene = self.pictures and not self.game
        finds_chance = spec.has_chance and not (has_prefix or is_scene)
        self.chance = bool(finds_chance if outcomes is None else outcomes) and not self.rules
        self.only_flags = spec.has_flags
        self.rules_and_chance = spec.has_chance and self.rules
        is_latent = (
            has_prefix or given("model", "factory") or consistency not in (None, "observation")
        )
        is_stacked = spec.is_record or spec.frame_stack > 1
        is_plain = not (self.rules or spec.has_chance or self.chance or self.sampled or is_stacked)
        is_choices = space.get("type") == "Choices" and spec.frame_shape[:1] <= (_MOST_FLAGS,)
        has_flags = is_choices or (spec.has_flags and self.board)
        self.predicts_flags = is_plain and has_flags and not is_latent
        self.real_positions = self.rules or self.predicts_flags  # are all that the network values


def _is_oversized(camera: ArraySpec) -> bool:
    """A long table of floats is no picture, and would lose its rows."""
    return (max if camera.kind == "image" else min)(camera.shape[1:]) > 96


def _may_shift(camera: ArraySpec) -> bool:
    """Floats have no least variance, so a thing shifted into a still cell would be magnified."""
    return camera.kind == "image" and (min(camera.shape[1:]) >= 48 or _is_oversized(camera))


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


def _reanalyzed(share: float, least: float) -> Callable[[Task], float]:
    """`share` at 100,000 steps. It falls so slowly that a larger budget still has more searches."""
    return lambda t: min(0.5, max(least, round(share * (100_000 / t.steps) ** 0.4, 2)))


def _falling(share: float, power: float, most: float) -> Callable[[Task], float]:
    """`share` at the budget of a short run, and a falling power of the budget."""
    return lambda t: min(most, float(f"{share * (_SHORT_RUN_STEPS / t.steps) ** power:.2g}"))


def _lengthening(task: Task) -> float:
    """A discount that looks 20 steps ahead on a short budget, and up to 333 on longer ones."""
    horizon = 20 * max(1, task.steps / _SHORT_RUN_STEPS) ** 0.6
    return round(min(0.997, 1 - 1 / horizon), 3)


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

    Rule("short", lambda t: not t.long,
         _keys("budget", warmup_steps=400) | _keys("search", q_range_floor=0.3)
         | _keys("model", hidden_size=64, gated_dynamics=False) | _ONE_LAYER
         | _keys("targets", td_steps=10, final_lambda=None)
         | _keys("reanalyzer", weights_interval=20) | _keys("learner", average_updates=10)),
    Rule("short, few actions", lambda t: not (t.long or t.many_actions),
         _keys("reanalyzer", ratio=1.0)),
    Rule("short, pictures", lambda t: not t.long and t.pictures, _keys("model", hidden_size=128)),
    Rule("short, vectors, discrete actions",
         lambda t: not (t.long or t.sampled or t.pictures or t.game)
         and not (t.chance or t.real_positions),
         _keys("targets", returns="n_step", td_steps=30, value="max", discount=0.997)
         | _keys("search", q_range_floor=1.0) | _keys("actor", exploration=0.02)
         | _keys("learner", learning_rate=2e-3)),
    Rule("many sampled actions", lambda t: t.sampled and t.many_actions,
         _keys("model", hidden_size=128) | _keys("learner", batch_size=128)),

    Rule("long, continuous actions", lambda t: t.long and t.continuous,
         _keys("targets", gae_lambda=0.8, td_steps=3)),
    Rule("long, continuous actions, no picture",
         lambda t: t.long and t.continuous and not t.pictures,
         _keys("loss", consistency_weight=200.0)),
    Rule("long, many continuous actions", lambda t: t.long and t.continuous and t.many_actions,
         _keys("search", candidate_noise=0.3)),
    Rule("long, pictures", lambda t: t.long and t.pictures and not t.game,
         _keys("model", pair_reach=3, crowd_gain=1 / 32)),
    Rule("long, pictures, discrete actions", lambda t: t.long_discrete and t.pictures, _ONE_LAYER),
    Rule("long, flags, discrete actions", lambda t: t.long_discrete and t.flags,
         _keys("targets", cut_returns=True, td_steps=3)),
    Rule("long, camera, discrete actions", lambda t: t.long_discrete and t.camera,
         _keys("model", camera_waves=4, sketch_waves=8)
         | _keys("loss", consistency_weight=5.0, augmentation=True, augmentation_shift=2)),

    Rule("game", lambda t: t.game,
         _keys("budget", warmup_steps=lambda t: min(2000, max(100, t.steps // 10)),
               updates_per_step=lambda t: min(0.25, round(0.05 * (100_000 / t.steps) ** 0.3, 3)))
         | _ONE_LAYER
         | _keys("model", hidden_size=128, channels=32, head_size=64, gated_dynamics=False,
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
                 ratio=lambda t: min(1.0, max(0.05, round(10_000 / t.steps, 2))))
         | _keys("learner", batch_size=256, learning_rate=3e-3) | _keys("evaluator", episodes=100)),
    Rule("board game", lambda t: t.game and t.pictures,
         _keys("model", latent_size=128, encoder_layers=0, normalize_observations=False)),
    Rule("large game", lambda t: t.game and t.steps > _SMALL_GAME_STEPS,
         _keys("model", latent_size=128, hidden_size=256, channels=48)),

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
         _keys("budget",
               updates_per_step=lambda t: min(0.25, round(0.1 * (100_000 / t.steps) ** 0.3, 3)))
         | _keys("search", q_range_floor=0.1)
         | _keys("targets", discount=0.99, gae_lambda=0.8, td_steps=5,
                 cut_returns=lambda t: not t.sampled)
         | _keys("actor", exploration=0.05) | _keys("learner", batch_size=128)
         | _keys("reanalyzer", ratio=_reanalyzed(0.2, least=0.15))),
    Rule("real positions, game", lambda t: t.real_positions and t.game,
         _keys("targets", gae_lambda=0.9, td_steps=16) | _keys("loss", value_weight=3.0)
         | _keys("actor", exploration=0.05,
                 weights_interval=_growing(50, 500_000, 0.3, range(10, 51)))
         | _keys("reanalyzer", ratio=_reanalyzed(0.1, least=0.05))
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
         | _keys("reanalyzer", ratio=_reanalyzed(0.3, least=0.1), weights_interval=20)),
    Rule("true rules, chance, flags", lambda t: t.rules_and_chance and t.only_flags,
         _keys("model", normalize_observations=False)),
    Rule("true rules, chance, one player", lambda t: t.rules_and_chance and not t.game,
         _keys("budget", updates_per_step=_falling(0.14, 0.43, most=0.25))
         | _keys("targets", discount=_lengthening,
                 gae_lambda=lambda t: round(1 - _falling(0.5, 0.4, most=0.5)(t), 2))
         | _keys("actor", exploration=_falling(0.1, 1, most=0.1))
         | _keys("reanalyzer", ratio=_falling(0.06, 1, most=0.25), weights_interval=20)
         | _keys("learner", batch_size=_growing(128, _SHORT_RUN_STEPS, 0.33, range(128, 513, 64)))),

    Rule("predicted flags", lambda t: t.predicts_flags,
         _keys("model", consistency="observation", normalize_observations=False, dynamics_layers=2)
         | _keys("targets", unroll_steps=1) | _keys("loss", consistency_weight=1.0)
         | _keys("learner", batch_size=128)),
    Rule("chance", lambda t: t.chance, _keys("model", outcomes=16)),
    Rule("chance, discrete actions", lambda t: t.chance and not t.sampled,
         _keys("targets", gae_lambda=0.9, final_lambda=0.6, td_steps=3, cut_returns=True)
         | _keys("search", q_range_floor=0.05)),
    Rule("chance, discrete actions, one player", lambda t: t.chance and not (t.sampled or t.game),
         _keys("learner", learning_rate=lambda t: min(2e-3, max(1e-3, round(20 / t.steps, 4))))),
    Rule("latent model", lambda t: not t.real_positions, _keys("model", caution=20.0)),

    Rule("evaluations", lambda _: True,
         _keys("evaluator", weights_interval=_updates_between_evaluations)),
)
"""Where two give one key, the later counts. All yield to a preset, a file and an override."""
# fmt: on

_USUAL_SPEC = EnvSpec(frame_shape=(1,), action_size=_FEW_ACTIONS)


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
        given, lookup = budget.model_fields_set, partial(_given, keys)
        for rule in RULES:
            if rule.applies(task := Task(env_id, spec or _USUAL_SPEC, budget, lookup)):
                values = {key: v(task) if callable(v) else v for key, v in rule.keys.items()}
                yield rule.name, values
                names = BudgetConfig.model_fields.keys() - given
                news = {n: values[key] for n in names if (key := f"budget.{n}") in values}
                budget = budget.model_copy(update=news)


def derived_keys(keys: Mapping[str, Any], spec: EnvSpec | None) -> dict[str, Any]:
    return {key: each for _, values in followed_rules(keys, spec) for key, each in values.items()}
