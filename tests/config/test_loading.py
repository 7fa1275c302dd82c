"""Configs as people write them."""

import json

import pytest
from harness import mullzero
from hypothesis import given
from hypothesis import strategies as st

from mullzero.config import load_config
from mullzero.config.loading import merge, override_keys, resolve, source_keys
from mullzero.config.text import MAX_BYTES, MAX_DEPTH, dump_yaml, parse_yaml
from mullzero.data.layout import Layout
from mullzero.errors import UsageError
from mullzero.runs.completing import training_config
from mullzero.services.replay.sizing import ring_capacity
from mullzero.spec import EnvSpec

PLAIN = """\
preset: cartpole
budget:
  env_steps: 100000
learner:
  learning_rate: 0.0001
reanalyzer:
  reuse: false
"""

TEXT = st.text() | st.sampled_from(["no", "On", "1e5", "null", "~", "<<", "\xa0a\t", "a: b #c"])
SCALARS = TEXT | st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False)


@pytest.fixture
def load(tmp_path):
    def load(content, *overrides):
        (path := tmp_path / "réglages d'été" / "my run.yaml").parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(str(path), overrides)

    return load


SPELLINGS = {
    "exponents": PLAIN.replace("0.0001", "1e-4").replace("100000", "1e5"),
    "point and exponent": PLAIN.replace("100000", "1.0e5"),
    "underscores": PLAIN.replace("100000", "100_000"),
    "quotes": PLAIN.replace("100000", '"100000"').replace("0.0001", "'1e-4'"),
    "off": PLAIN.replace("false", "off"),
    "byte-order mark": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.encode("utf-16"),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "no-break spaces": PLAIN.replace(" ", "\xa0"),
    "tabs after keys": PLAIN.replace(": ", ":\t"),
    "tabs before comments": PLAIN.replace("\n", "\t# so\n"),
    "tabs at the ends of lines": PLAIN.replace("\n", "\t\n\t\n"),
    "tabs that indent": PLAIN.replace("  ", "\t"),
    "comments": "# Été\n---\n" + PLAIN.replace("\n", "  # ça va\n\n"),
    "dotted keys": PLAIN.replace("budget:\n  ", "budget."),
    "empty section": PLAIN + "search:\n  # simulations: 50\n",
    "json": '{"preset": "cartpole", "budget.env_steps": 1e5, "reanalyzer": {"reuse": false},\n'
    '\t"learner": {"learning_rate": 1e-4}}',
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_config(load, spelling):
    config = load(SPELLINGS[spelling])
    assert config == load(PLAIN)
    assert (config.budget.env_steps, config.learner.learning_rate) == (100_000, 1e-4)


def test_overrides_beat_the_file_which_beats_its_preset(load):
    config = load(PLAIN, "budget.env_steps=1e3", "seed=1", "seed = 2", "budget.target_return=null")
    assert (config.budget.env_steps, config.seed, config.budget.target_return) == (1000, 2, None)
    assert (config.learner.learning_rate, config.evaluator.weights_interval) == (1e-4, 100)


@pytest.mark.parametrize("path", ["runs/été 2/a=b", "runs/try #2", "note: best/run", r"C:\runs\a"])
def test_a_path_in_an_override_stays_whole(path):
    assert load_config("cartpole", [f"start.weights={path}"]).start.weights == path


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "run.yaml").write_text("preset: cartpole\nstart.weights: ~/a")
    start = load_config("~/run.yaml", ["start.data=~/b"]).start
    assert (start.weights, start.data) == (f"{tmp_path}/a", f"{tmp_path}/b")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("no", False),
        ("Yes", True),
        ("[on, OFF]", [True, False]),
        ("{on: no}", {"on": False}),
        ("'no'", "no"),
        ("y", "y"),
        ("1e-4", 1e-4),
        ('"a:\tb\xa0"', "a:\tb\xa0"),
    ],
)
def test_an_environment_is_given_what_was_meant(load, typed, meant):
    config = load(f"{PLAIN}env.kwargs.a: {typed}", f"env.kwargs.b={typed}")
    assert config.env.kwargs == {"a": meant, "b": meant}


def test_an_old_stored_config_keeps_its_meaning(load):
    header = "# The run's resolved config. Each start writes it anew.\n"
    assert load(f"{header}{PLAIN}env.kwargs.mode: no").env.kwargs == {"mode": "no"}


@given(st.dictionaries(TEXT, st.recursive(SCALARS, st.lists, max_leaves=3), max_size=3))
def test_what_is_dumped_reads_back_equal(keys):
    assert parse_yaml(dump_yaml(keys), "the dump") == keys


def test_null_reaches_an_environment_under_any_name(load):
    config = load(PLAIN + "env.kwargs: {model: 1}", "env.kwargs.model=null")
    assert config.env.kwargs == {"model": None}


def test_a_section_may_hold_dotted_keys_and_an_environment_is_given_them_whole(load):
    assert load(PLAIN + "env:\n  kwargs.x: {a.b: 1}").env.kwargs == {"x": {"a.b": 1}}


def test_a_python_file_is_not_read_as_a_config(tmp_path):
    (path := tmp_path / "tank.py").write_text("class Tank:\n    size: int = 1\n")
    with pytest.raises(UsageError, match="as tank:NAME"):
        load_config(str(path))


