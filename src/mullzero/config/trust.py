"""A stored config may name only code that is built in, the user's own, or allowed by the user.

The variables that it reads, and the places that it sends a run to, must be allowed too.
What is allowed lies in an environment variable, so that it holds for child processes too.
"""

import importlib
import importlib.util
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial, reduce
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from mullzero.base.importing import search_working_folder
from mullzero.config.secrets import REFERENCE, variable_for, without_ordinals
from mullzero.config.store import plain_url
from mullzero.errors import UsageError

ALLOWED = "MULLZERO_ALLOW"
SECTIONS = ("env", "model", "search", "targets", "loss", "evaluator", "tracking", "store")

_IMPORTED = ("env.symmetries", "model.factory", "loss.terms")
_IMPORTED_UNLESS_NAMED = ("env.id", "search.algorithm", "targets.value", "evaluator.baseline")
_BUILT_IN = re.compile(
    r"(dmc|openspiel|pettingzoo|MinAtar)/.*"
    r"|(ale_py|gym|gymnasium|minigrid):[\w/.-]+-v\d+|ale_py:ALE/\w+"
    r"|pettingzoo\.classic[.:]\w+_v\d+(:env)?"
    r"|gymnasium\.envs\.(box2d|classic_control|mujoco|toy_text)(\.\w+)?:[A-Z]\w*Env"
)
_ENTRY_POINT = re.compile(r"[\w.-]+:(?![\d.]+$|/)\S*|[^\W\d]\w*(\.[^\W\d]\w*)+")
"""`module:name` or `module.name`, but not a URL or a host and its port."""
_NO_CODE = re.compile(
    r"[^:]*\.(csv|json|log|md|npy|npz|png|toml|txt|xml|ya?ml|com|internal|local|net|org)"
    r"|(numpy|torch)\.[a-z]+\d+"
)
"""Files, hosts and dtypes."""
_MODULE_KEY = re.compile(r"(?i).*(module|package|plugin|import|entry_?point)s?")
_NOT_THE_USERS = ("param_server", "results.jsonl", "pyvenv.cfg", "conda-meta")
"""What marks the folder of a run, a store, a sweep or installed packages."""


def check_code(keys: Mapping[str, Any], sections: Iterable[str] = SECTIONS) -> None:
    """Refuse these sections of a stored config, if they name what the user has not allowed."""
    named = _named({section: keys.get(section) for section in sections})
    if strange := {name: key for key, name in named if not _is_trusted(key, name)}:
        listed = " and ".join(f"{name} in {key}" for name, key in strange.items())
        flags = " ".join(f"--allow {shlex.quote(name)}" for name in strange)
        raise UsageError(
            f"The stored config names {listed}. Unless you name them too, a file chooses no "
            "variable to read, no place to send to, and only code that is built in or defined in "
            f"the working folder. If you trust it, add {flags} to the command, "
            f"allow={[*strange]} to load_agent, or the same to {ALLOWED}."
        )


def vouch_for(keys: Mapping[str, Any]) -> None:
    """What the user names in a command is allowed, for the rest of this process."""
    _allow(_allowed() | {name for _, name in _named(keys)})


@contextmanager
def allowing(names: str | Iterable[str]) -> Iterator[None]:
    """Each is a name as a config has it, or a module or package with all that it defines."""
    added = {*([names] if isinstance(names, str) else names)} - _allowed()
    _allow(_allowed() | added)
    try:
        yield
    finally:
        _allow(_allowed() - added)


def is_built_in(name: str) -> bool:
    """Whether it names an environment of a family that MullZero knows."""
    return bool(_BUILT_IN.fullmatch(name))


def _allowed() -> set[str]:
    return {*os.environ.get(ALLOWED, "").split()}


def _allow(names: set[str]) -> None:
    if names != _allowed():
        os.environ[ALLOWED] = " ".join(sorted(map(_word, names)))


def _word(name: str) -> str:
    return re.sub(r"[\s\0]", "?", name)


