"""From a source and `key=value` overrides to a valid config."""

import difflib
import os
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from mullzero.config.conflicts import refuse_conflicts
from mullzero.config.env import EnvConfig
from mullzero.config.model import RECONSTRUCTION_KEYS
from mullzero.config.rules import derived_keys, followed_rules
from mullzero.config.schema import Config
from mullzero.config.secrets import conceal, conceal_stored, is_secret
from mullzero.config.text import MAX_DEPTH, parse_yaml, read_yaml
from mullzero.config.trust import check_code, vouch_for
from mullzero.errors import UsageError
from mullzero.migrations import ONLY_FOR_OLD_WEIGHTS, PREDATED, with_predated
from mullzero.presets import FOLLOW_SPACES, PRESETS, SHARED
from mullzero.spec import EnvSpec

Keys = dict[str, Any]
Model = TypeVar("Model", bound=BaseModel)

_TYPE_TRIED = re.compile(r"constrained-\w+|[\w-]+\[.*\]")
_ENVIRONMENT_ID = re.compile(r".*(-v\d+|:[\w.]+)|(dmc|openspiel|pettingzoo)/.+")
_NO_TEXT = ("null", "~", "true", "false", "yes", "no", "on", "off")
_OPENINGS = ('"', "'", "[", "{")
_SIZES = {"latent_size", "hidden_size", "encoder_layers", "dynamics_layers", "head_layers"}
_SECTIONS = Config.model_fields.keys() - {"seed", "tls"}


def load_config(
    source: str | Path,
    overrides: Iterable[str] | Mapping[str, Any] = (),
    spec: EnvSpec | None = None,
) -> Config:
    """Resolve a preset, a YAML file, a Gymnasium id or a `module:factory`, and then overrides.

    Overrides are `key=value` strings, or a mapping from dotted keys to values. What is left open
    follows from the budget and the `spec`, which `mullzero.envs.describe` gives. Without one, it is
    what suits vectors and a few discrete actions. No environment is built, and no weights are read.
    """
    return resolve(merge(source_keys(source), given_keys(overrides)), spec)


def given_keys(overrides: Iterable[str] | Mapping[str, Any]) -> Keys:
    """Overrides that come straight from the user, who thereby allows the code that they name."""
    vouch_for(keys := override_keys(overrides))
    return keys


def override_keys(overrides: Iterable[str] | Mapping[str, Any]) -> Keys:
    keys: Keys = {}
    pairs = overrides.items() if isinstance(overrides, Mapping) else _parse_overrides(overrides)
    for key, value in pairs:
        keys = merge(keys, _nest({key: value}))  # the last one counts
    return conceal(keys)


def resolve(keys: Keys, spec: EnvSpec | None = None, started: Config | None = None) -> Config:
    """Fill in what the keys leave open. `started` is the config of their `start.weights`.

    Keys may come from a stored run, so code that the user has not allowed is refused.
    """
    full = _checked(keys)
    if _is_whole(full):
        return _validate(Config, with_predated(full, but=ONLY_FOR_OLD_WEIGHTS))
    spec = spec if _follows_spaces(keys) else None
    beneath = merge(_nest(derived_keys(full, spec)), _started_network(full, started))
    config = _validate(Config, merge(beneath, full))
    refuse_conflicts(config, spec, flatten(keys), flatten(merge(beneath, _preset_keys(keys))))
    return config


def origins(keys: Keys, spec: EnvSpec | None, started: Config | None) -> dict[str, str]:
    """For each dotted key that `resolve` fills in with anything but its default, whence."""
    full = _checked(keys)
    if _is_whole(full):
        return dict.fromkeys(settings_in(with_predated({}, ONLY_FOR_OLD_WEIGHTS)), "older file")
    rules = followed_rules(full, spec if _follows_spaces(keys) else None)
    return (
        {key: f"rule: {name}" for name, values in rules for key in values}
        | dict.fromkeys(settings_in(_started_network(full, started)), "start.weights")
        | dict.fromkeys(settings_in(_preset_keys(keys)), f"preset {keys.get('preset')}")
    )


