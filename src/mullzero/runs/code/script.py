"""A digest of what a script or a notebook defines. Only the live objects tell what that is."""

import dis
import inspect
import re
from functools import cached_property, partial
from types import CodeType, FunctionType, ModuleType

import numpy as np

from mullzero.runs.code.files import digest

_NOT_BEHAVIOUR = re.compile(r"__(doc|firstlineno|annotat\w+|dataclass_\w+|slotnames)__|_abc_impl")


class Script:
    """It covers the functions, classes and values that an object uses, and no other line."""

    def __init__(self) -> None:
        self.modules: set[str] = set()
        """Those that it uses."""
        self._parts: list[str] = []
        self._seen: dict[int, object] = {}  # held, so that no id is used again
        self._has_own = False

    @property
    def digests(self) -> dict[str, str]:
        text = "\0".join(self._parts).encode(errors="replace")
        return {"__main__": digest(text)} if self._has_own else {}

    def follow(self, value: object) -> None:
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self._parts.append(digest(value.tobytes()))
        elif isinstance(value, set | frozenset):
            self._parts += sorted(map(_plain, value))
        elif (parts := self._within(value)) is None:
            self._parts.append(_plain(value))
        elif id(value) not in self._seen or isinstance(value, tuple):
            self._seen[id(value)] = value
            for part in parts:
                self.follow(part)

    def _within(self, value: object) -> list[object] | None:
        """What it consists of, or None if its `repr` has to do."""
        match value:
            case dict():
                return [*value.items()]
            case list() | tuple():
                return [*value]
            case CodeType():
                imports = (
                    each for each in dis.get_instructions(value) if each.opname == "IMPORT_NAME"
                )
                self.modules.update(each.argval for each in imports)
                return [value.co_code, value.co_names, *value.co_consts]
            case staticmethod() | classmethod():
                return [value.__func__]
            case property():
                return [value.fget, value.fset]
            case cached_property():
                return [value.func]
            case partial():
                return [value.func, value.args, value.keywords]
        self.modules.add(module := str(getattr(value, "__module__", "")))
        if module != "__main__":
            return None
        self._has_own = True
        if isinstance(value, FunctionType):
            used = [value.__globals__.get(name) for name in _globals_of(value.__code__)]
            closure = inspect.getclosurevars(value).nonlocals
            return [value.__code__, value.__defaults__, value.__kwdefaults__, closure, *used]
        members = getattr(value, "__dict__", {}).items()
        kinds = value.__bases__ if isinstance(value, type) else (type(value),)
        return [*kinds, *(each for each in members if not _NOT_BEHAVIOUR.fullmatch(each[0]))]


def _globals_of(code: CodeType) -> list[str]:
    """Those that it reads. One that it sets, such as a counter, is state and no setting."""
    steps = [*dis.get_instructions(code)]
    stored = {step.argval for step in steps if step.opname == "STORE_GLOBAL"}
    names = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    names += [n for each in code.co_consts if isinstance(each, CodeType) for n in _globals_of(each)]
    return [name for name in names if name not in stored]


def _plain(value: object) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
