"""The default agent follows from spaces and budgets, and a key changes only itself."""

from itertools import pairwise
from pathlib import Path

import gymnasium
import pytest
from harness import ROOT

from mullzero.config import Config, load_config
from mullzero.config.loading import flatten, merge, resolve
from mullzero.config.rules import RULES
from mullzero.errors import UsageError
from mullzero.presets import PRESETS
from mullzero.runs.completing import training_config
from mullzero.search import SearchConfig
from mullzero.spec import ArraySpec, EnvSpec


def picture(kind, *shape, levels=0, **actions):
    array = ArraySpec(name="observation", kind=kind, shape=shape, dtype="uint8", levels=levels)
    return EnvSpec(frame_shape=shape, arrays=(array,), **actions)


STATES = {"type": "Choices", "shape": []}
SPECS = {
    "vector": EnvSpec(frame_shape=(4,), action_size=2),
    "continuous": EnvSpec(frame_shape=(9,), action_size=6, continuous=True),
    "falls": EnvSpec(frame_shape=(9,), action_size=6, continuous=True, has_early_ends=True),
    "flags": EnvSpec(frame_shape=(9,), action_size=4, observation_space=STATES),
    "chance": EnvSpec(frame_shape=(4,), action_size=2, has_chance=True),
    "grid": picture("grid", 4, 10, 10, levels=2, action_size=3),
    "camera": picture("image", 3, 210, 160, action_size=18),
    "game": picture("grid", 3, 6, 7, levels=2, action_size=7, is_game=True),
    "rules": picture("grid", 3, 6, 7, levels=2, action_size=7, is_game=True, rules="openspiel"),
}
SCHEMA = Config.model_json_schema()["$defs"]
CHOICES = {
    f"{section}.{name}": [c for kind in field.get("anyOf", [field]) for c in kind.get("enum", [])]
    for section, model in Config.model_fields.items()
    for name, field in SCHEMA.get(getattr(model.annotation, "__name__", ""), {})
    .get("properties", {})
    .items()
}
OTHERS = {
    "env.id": "Other-v0",
    "env.kwargs": {"a": 1},
    "env.symmetries": "a:b",
    "model.factory": "a:b",
    "model.kwargs": {"a": 1},
    "loss.terms": ["a:b"],
    "targets.discount": 0.9,
    "actor.temperatures": [[0, 2]],
    "store.url": "file:store",
    "tls": dict.fromkeys(("certificate", "key", "authority"), "a"),
}
RULED = {key for rule in RULES for key in rule.keys if not key.startswith("env.")}
DERIVED = {
    "env.family": {"env.id"},
    "budget.env_steps": RULED,
    "budget.compute": RULED,
    "search.model": RULED,
    "model.factory": RULED,
    "model.outcomes": RULED,
    "model.value_prefix": RULED,
    "model.consistency": RULED,
    "budget.updates_per_step": {"evaluator.weights_interval"},
    "budget.offline_updates": {"evaluator.weights_interval"},
    "budget.target_return": {"evaluator.weights_interval"},
}
"""As docs/configuration.md has them."""
NEED_ANOTHER_KEY = (
    "baseline kwargs predictor_size projection_size projector_layers projector_size value_prefix "
    "publish_seconds round_offset round_sweep window aging_steps"
)
OF_VECTORS = "crowd_gain state_norm"
OF_PICTURES = "action_planes conv_blocks head_channels reconstructs_vectors state_norm"
REFUSED_ALONE = {
    "vector": OF_VECTORS,
    "continuous": OF_VECTORS,
    "chance": OF_VECTORS,
    "falls": f"{OF_VECTORS} beta std_magnification",
    "flags": f"{OF_VECTORS} action_embedding action_planes downsample gated_dynamics "
    "normalize_observations",
    "grid": f"{OF_PICTURES} channels downsample",
    "camera": OF_PICTURES,
    "game": f"{OF_PICTURES} crowd_gain",
    "rules": "consistency_weight reward_weight sketch_weight value_trains_dynamics data trust "
    "action_embedding action_planes caution consistency crowd_gain dynamics_layers gated_dynamics "
    "lstm_size outcomes predicts_ends prefix_horizon reconstructs_vectors reward_atoms "
    "sketch_waves absorbing unroll_steps",
}


def by_key(config):
    keys = config.model_dump(mode="json")
    sections = {name: keys.pop(name) for name in list(keys) if name not in ("seed", "tls")}
    return keys | {f"{name}.{key}": v for name, own in sections.items() for key, v in own.items()}