def env_to_describe(keys: Keys) -> EnvConfig | None:
    """The environment whose spec `resolve` would use, if any."""
    full = _checked(keys)
    is_open = _follows_spaces(keys) and not _is_whole(full)
    return _validate(EnvConfig, full["env"], "env") if is_open else None


def settings_in(keys: Keys) -> set[str]:
    """The dotted keys that these set, wholly or in part."""
    return {".".join(key.split(".")[:2]) for key in flatten(keys)}


def _checked(keys: Keys) -> Keys:
    """With those of their preset."""
    check_code(keys := _with_preset(keys))
    if not isinstance(keys.get("env"), dict) or "id" not in keys["env"]:
        raise UsageError("The config names no environment. Set `env.id`, or start from a `preset`.")
    return keys


def _follows_spaces(keys: Keys) -> bool:
    return "preset" not in keys or keys["preset"] in FOLLOW_SPACES


def _started_network(keys: Keys, started: Config | None) -> Keys:
    """The `model` of the weights, or its sizes for another task. A file names no code to import."""
    asked = keys.get("model", {})
    if not (started and isinstance(asked, dict)):
        return {}
    if started.env.id != _validate(EnvConfig, keys["env"], "env").id:
        return {"model": started.model.model_dump(include=_SIZES)}
    network = started.model.model_dump(exclude={"factory", *RECONSTRUCTION_KEYS})
    if started.search.uses_rules:  # They have no dynamics that these would describe.
        del network["outcomes"], network["caution"], network["predicts_ends"]
    if "kwargs" in asked or started.model.factory != asked.get("factory"):
        del network["kwargs"]
    check_code({"model": network})
    return {"model": network}


def _is_whole(keys: Keys) -> bool:
    """As a run's config.yaml is, of whatever release."""
    wanted = {key for key in _known_keys(Config) if "." in key and not key.startswith("tls.")}
    return settings_in(keys) >= wanted - settings_in(PREDATED)


def merge(base: Keys, changes: Keys) -> Keys:
    merged = dict(base)
    for key, value in changes.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if both else value
    return merged


def flatten(keys: Keys, prefix: str = "") -> Keys:
    """Nested keys as dotted ones."""
    flat: Keys = {}
    for key, value in keys.items():
        nested = isinstance(value, dict) and value
        flat |= flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def source_keys(source: str | Path) -> Keys:
    """Nested, with no defaults. A preset is only named, under `preset`."""
    name = os.path.expanduser(source)  # noqa: PTH111 - pathlib raises for an unknown user
    if isinstance(source, str) and source in PRESETS:
        return {"preset": source}
    if name.endswith(".py") and ":" not in name:
        raise UsageError(
            f"{name} is code, not a config. From its folder, give the class or function that makes "
            f"the environment, as {Path(name).stem}:NAME."
        )
    is_file = os.path.isfile(name)  # noqa: PTH113 - pathlib raises if a name is too long for a file
    if isinstance(source, Path) or name.endswith((".yaml", ".yml")) or is_file:
        keys = _nest(read_yaml(Path(name)))
        if _is_a_runs_own(Path(name)):
            return conceal_stored(keys)
    elif _ENVIRONMENT_ID.fullmatch(name) or not _nearest(name, PRESETS):
        keys = {"env": {"id": name}}
    else:
        raise _unknown_preset(name)
    vouch_for(keys := conceal(keys))
    return keys


def _is_a_runs_own(path: Path) -> bool:
    """Whether it is the `config.yaml` in a run's folder, which the user did not write."""
    return path.name == "config.yaml" and (path.parent / "param_server" / "run.json").exists()


def _with_preset(keys: Keys) -> Keys:
    return merge(_preset_keys(keys), {key: keys[key] for key in keys if key != "preset"})


def _preset_keys(keys: Keys) -> Keys:
    if "preset" not in keys:
        return {}
    if not isinstance(name := keys["preset"], str) or name not in PRESETS | SHARED:
        raise _unknown_preset(str(name or ""))
    return _with_preset(_nest(read_yaml((PRESETS | SHARED)[name])))


def _unknown_preset(name: str) -> UsageError:
    return UsageError(
        f"There is no preset {name!r}.{_nearest(name, PRESETS)} The presets are "
        f"{', '.join(PRESETS)}; a YAML file, a Gymnasium id or `module:factory` will do too."
    )


