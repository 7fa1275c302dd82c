"""Rewrites the tables that end configuration.md, from the typed config."""

import dataclasses
import functools
import itertools
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mullzero.config import Config
from mullzero.config.derived import Traits
from mullzero.config.pace import BudgetConfig
from mullzero.config.recipe import recipe_keys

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
_TYPES = {"boolean": "true, false", "object": "mapping", "array": "list", "string": "text"}
_BOUNDS = {"exclusiveMinimum": ">", "minimum": "≥", "exclusiveMaximum": "<", "maximum": "≤"}


def fresh_page() -> str:
    schema = Config.model_json_schema()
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
    recipes, others = _recipes((1, 10**9), action_size=8), _recipes((50_000,), action_size=5)
    for key, field in fields.items():
        default = f"`{_yaml(field['default'])}`" if "default" in field else "required"
        if chosen := sorted(recipes[key], key=_order):
            agent = " or ".join(f"`{value}`" for value in chosen)
            if not others[key] <= recipes[key]:  # a formula, whose values no list would hold
                agent = "[derived](tuning.md#what-it-chooses)"
            default = agent if agent == default else f"{agent} (plain: {default})"
        rows.append(
            (f"`{key}`", default, ", ".join(_choices(field)), _one_line(field["description"]))
        )
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


@functools.cache
def _recipes(budgets: tuple[int, ...], action_size: int) -> dict[str, set[str]]:
    """The values that the recipe gives each key, over all traits."""
    flags = [field.name for field in dataclasses.fields(Traits) if field.type is bool]
    values = defaultdict[str, set[str]](set)
    for steps, *held in itertools.product(budgets, *[(False, True)] * len(flags)):
        traits = Traits(action_size=action_size, **dict(zip(flags, held, strict=True)))
        for key, value in recipe_keys(BudgetConfig(env_steps=steps), traits, {}).items():
            values[key].add(_yaml(value))
    return values


def _order(text: str) -> tuple[int, str]:
    """Numbers of one form by their size."""
    return len(text.partition(".")[0]), text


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


if __name__ == "__main__":
    PAGE.write_text(fresh_page(), "utf-8")