def _named(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each key that names code, a variable or a place to send to, with that name."""
    if isinstance(value, Mapping):
        for name, each in value.items():
            if ".kwargs" in key:
                yield from _named(name, key)
            yield from _named(each, f"{key}.{name}".lstrip("."))
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _named(each, key)
    elif isinstance(value, bytes):  # YAML's !!binary, which a config takes for text
        yield from _named(value.decode(errors="replace"), key)
    elif not isinstance(value, str) or not value:
        return
    elif key in _IMPORTED or (key in _IMPORTED_UNLESS_NAMED and ":" in value):
        if not (key == "env.id" and is_built_in(value)):
            yield key, value
    elif key == "store.url":
        with suppress(UsageError):  # which the config's own check raises
            yield key, plain_url(value)
    elif key == "tracking.mlflow":
        yield key, without_ordinals(value)
    elif key.startswith(("env.kwargs", "model.kwargs")):
        own = variable_for(*key.split(".")[:3])  # which is set for this very argument
        names = (reference["name"] for reference in REFERENCE.finditer(value))
        yield from ((f"{key}, as a variable", n) for n in names if n and not n.startswith(own))
        text = REFERENCE.sub(lambda r: r["plain"] or os.environ.get(r["name"] or "", ""), value)
        if _is_entry_point(key, text := text.strip()):
            yield key, text


def _is_entry_point(key: str, text: str) -> bool:
    """An argument may be one, for whatever takes it, if there is a module that it would import."""
    is_module = _MODULE_KEY.fullmatch(key) and text.isidentifier()
    if not (is_module or _ENTRY_POINT.fullmatch(text)):
        return False
    is_data = _NO_CODE.fullmatch(text) or (not is_module and os.path.isfile(text))  # noqa: PTH113
    return not (is_data or is_built_in(text)) and _exists(text)


def _exists(name: str) -> bool:
    """Whether its outermost package does, which takes no import to tell."""
    package = re.split("[.:]", name)[0]
    if not package or package in sys.modules:
        return bool(package)
    return bool(
        PathFinder.find_spec(package, [str(Path.cwd())]) or importlib.util.find_spec(package)
    )


def _is_trusted(key: str, name: str) -> bool:
    if _word(name) in _allowed():
        return True
    if key == "store.url":  # A sweep's runs lie within its own.
        return any("/" in url and name.startswith(f"{url}/") for url in _allowed())
    if key == "tracking.mlflow" or key.endswith("as a variable"):
        return False
    if not _exists(name):
        module = name.partition(":")[0]
        raise UsageError(f"{key}: There is no module {module}, in {Path.cwd()} or installed.")
    module, colon, attributes = name.partition(":")
    if not colon:  # The module is the longest part that is one.
        parts = name.split(".")
        ends = (end for end in range(len(parts), 1, -1) if _own_file(".".join(parts[:end])))
        end = next(ends, 1)
        module, attributes = ".".join(parts[:end]), ".".join(parts[end:])
    if re.fullmatch(r"[\w/.-]+-v\d+", attributes) and module in sys.modules:
        return True  # The id is registered already, and nothing is imported for it.
    if ":" in attributes or not _is_own(module):
        return False
    search_working_folder()
    try:
        with redirect_stdout(sys.stderr):
            found: object = importlib.import_module(module)
    except Exception as error:
        raise UsageError(f"{key}={name} cannot be imported: {error!r}.") from error
    found = reduce(_attribute, filter(None, attributes.split(".")), found)
    return _is_defined_by_the_user(found)


def _attribute(owner: object, name: str) -> object:
    return getattr(owner, name, None)


def _is_defined_by_the_user(found: object) -> bool:
    """As against something that their module has merely imported."""
    if isinstance(found, ModuleType):  # whose `env` is called, as with PettingZoo's games
        return _is_own(found.__name__) and _is_defined_by_the_user(getattr(found, "env", None))
    if isinstance(found, partial):
        return _is_defined_by_the_user(found.func)
    return not callable(found) or _is_own(getattr(found, "__module__", None) or "")


def _is_own(module: str) -> bool:
    """Or one that the user allows whole."""
    if module == "__main__" or any(f"{module}.".startswith(f"{name}.") for name in _allowed()):
        return True
    return _own_file(module)


def _own_file(module: str) -> bool:
    """Whether importing it would read the working folder, and nothing stored or installed there."""
    parts, here = module.split("."), Path.cwd()
    if not all(re.fullmatch(r"[\w-]+(?<!-packages)", part) for part in parts):
        return False
    folders = [here.joinpath(*parts[:end]) for end in range(1, len(parts) + 1)]
    marks = (folder / mark for folder in folders for mark in _NOT_THE_USERS)
    if (here / "param_server" / "run.json").exists() or any(map(os.path.exists, marks)):
        return False
    if not PathFinder.find_spec(parts[-1], [str(folders[-1].parent)]):
        return False
    # A folder without an `__init__.py` gives way to a package of its name, wherever that is.
    search_working_folder()
    loaded = sys.modules.get(parts[0])
    spec = getattr(loaded, "__spec__", None) if loaded else importlib.util.find_spec(parts[0])
    places = spec and (spec.submodule_search_locations or [spec.origin or ""])
    return bool(places) and all(Path(each).parent.resolve() == here for each in places or ())
