"""Configs as text: YAML 1.2, where `1e-4` is a number and a duplicate key is an error.

As in YAML 1.1, an unquoted `yes`, `no`, `on` or `off` is a boolean, unless it is a key.
"""

import io
import re
from itertools import chain
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import Reader
from ruamel.yaml.representer import SafeRepresenter

from mullzero.errors import UsageError
from mullzero.migrations import YAML_HEADER_WITHOUT_SWITCHES

MAX_BYTES = 64 * 1024
MAX_DEPTH = 12

_SWITCHES = ("yes", "no", "on", "off")


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise UsageError(f"{path} is over {MAX_BYTES // 1024} KiB, the limit for a config.")
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise UsageError(f"Line {line} of {path} is not UTF-8. Save the file as UTF-8.") from None
    if not isinstance(keys := parse_yaml(text, str(path)), dict):
        raise UsageError(f"{path} must hold `key: value` lines, such as `preset: cartpole`.")
    return keys


def parse_yaml(text: str, origin: str) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Reader = _Reader
    try:
        if (root := yaml.compose(text)) is None:
            return None
        _settle(root, () if text.startswith(YAML_HEADER_WITHOUT_SWITCHES) else _SWITCHES)
        return yaml.constructor.construct_document(root)
    except RecursionError:
        limits = f"more than {MAX_DEPTH} deep, or its aliases come to over {MAX_BYTES // 1024} KiB"
        raise UsageError(f"{origin} is nested {limits}.") from None
    except Exception as error:  # the parser lets all kinds out: `!!bool x` raises a KeyError
        mark = getattr(error, "problem_mark", None)
        where = f"{origin}, line {mark.line + 1}" if mark and "\n" in text else origin
        problem = getattr(error, "problem", None) or f"this is no valid YAML ({error})"
        remedy = " Indent with spaces alone." if re.search(r"(?m)^ *\t", text) else ""
        raise UsageError(f"{where}: {problem:.300}.{remedy}") from None


def dump_yaml(keys: dict[str, Any]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer, yaml.default_flow_style, yaml.width = _Representer, False, MAX_BYTES
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(keys, text)
    return text.getvalue()


class _Reader(Reader):
    """Tabs, and the no-break spaces of web pages, separate as spaces do. Text keeps them."""

    def peek(self, index: int = 0) -> str:
        return " " if (character := super().peek(index)) in "\t\xa0" else character


class _Representer(SafeRepresenter):
    def text(self, text: str) -> ScalarNode:
        quoted = text.lower() in _SWITCHES or re.search(r"\s", text)
        return self.represent_scalar("tag:yaml.org,2002:str", text, '"' if quoted else None)


_Representer.add_representer(str, _Representer.text)


def _settle(node: Node, switches: tuple[str, ...], depth: int = 0) -> int:
    """Tag the switches as booleans, and measure the node with its aliases written out."""
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(node, ScalarNode):
        if node.style is None and node.value.lower() in switches:
            node.tag = "tag:yaml.org,2002:bool"
        return len(node.value) + 1
    size, has_keys = 1, isinstance(node, MappingNode)
    for number, child in enumerate(chain(*node.value) if has_keys else node.value):
        size += _settle(child, () if has_keys and number % 2 == 0 else switches, depth + 1)
        if size > MAX_BYTES:
            raise RecursionError
    return size
