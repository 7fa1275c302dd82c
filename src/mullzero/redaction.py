"""Keeps the secrets that this process knows out of its messages and its output."""

import json
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from urllib.parse import quote, quote_plus, unquote

URL_PASSWORD = re.compile(r"://[^\s/:@]*:(?!\d+[/?#])([^\s@]+(?:@[^\s@/]*)*)@")
"""A password may hold an @ or a slash, but a port and a path are none."""

_SHORTEST, _UNMISTAKABLE = 4, 8
_PLAIN_VALUE = re.compile(r"(?i)true|false|null|none|-?\d{1,5}(\.\d+)?")

_stand_ins: dict[re.Pattern[str], str] = {}


def redact(text: str) -> str:
    for pattern in sorted(_stand_ins, key=lambda each: -len(each.pattern)):
        text = pattern.sub(_stand_ins[pattern], text)
    return URL_PASSWORD.sub(_without_password, text)


def keep_quiet(secret: str, stand_in: str) -> None:
    """From now on, `redact` and whatever Python code prints have the stand-in in its place.

    One that is so short or so plain that it would be found in any output is left.
    """
    if len(secret) < _SHORTEST or _PLAIN_VALUE.fullmatch(secret):
        return
    escaped = repr(secret)[1:-1], json.dumps(secret)[1:-1]
    forms = {secret, *escaped, quote(secret, safe=""), quote_plus(secret), unquote(secret)}
    pattern = "|".join(map(re.escape, sorted(forms, key=lambda form: (-len(form), form))))
    if len(secret) < _UNMISTAKABLE or secret.isdecimal():
        pattern = rf"(?<![^\W_])(?<!\d\.)(?:{pattern})(?![^\W_])"
    _stand_ins[re.compile(pattern)] = stand_in
    # The streams stay the same objects, since handlers of logs already hold them.
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError):  # it is closed, or takes no attributes
            if getattr(stream.write, "func", None) is not _write:
                stream.write = partial(_write, stream.write)  # type: ignore[method-assign]


def _write(write: Callable[[str], int], text: str) -> int:
    write(redact(text) if isinstance(text, str) else text)  # which refuses bytes, as it did
    return len(text)


def _without_password(url: re.Match[str]) -> str:
    return url[0] if url[1].startswith("${") else url[0].removesuffix(f"{url[1]}@") + "***@"
