"""Configs as text: YAML 1.2, where `1e-4` is a number and a duplicate key is an error."""

import io
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.representer import RoundTripRepresenter

from mullzero.errors import UsageError

MAX_BYTES = 64 * 1024
MAX_DEPTH = 12
MAX_ALIASES = 64


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if len(raw) > MAX_BYTES:
        raise UsageError(f"{path} is over {MAX_BYTES // 1024} KiB, the limit for a config.")
    try:
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise UsageError(f"Line {line} of {path} is not UTF-8. Save the file as UTF-8.") from None
    # Text that was copied from a web page has no-break spaces where YAML needs plain ones.
    text = re.sub(r"(?m)(?:^|:)[ \xa0]+", lambda gap: gap[0].replace("\xa0", " "), text)
    keys = parse_yaml(text, str(path))
    if not isinstance(keys, dict):
        raise UsageError(f"{path} must hold `key: value` lines, such as `preset: cartpole`.")
    return keys


def parse_yaml(text: str, origin: str) -> Any:
    try:
        _check_shape(text, origin)
        return YAML(typ="safe", pure=True).load(text)
    except UsageError:
        raise
    except Exception as error:  # the parser lets all kinds out: `!!bool x` raises a KeyError
        mark = getattr(error, "problem_mark", None)
        where = f"{origin}, line {mark.line + 1}" if mark and "\n" in text else origin
        problem = str(getattr(error, "problem", None) or f"this is no valid YAML ({error})")
        remedy = " Indent with spaces." if "'\\t'" in problem else ""
        raise UsageError(f"{where}: {problem}.{remedy}") from None


def dump_yaml(keys: dict[str, Any]) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.Representer = _Representer
    yaml.dump(keys, text)
    # Escaped, since `read_yaml` could take them for gaps. Only double quotes allow that.
    return text.getvalue().replace("\xa0", "\\_")


class _Representer(RoundTripRepresenter):
    def null(self, _: None) -> ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:null", "null")

    def text(self, text: str) -> ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, '"' if "\xa0" in text else None)


_Representer.add_representer(type(None), _Representer.null)
_Representer.add_representer(str, _Representer.text)


def _check_shape(text: str, origin: str) -> None:
    """Refuse, before anything is built, what could exhaust the stack or the memory."""
    open_anchors: list[str | None] = []
    aliases = 0
    repeating = set()  # anchors whose content holds an alias: repeating those grows exponentially
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, CollectionStartEvent):
            open_anchors.append(event.anchor)
        elif isinstance(event, CollectionEndEvent):
            open_anchors.pop()
        elif isinstance(event, AliasEvent):
            if (aliases := aliases + 1) > MAX_ALIASES:
                raise UsageError(f"{origin} has more than {MAX_ALIASES} aliases, the limit.")
            repeating.update(open_anchors)
            if event.anchor in repeating:
                raise UsageError(f"{origin} nests aliases. Write *{event.anchor} out in full.")
        if len(open_anchors) > MAX_DEPTH:
            raise UsageError(f"{origin} is nested more than {MAX_DEPTH} deep, the limit.")