def test_a_source_too_long_for_a_file_is_no_environment_either():
    with pytest.raises(UsageError, match="There is no environment"):
        training_config("x" * 300)


def test_a_resolved_config_loads_as_itself(load):
    texts = ("start.weights='1e5'", "start.data='note:\xa0été'")
    config = load(PLAIN, "search.q_range_floor=1e-8", *texts)
    assert load(dump_yaml(config.model_dump(mode="json"))) == config


def test_given_keys_hold_no_default_and_resolving_leaves_them_alone():
    keys = merge(source_keys("cartpole"), override_keys(["learner.learning_rate=1e-4"]))
    assert resolve(keys).budget.target_return == 475
    assert keys == {"preset": "cartpole", "learner": {"learning_rate": 1e-4}}


def test_a_complete_config_resolves_without_its_environment():
    config = load_config("cartpole", ["env.id=uninstalled:Env"])
    assert resolve(config.model_dump(mode="json")) == config


def aliased(first, shape):
    """Five lines, each of which repeats the last a hundred times."""
    lines = (f"k{n + 1}: &k{n + 1} " + shape.format(f"*k{n}, " * 100) for n in range(5))
    return "\n".join([f"k0: &k0 {first}", *lines])


FAULTS = {
    "learner.learning_rat: 1": "no key learner.learning_rat. Did you mean learner.learning_rate?",
    "batch_size: 1": "Did you mean learner.batch_size?",
    "lerner:\n  credits: 1": "Did you mean learner.credits?",
    "seed: 1\nseed: 2": 'line 3: found duplicate key "seed"',
    "actor.replicas: 1\nactor:\n  replicas: 2": "actor.replicas is given twice",
    "seed: many": "seed='many' will not do",
    "seed: 1.5": "seed=1.5 will not do",
    "budget.env_steps: 100,000": "budget.env_steps='100,000' will not do",
    "learner.learning_rate: .nan": "learner.learning_rate=nan will not do",
    "actor.replicas: true": "actor.replicas=true will not do",
    "model.downsample: some": "model.downsample='some' will not do",
    "budget.env_steps: 300": "budget.env_steps=300 leaves no update",
    "budget.env_steps: 1e18": "less than or equal to 1000000000000",
    "budget.updates_per_step: 1e-7": "greater than or equal to 0.000001",
    "budget.updates_per_step: 1e308": "more than 1,000,000,000,000 updates",
    "seed: !!bool x": "no valid YAML",
    'seed: "\\U99999999"': "no valid YAML",
    "tls.key: a": "tls.certificate is missing",
    "actor:\n    replicas: 2\n\tenvironments: 2": "Indent with spaces alone",
    "seed: !!python/object/apply:os.getpid []": "could not determine a constructor",
    "#" * MAX_BYTES: "over 64 KiB",
    "seed: " + "[" * 600: f"more than {MAX_DEPTH} deep",
    "a: &a [*a]": f"more than {MAX_DEPTH} deep",
    aliased("[1]", "[{}]"): "aliases come to over 64 KiB",
    aliased("{a: 1}", "{{<<: [{}]}}"): "aliases come to over 64 KiB",
    "a: &a " + "x" * 30_000 + "\nb: [" + "*a, " * 1000 + "]": "aliases come to over 64 KiB",
}


@pytest.mark.parametrize("lines", FAULTS, ids=lambda lines: lines[:30])
def test_a_fault_is_named(load, lines):
    with pytest.raises(UsageError) as raised:
        load(f"preset: cartpole\n{lines}\n")
    assert FAULTS[lines] in str(raised.value)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("", "must hold `key: value` lines"),
        ("%YAML 1.3\n---\nseed: 1", "no valid YAML"),
        ("seed: 1", "names no environment"),
        ("preset: cartpol", "Did you mean cartpole"),
        ("preset: cartpole\n# été".encode("latin-1"), "Line 2 .* is not UTF-8"),
    ],
)
def test_a_file_that_is_no_config_is_named(load, content, reason):
    with pytest.raises(UsageError, match=reason):
        load(content)


@pytest.mark.parametrize(
    ("override", "reason"),
    [
        ("replay.capacity=1e11", r"would need about [\d,.]+ GB for 100,000,000,000 steps"),
        ("learner.batch_size=1.9e5", r"may take [\d,]+ MiB, and a message 256 MiB"),
    ],
)
def test_what_cannot_fit_is_refused_with_an_estimate(override, reason):
    config = load_config("cartpole", ["budget.env_steps=1e11", override])
    with pytest.raises(UsageError, match=reason):
        ring_capacity(config, Layout(config, EnvSpec(frame_shape=(64,), action_size=2)))


def test_the_command_prints_json_or_exits_2_without_a_traceback(tmp_path):
    assert json.loads(mullzero("config", "cartpole", "seed=3", "--json").stdout)["seed"] == 3
    done = mullzero("train", "cartpole", "sed=3", check=False, cwd=tmp_path)
    assert done.returncode == 2
    assert done.stderr == "mullzero: error: There is no key sed. Did you mean seed?\n"
    assert not list(tmp_path.iterdir())