def _parse_overrides(overrides: Iterable[str]) -> Iterator[tuple[str, Any]]:
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals or not key.strip() or not value.strip():
            raise UsageError(f"{override!r} is no override. Write key=value, such as seed=1.")
        # In a path, YAML would take " #" for a comment and ": " for a key.
        is_text = re.match(r"""\s*[^\s"'\[{].*(\s#|:\s)""", value)
        yield key.strip(), value.strip() if is_text else _parse_value(key.strip(), value)


def _parse_value(key: str, text: str) -> Any:
    """A secret is taken as it is typed: YAML would change 007123 and 1e5000, and refuse *pass."""
    is_plain = text.strip().lower() not in _NO_TEXT and not text.lstrip().startswith(_OPENINGS)
    if is_plain and is_secret(key, text) and not re.fullmatch(r"[1-9]\d*|-?\d+\.\d+", text):
        return text.strip()
    return parse_yaml(text, key if ".kwargs" in key else f"{key}={text}"[:80])


def _nest(keys: Keys, sections: Container[str] = _SECTIONS) -> Keys:
    """Dotted keys as nested ones, so that a file may use either form."""
    nested: Keys = {}
    for key, value in keys.items():
        if value is None and key in sections:
            continue  # all its lines are commented out
        if key in sections and isinstance(value, dict):
            value = _nest(value, sections=())
        *parents, last = str(key).split(".", MAX_DEPTH)
        branch = {last: value}
        for parent in reversed(parents):
            branch = {parent: branch}
        if twice := flatten(branch).keys() & flatten(nested).keys():
            raise UsageError(f"The key {min(twice)} is given twice. Remove one.")
        nested = merge(nested, branch)
    return nested


def _validate(model: type[Model], keys: Keys, *section: str) -> Model:
    try:
        valid = model.model_validate(keys, context="resolved")
    except ValidationError as error:
        lines = (_explain(each, section) for each in error.errors())
        raise UsageError("\n".join(dict.fromkeys(lines))) from None
    taken = flatten(valid.model_dump())
    for key, value in flatten(keys).items():
        if isinstance(value, bool) and taken.get(key, value) is not value:  # taken for 0 or 1
            name = ".".join((*section, key))
            raise UsageError(f"{name}={str(value).lower()} will not do. It takes a number.")
    return valid


def _explain(error: ErrorDetails, section: tuple[str, ...]) -> str:
    # Pydantic ends the location with the type that it tried, if there are several.
    parts = (str(part) for part in (*section, *error["loc"]))
    key = ".".join(part for part in parts if not _TYPE_TRIED.fullmatch(part))
    if error["type"] == "extra_forbidden":
        if isinstance(error["input"], dict) and error["input"]:
            key = next(iter(flatten(error["input"], f"{key}.")))
        hint = _nearest(key, _known_keys(Config)) or " `mullzero config cartpole` lists them all."
        return f"There is no key {key}.{hint}"
    if error["type"] == "missing":
        return f"{key} is missing. Set it."
    if error["type"] == "string_pattern_mismatch" and ":[" in error["ctx"]["pattern"]:
        return f"{key}={error['input']!r:.80} will not do. Name your own as module:function."
    if not key:
        return error["msg"].removeprefix("Value error, ")
    if key in _SECTIONS and error["type"] == "value_error":  # of several keys, which it names
        return f"{error['msg'].removeprefix('Value error, ')}."
    return (
        f"{key}={error['input']!r:.80} will not do. {error['msg'].removeprefix('Value error, ')}."
    )


def _known_keys(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield prefix + name
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from _known_keys(kind, f"{prefix}{name}.")


def _nearest(word: str, known: Iterable[str]) -> str:
    names = list(known)
    # The right name in the wrong section is a likelier slip than any misspelling.
    misplaced = [name for name in names if name.endswith("." + word.rpartition(".")[2])]
    matches = difflib.get_close_matches(word, misplaced or names, 1, 0 if misplaced else 0.7)
    return f" Did you mean {matches[0]}?" if matches else ""
