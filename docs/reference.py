"""Rewrites the tables that end configuration.md, from the typed config."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mullzero.config import Config
from mullzero.config.rules import RULES
from mullzero.config.search import SearchConfig

Schema = dict[str, Any]

PAGE = Path(__file__).with_name("configuration.md")
_MARK = "<!-- scripts/reference writes the rest of this page. -->"
_COMMON = [
    "seed",
    "env.id",
    "env.kwargs",
    "budget.env_steps",
    "budget.target_return",
    "budget.updates_per_step",
    "targets.discount",
    "search.simulations",
    "model.hidden_size",
    "learner.learning_rate",
    "learner.batch_size",
    "reanalyzer.replicas",
]
_DERIVED = {key for rule in RULES for key in rule.keys}
_TYPES = {"boolean": "true, false", "object": "mapping", "array": "list", "string": "text"}
_BOUNDS = {"exclusiveMinimum": ">", "minimum": "≥", "exclusiveMaximum": "<", "maximum": "≤"}


def fresh_page() -> str:
    schema = Config.model_json_schema()
    for key, field in SearchConfig.model_fields.items():  # whose docstrings the section inherits
        schema["$defs"]["SearchSection"]["properties"][key]["description"] = field.description
    fields, sections = {"seed": schema["properties"].pop("seed")}, []
    for name, field in schema["properties"].items():
        section = schema["$defs"][field.get("anyOf", [field])[0]["$ref"].rpartition("/")[2]]
        own = {f"{name}.{key}": each for key, each in section["properties"].items()}
        table = _table({key: each for key, each in own.items() if key not in _COMMON})
        sections.append(f"### `{name}`\n\n{_one_line(section['description'])}\n\n{table}")
        fields |= own
    prose = PAGE.read_text("utf-8").partition(_MARK)[0]
    common = _table({key: fields[key] for key in _COMMON})
    return "\n".join([f"{prose}{_MARK}\n", common, "## The other keys\n", *sections])


def _table(fields: dict[str, Schema]) -> str:
    rows = [("Key", "Default", "Takes", "Meaning"), ("---",) * 4]
    for key, field in fields.items():
        default = f"`{_yaml(field['default'])}`" if "default" in field else "required"
        default += " †" * (key in _DERIVED)
        rows.append(
            (f"`{key}`", default, ", ".join(_choices(field)), _one_line(field["description"]))
        )
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _choices(field: Schema) -> Iterator[str]:
    for kind in field.get("anyOf", [field]):
        if values := kind.get("enum") or ([kind["const"]] if "const" in kind else []):
            yield from (f"`{_yaml(value)}`" for value in values)
        elif ":[" in kind.get("pattern", ""):
            yield "`module:function`"
        else:
            bounds = [f"{sign} {kind[key]:g}" for key, sign in _BOUNDS.items() if key in kind]
            yield f"{_TYPES.get(kind['type'], kind['type'])} {' and '.join(bounds)}".strip()


def _yaml(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _one_line(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")


if __name__ == "__main__":
    PAGE.write_text(fresh_page(), "utf-8")
