"""A config as plain data, after a tool that quotes numbers, or writes 1 as 1.0, has saved it."""

from contextlib import suppress
from functools import cache
from typing import Any, get_args

from pydantic import BaseModel, TypeAdapter, ValidationError

from mullzero.config import Config


def unquoted(keys: dict[str, Any], within: str = "") -> dict[str, Any]:
    """Each setting as the type that it takes, nested or dotted. All else stays as it is."""
    return {key: _unquoted(within + key, value) for key, value in keys.items()}


def _unquoted(key: str, value: Any) -> Any:
    if isinstance(value, dict):
        return unquoted(value, f"{key}.")
    if isinstance(value, str | float | list) and (kind := _kind(key)):
        with suppress(ValidationError):
            return kind.dump_python(kind.validate_python(value), mode="json")
    return value


@cache
def _kind(key: str) -> TypeAdapter[Any] | None:
    kind: Any = Config
    for name in key.split("."):
        options = (each for each in (kind, *get_args(kind)) if isinstance(each, type))
        section = next((each for each in options if issubclass(each, BaseModel)), None)
        if section is None or name not in section.model_fields:
            return None
        kind = section.model_fields[name].annotation
    return TypeAdapter(kind)
