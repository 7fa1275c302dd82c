"""The user's code behind a config, as digests. An edit of it makes another run."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import gymnasium

from mullzero.base.importing import search_working_folder
from mullzero.config import Config
from mullzero.config.secrets import fingerprints
from mullzero.config.trust import is_built_in
from mullzero.runs.code.files import ENTRY_POINT, Modules
from mullzero.runs.code.script import Script

_imported: dict[str, str] = {}
"""The digest of each module, when this process last had it imported."""


@dataclass(frozen=True)
class Code:
    digests: dict[str, str] = field(default_factory=dict)
    """By module, data file or `${VARIABLE}`. Empty where all is built in."""
    edited_at: float = 0.0
    """When the newest of its files was written."""


def named_parts(config: Config) -> list[str]:
    """The `module:function` of each part of the agent that is the user's own."""
    names = config.model.factory or "", config.search.algorithm, config.targets.value
    return [name for name in (*names, *config.loss.terms) if ":" in name]


def user_code(config: Config) -> Code:
    """All that the config names, and what that imports of the user's own.

    It imports what they name, so a stored config must have passed `check_code`.
    """
    reload_edited()
    factories = filter(_is_named_code, (config.env.id, *named_parts(config)))
    roots = {name.partition(":")[0] for name in factories} - {"__main__"}
    texts = [*_texts(config.model_dump(include={"env", "model"})), *named_parts(config)]
    if named := [*filter(_is_named_code, texts)]:
        search_working_folder()
    for root in roots:  # which may register ids, or add to the path
        with suppress(Exception, SystemExit):  # Whoever builds from it says why it fails.
            importlib.import_module(root)
    script, modules = Script(), Modules(texts)
    if spec := gymnasium.registry.get(config.env.id.rpartition(":")[2]):
        if isinstance(spec.entry_point, str):
            named.append(spec.entry_point)
        else:
            script.follow(spec.entry_point)
        script.follow((spec.kwargs, spec.max_episode_steps))
    for module, _, name in (each.partition(":") for each in named):
        if module == "__main__":
            script.follow(getattr(sys.modules[module], name.partition(".")[0], None))
        modules.follow(module)
    for module in script.modules:
        modules.follow(module)
    modules.add_data()
    _imported.update(modules.digests)
    for root in roots:
        modules.add_if_installed(root)
    variables = fingerprints([config.env.id, *_texts([config.env.kwargs, config.model.kwargs])])
    digests = modules.digests | script.digests | variables
    return Code(dict(sorted(digests.items())), modules.edited_at)


def reload_edited() -> None:
    """A notebook would go on with the modules that an earlier run imported, as they were then."""
    loaded = _imported.keys() & sys.modules.keys()
    now = _digests(*loaded)
    if not (edited := {name for name in now if now[name] != _imported.get(name, now[name])}):
        return
    _imported.update(now)
    needs = {name: _digests(name).keys() for name in loaded}
    for name in sorted(loaded, key=lambda name: len(needs[name])):  # each after what it imports
        try:
            if needs[name] & edited:
                importlib.reload(sys.modules[name])
        except (Exception, SystemExit):  # and the next import says why
            sys.modules.pop(name, None)


def _digests(*names: str) -> dict[str, str]:
    modules = Modules(())
    for name in names:
        modules.follow(name)
    modules.add_data()
    return modules.digests


def _is_named_code(text: str) -> bool:
    return bool(ENTRY_POINT.fullmatch(text)) and not is_built_in(text)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
