"""The reference of every key, as Markdown, from the typed config itself."""

import json
from collections.abc import Iterator
from typing import Any

from mullzero.config.schema import Config

Schema = dict[str, Any]

_TYPES = {"boolean": "true, false", "object": "mapping", "array": "list", "string": "text"}
_BOUNDS = {"exclusiveMinimum": ">", "minimum": "≥", "exclusiveMaximum": "<", "maximum": "≤"}


def reference() -> str:
    schema = Config.model_json_schema()
    general, sections = {}, []
    for name, field in schema["properties"].items():
        if link := field.get("anyOf", [field])[0].get("$ref"):
            section = schema["$defs"][link.rpartition("/")[2]]
            table = _table(section["properties"], f"{name}.")
            sections.append(f"### `{name}`\n\n{_one_line(section['description'])}\n\n{table}")
        else:
            general[name] = field
    return "\n".join([_table(general, ""), *sections])


def _table(fields: dict[str, Schema], prefix: str) -> str:
    rows = [("Key", "Default", "Takes", "Meaning"), ("---",) * 4]
    for name, field in fields.items():
        default = f"`{_yaml(field['default'])}`" if "default" in field else "required"
        takes = ", ".join(_choices(field))
        rows.append((f"`{prefix}{name}`", default, takes, _one_line(field["description"])))
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _choices(field: Schema) -> Iterator[str]:
    for kind in field.get("anyOf", [field]):
        if values := kind.get("enum") or ([kind["const"]] if "const" in kind else []):
            yield from (f"`{_yaml(value)}`" for value in values)
        else:
            bounds = [f"{sign} {kind[key]:g}" for key, sign in _BOUNDS.items() if key in kind]
            yield f"{_TYPES.get(kind['type'], kind['type'])} {' and '.join(bounds)}".strip()


def _yaml(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _one_line(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")