def other_values(key, value):
    if key in OTHERS or isinstance(value, bool):
        return [OTHERS.get(key, not value)]
    guesses = [value * 2 or 1, value // 2] if isinstance(value, int | float) else [64, 0.5, "cpu"]
    return [each for each in CHOICES.get(key) or guesses if each != value]


@pytest.mark.parametrize("steps", [20_000, 100_000])
@pytest.mark.parametrize("kind", SPECS)
def test_a_key_changes_only_itself(kind, steps, monkeypatch):
    monkeypatch.setenv("MULLZERO_ALLOW", "")

    def resolved(**keys):
        return by_key(load_config("Task-v0", {"budget.env_steps": steps} | keys, SPECS[kind]))

    before, never_taken = resolved(), set()
    for key, value in before.items():
        assert resolved(**{key: value}) == before, key
        refusals, others = [], other_values(key, value)
        for other in others:
            try:
                after = resolved(**{key: other})
            except UsageError as error:
                refusals.append(str(error))
                continue
            changed = {each for each in before if before[each] != after[each]}
            assert {key} <= changed <= {key, *DERIVED.get(key, ())}, other
        assert all(key in refusal for refusal in refusals), refusals
        never_taken |= {key} if len(refusals) == len(others) else set()
    expected = f"{NEED_ANOTHER_KEY} {REFUSED_ALONE[kind]}".split()
    expected += [] if SPECS[kind].continuous else ["rollout_steps"]
    assert sorted(key.split(".")[-1] for key in never_taken) == sorted(expected)


@pytest.mark.parametrize(
    ("kind", "key", "remedy"),
    [
        ("vector", "model.state_norm=false", "model.consistency=projected"),
        ("vector", "model.projector_size=32", "model.consistency=projected"),
        ("vector", "targets.aging_steps=100", "targets.returns=n_step"),
        ("vector", "model.value_prefix=true", "targets.unroll_steps=5"),
        ("falls", "replay.beta=1", "replay.min_weight=0.1"),
        ("falls", "search.std_magnification=4", "search.widened_fraction=0.5"),
        ("flags", "loss.consistency_weight=0", "model.consistency=projected"),
        ("flags", "model.normalize_observations=true", "model.consistency=projected"),
        ("flags", "model.action_embedding=8", "model.consistency=projected"),
        ("flags", "model.projector_size=32", "model.consistency=projected"),
        ("camera", "model.conv_blocks=2", "model.image_state=grid"),
        ("grid", "model.channels=32", "model.pair_reach=0"),
    ],
)
def test_a_conflict_is_refused_with_a_remedy_that_works(kind, key, remedy):
    with pytest.raises(UsageError, match=remedy):
        load_config("Task-v0", [key], SPECS[kind])
    load_config("Task-v0", [key, remedy], SPECS[kind])


@pytest.mark.parametrize(
    "key",
    [
        "targets.unroll_steps=2",
        "model.value_prefix=true",
        "start.data=games-v0",
        "search.algorithm=own:search",
        "loss.consistency_weight=2",
    ],
)
def test_what_needs_a_learned_model_is_refused_by_name_with_the_rules(key, monkeypatch):
    monkeypatch.setenv("MULLZERO_ALLOW", "")
    with pytest.raises(UsageError, match=rf"{key.partition('=')[0]}.*search\.model=learned"):
        load_config("Task-v0", [key], SPECS["rules"])
    load_config("Task-v0", [key, "search.model=learned", "model.prefix_horizon=2"], SPECS["rules"])


@pytest.mark.parametrize("kind", SPECS)
def test_a_budget_only_moves_numbers_and_by_small_steps(kind):
    budgets = sorted({30_000, 30_001, *(round(5000 * 1.1**n) for n in range(70))})
    configs = (load_config("Task-v0", {"budget.env_steps": n}, SPECS[kind]) for n in budgets)
    for before, after in pairwise(map(by_key, configs)):
        changed = {key: (before[key], after[key]) for key in before if before[key] != after[key]}
        leaps = []
        for key, pair in changed.items():
            assert all(type(value) in (int, float) for value in pair), key
            if max(pair) > 1.55 * min(pair):
                leaps.append(pair)
        assert leaps in ([], [(1, 2)]), changed  # a second layer or block


@pytest.mark.parametrize("kind", SPECS)
def test_compute_buys_updates_and_width_unless_a_key_sets_them(kind):
    usual, more = (load_config("Task-v0", {"budget.compute": n}, SPECS[kind]) for n in (1, 16))
    assert more.budget.updates_per_step == 4 * usual.budget.updates_per_step
    for name in ("latent_size", "hidden_size", "channels"):
        assert getattr(more.model, name) == 2 * getattr(usual.model, name)
    own = {"budget.compute": 16, "budget.updates_per_step": 0.1, "model.hidden_size": 40}
    assert by_key(load_config("Task-v0", own, SPECS[kind])).items() >= own.items()


@pytest.mark.parametrize("preset", PRESETS)
def test_compute_widens_a_preset_or_is_refused(preset):
    usual = load_config(preset)
    if usual.budget.offline_updates:  # as only the paper has
        with pytest.raises(UsageError, match=f"preset {preset} fixes"):
            load_config(preset, ["budget.compute=16"])
    else:
        more = load_config(preset, ["budget.compute=16"])
        assert more.model.hidden_size == 2 * usual.model.hidden_size


@pytest.mark.parametrize(
    ("keys", "discount"),
    [
        ({}, 0.99),
        ({"env.kwargs.max_episode_steps": 2000, "env.max_episode_steps": 800}, 1 - 1 / 160),
        ({"env.kwargs.max_episode_steps": 800}, 1 - 1 / 160),
        ({"env.kwargs.max_episode_steps": 1600, "env.action_repeat": 2}, 1 - 1 / 160),
        ({"env.kwargs.max_episode_steps": 10**6}, 0.995),
    ],
)
def test_continuous_actions_look_a_fifth_of_a_long_episode_ahead(keys, discount):
    config = training_config("Pendulum-v1", keys)
    assert config.targets.discount == pytest.approx(discount, abs=1e-4)


def test_only_openspiel_gets_the_rules_unasked():
    offers = [{}, {"has_chance": True}, {"rules": "methods"}]
    specs = (SPECS["rules"].model_copy(update=offer) for offer in offers)
    models = [load_config("Task-v0", spec=spec).search.model for spec in specs]
    assert models == ["rules", "rules", "learned"]


def test_too_few_atoms_are_refused_and_a_stored_config_with_a_conflict_still_opens():
    with pytest.raises(UsageError, match=r"value_atoms=21 .* Raise them to 36"):
        load_config("Task-v0", ["model.value_atoms=21"])
    keys = merge(load_config("Task-v0").model_dump(), {"model": {"value_atoms": 21}})
    assert resolve(keys).model.value_atoms == 21


@pytest.mark.parametrize("name", ["absent:make", "dmc/cup-catch", "ALE/Pong-v5"])
@pytest.mark.parametrize("budget", [{}, {"env_steps": 5000}])
def test_the_class_and_the_loader_agree_and_build_no_environment(name, budget):
    assert Config(env={"id": name}, budget=budget) == load_config(name, {"budget": budget})


def test_the_fields_defaults_are_a_runs_and_the_search_alone_has_the_published_ones():
    """But for those that would have a bare `ModelConfig` want more weights and targets."""
    assert load_config("Task-v0", spec=SPECS["vector"]).model.caution > 0
    keys = ["model.caution=0", "model.predicts_ends=false", "targets.absorbing=true"]
    config = load_config("Task-v0", keys, SPECS["vector"])
    for name, field in Config.model_fields.items():
        assert field.is_required() or getattr(config, name) == field.default
    alone = SearchConfig()
    assert (alone.simulations, alone.c_scale, alone.batch_rounds) == (16, 0.1, False)
    assert Config(env=config.env, search=alone).search.model_dump() == alone.model_dump()


@pytest.mark.parametrize("preset", ["atari", "dmc", "dmc-pixels"])
def test_a_papers_preset_is_the_same_agent_at_any_budget(preset):
    short, long = (by_key(load_config(preset, {"budget.env_steps": n})) for n in (5000, 10**6))
    assert {key for key in short if short[key] != long[key]} == {"budget.env_steps"}
    assert (long["targets.returns"], long["model.consistency"]) == ("n_step", "projected")


def test_an_old_runs_config_as_a_source_has_the_old_agent():
    path = ROOT / "tests/fixtures/2c3d770/trained/cartpole-seed0/config.yaml"
    model = load_config(path, spec=SPECS["vector"]).model
    assert (model.consistency, model.standardizer) == ("projected", "exact")


@pytest.mark.usefixtures("empty_folder")
def test_the_command_says_where_each_value_came_from_and_prints_a_config(command, untrained):
    start = f"start.weights={untrained('cartpole', 'model.latent_size=8')}"
    Path("mine.yaml").write_text("preset: cartpole\nseed: 3")
    printed = command("config", "mine.yaml", "learner.batch_size=32", start)
    assert {
        "seed: 3 # file",
        "batch_size: 32 # command line",
        "target_return: 475.0 # preset cartpole",
        "warmup_steps: 400 # rule: budget",
        "latent_size: 8 # start.weights",
        "momentum: 0.9 # default",
    } <= {" ".join(line.split()) for line in printed.splitlines()}
    Path("again.yaml").write_text(printed)
    assert load_config("again.yaml") == training_config(
        "mine.yaml", ["learner.batch_size=32", start]
    )


def settings(source, *overrides):
    keys = flatten(training_config(source, overrides).model_dump())
    return {key: value for key, value in keys.items() if not key.startswith(("env.", "evaluator."))}


def lake():
    return gymnasium.make("FrozenLake-v1")


@pytest.mark.parametrize(
    ("named", "other"),
    [
        ("FrozenLake-v1", f"{__name__}:lake"),
        ("dmc-small", "dmc/cartpole-swingup"),
        ("minatar", "MinAtar/Breakout-v1"),
        ("atari-small", "ALE/Pong-v5"),
    ],
)
@pytest.mark.parametrize("steps", [5000, 100_000])
def test_no_name_or_small_preset_changes_the_agent(named, other, steps):
    budget = f"budget.env_steps={steps}"
    assert settings(named, budget) == settings(other, budget)


def test_a_whole_config_takes_nothing_from_the_rules_whatever_its_budget():
    keys = training_config("cartpole").model_dump()
    keys["budget"]["env_steps"] = 10**6
    assert resolve(keys).model_dump() == keys


def test_a_preset_loads_without_its_simulator():
    assert (
        training_config("minatar", ["env.family=null", "env.id=absent:make"]).env.id
        == "absent:make"
    )


def test_a_long_run_evaluates_twenty_times_unless_it_waits_for_a_target():
    long = ["budget.env_steps=400000"]
    assert training_config("CartPole-v1", long).evaluator.weights_interval == 5000
    aimed = training_config("CartPole-v1", [*long, "budget.target_return=475"])
    assert aimed.evaluator.weights_interval == 500


@pytest.mark.parametrize(
    ("budget", "interval"),
    [
        (["env_steps=1000000", "updates_per_step=0.02"], 1000),
        (["env_steps=40000", "offline_updates=30000"], 2000),
        (["env_steps=100000000"], 10_000),
    ],
)
def test_evaluations_follow_the_updates_that_the_run_will_make(budget, interval):
    config = training_config("CartPole-v1", [f"budget.{key}" for key in budget])
    assert config.evaluator.weights_interval == interval


@pytest.mark.parametrize(
    ("source", "is_cut"),
    [("MinAtar/Breakout-v1", True), ("MiniGrid-DoorKey-5x5-v0", False), ("FrozenLake-v1", True)],
)
def test_returns_are_cut_only_where_that_helped(source, is_cut):
    assert training_config(source).targets.cut_returns == is_cut


@pytest.mark.parametrize(
    ("overrides", "is_filmed"),
    [
        ([], True),
        (["budget.env_steps=5000"], True),
        (["env.image_size=24"], False),
    ],
)
def test_only_a_large_camera_is_shifted_and_read_by_fourier_features(overrides, is_filmed):
    config = training_config("atari-small", overrides)
    chosen = config.loss.augmentation, config.model.camera_waves > 0, config.model.sketch_waves > 0
    assert chosen == (is_filmed,) * 3


def test_the_kind_of_model_follows_from_what_a_trial_finds():
    slippery = training_config("FrozenLake-v1").model
    firm = training_config("FrozenLake-v1", ["env.kwargs.is_slippery=false"]).model
    plain = training_config("CartPole-v1").model
    assert not training_config("MinAtar/Breakout-v1").model.outcomes  # It has chance, and pictures.
    assert [bool(model.outcomes) for model in (slippery, firm, plain)] == [True, False, False]
    assert [model.predicts_observations for model in (slippery, firm, plain)] == [
        False,
        True,
        False,
    ]


def test_the_pendulum_preset_is_the_default_agent_of_its_environment():
    short = ["budget.env_steps=10000"]
    preset, plain = training_config("pendulum"), training_config("Pendulum-v1", short)
    for section in ("model", "search", "targets", "loss", "actor", "learner"):
        assert getattr(preset, section) == getattr(plain, section)
