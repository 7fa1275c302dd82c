"""A config holds no secret, only the name of an environment variable that does: `${NAME}`.

A secret that is given outright moves to such a variable of this process, which its children
inherit. So whatever stores, sends or prints a config needs no care of its own.
"""

import hashlib
import json
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, TypeVar, cast

from mullzero.errors import UsageError
from mullzero.redaction import URL_PASSWORD, keep_quiet

log = logging.getLogger(__name__)

PREFIX = "MULLZERO_SECRET_"
REFERENCE = re.compile(r"\$\{(?:(?P<json>json:)?(?P<name>[A-Z_][A-Z0-9_]*)|plain:(?P<plain>.*?))\}")

_PLACES = ("env.kwargs", "model.kwargs", "tracking.mlflow")
"""The keys whose values go to other people's code. The rest are MullZero's own, and need none."""

_SECRET_NAME = re.compile(
    r"pass(word|wd|phrase|code|key)|secret|credential|authori[sz]ation|api ?token"
    r"|(api|access|account|app|auth|licen[cs]e|master|private|signing|ssh) ?(key|token)"
    r"|\b(pass|pwd?|auth|bearer|creds|jwt)( \d+)?$"
)
_DOUBTFUL_NAME = re.compile(
    r"\b(keys?|licen[cs]e|cookies?|pin|sig|signature|session ?id)\b|tokens?\b"
)
_ABOUT_A_SECRET = re.compile(
    r"\b(file|path|dir|name|type|mode|method|length|size|count|limit|reward|pos|position|colou?r"
    r"|word|number|user|username|host|url|env|var)s?$"
    r"|\b(obs|observation|image|pixel|camera|state|action|reward|goal|info|mask|sort"
    r"|filter|input|output|feature|sensor|door|start|end|stop"
    r"|pad|bos|eos|max|min|num|n) (key|token)s?$"
)
_SECRETS_IN_TEXT = (
    URL_PASSWORD,
    re.compile(r"^[\w.-]+:(?!//)(\S+)@[\w.-]+(?::\d+)?(?:/\S*)?$"),  # a URL without its scheme
    re.compile(r"\b(?:http|ws)s?://([^\s/:@]+):?@"),
    re.compile(r"(?:hooks\.slack\.com/services|/webhooks?)/([\w/-]{16,})"),
    re.compile(r"\b(?:Bearer|Basic) ([\w.~+/=-]{12,})"),
    re.compile(r"\b((?:sk-|gh[opsu]_|github_pat_|hf_|xox[abp]-|AKIA|AIza|eyJ)[\w.-]{16,})"),
    re.compile(r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY-----.*PRIVATE KEY-----)"),
)
_PAIR_IN_TEXT = re.compile(
    r"""(?<![\w.-])(?=([\w.-]+(?=["']?\s*[=:])|--[\w-]+)["']?\s*[=: ]\s*["']?([^\s&;"']+))"""
)
"""As in a URL's query, a connection string, a command line, a header or JSON."""

_ORDINAL = re.compile(rf"({PREFIX}\w+?)__\d+\b")
"""It ends the variable of a key's second secret in one process, and means nothing outside it."""

T = TypeVar("T")
_Path = tuple[str, ...]
_Hold = Callable[[_Path, str, str], str]

_typed: dict[str, list[str]] = {}
_recalled: dict[str, str] = {}
_given: ContextVar[dict[str, str] | None] = ContextVar("given", default=None)


def conceal(keys: T, *place: str) -> T:
    """What the user gives now, with references for its secrets. Keys are nested or dotted."""
    with one_value_each():
        return cast(T, _concealed(keys, _split(place), _hold))


def conceal_stored(keys: T) -> T:
    """The same for what an earlier release stored. Its secrets serve unless others are given."""
    return cast(T, _concealed(keys, (), _recall))


def reveal(value: Any, key: str) -> Any:
    """The value of that key as code takes it, with each variable read."""
    if isinstance(value, Mapping):
        return {name: reveal(each, f"{key}.{name}") for name, each in value.items()}
    if isinstance(value, list):
        return [reveal(each, key) for each in value]
    if not isinstance(value, str):
        return value
    text = REFERENCE.sub(partial(_read, key), value)
    if not ((whole := REFERENCE.fullmatch(value)) and whole["json"]):
        return text
    try:
        return json.loads(text)
    except ValueError:
        raise UsageError(f"{key} needs JSON in {whole['name']}, such as 5 or true.") from None


def is_secret(key: str, text: str) -> bool:
    """Whether this value of a dotted key would be concealed, wholly or in part."""
    return bool(_concealed(text, _split((key,)), lambda *_: "") != text)


def variable_for(*keys: str) -> str:
    """The one that a secret moves to, if it is typed under that key."""
    return PREFIX + re.sub(r"[^A-Z0-9]+", "_", "_".join(keys).upper())


def without_ordinals(keys: T) -> T:
    """Plain keys as any other process would have them, to compare or to name a run by."""
    return cast(T, json.loads(_ORDINAL.sub(r"\1", json.dumps(keys))))


def fingerprints(texts: list[str]) -> dict[str, str]:
    """Of each variable that these name. It tells values apart, and is slow to try guesses on."""
    salt = json.dumps(sorted(without_ordinals(texts)))
    names = {each["name"] for text in texts for each in REFERENCE.finditer(text)} - {None}
    values = {without_ordinals(name): _value(name) or "" for name in names}
    return {f"${{{name}}}": _scrypt(value, salt + name) for name, value in values.items()}


@cache
def _scrypt(value: str, salt: str) -> str:
    return hashlib.scrypt(os.fsencode(value), salt=salt.encode(), n=2**14, r=8, p=5, dklen=4).hex()


@contextmanager
def one_value_each() -> Iterator[None]:
    """Within it, two secrets that would share a variable are refused."""
    given = _given.get()
    token = _given.set({} if given is None else given)
    try:
        yield
    finally:
        _given.reset(token)


def _concealed(value: Any, path: _Path, hold: _Hold) -> Any:
    if isinstance(value, Mapping):
        return {k: _concealed(each, (*path, *_split((k,))), hold) for k, each in value.items()}
    if ".".join(path[:2]) not in _PLACES:
        return value
    if isinstance(value, list | tuple):
        flags = (each if re.fullmatch(r"--[\w-]+", str(each)) else "" for each in ("", *value))
        places = (_split((*path, str(number), flag)) for number, flag in enumerate(flags))
        return type(value)(map(partial(_concealed, hold=hold), value, places))
    variable = variable_for(*path)
    if type(value) is int and _is_named_secret(path[2:], str(value)):
        return f"${{json:{hold(path, variable, str(value))}}}"
    if not isinstance(value, str):
        return value
    for reference in REFERENCE.finditer(value):
        keep_quiet(os.environ.get(reference["name"] or "", ""), f"${{{reference['name']}}}")
    if not REFERENCE.search(value) and _is_named_secret(path[2:], value):
        spans = [(0, len(value))]
    else:
        spans = _secret_spans(value)
    for number, (start, end) in reversed(list(enumerate(spans, 1))):
        name = hold(path, f"{variable}_{number}" if number > 1 else variable, value[start:end])
        value = f"{value[:start]}${{{name}}}{value[end:]}"
    return value


def _is_named_secret(names: _Path, text: str) -> bool:
    """`password` always names one. `key` and `token` may as well be things in a game."""
    *outer, own = [_words(name) for name in names if not name.isdecimal()] or [""]
    if not text or _ABOUT_A_SECRET.search(own):
        return False
    if text.isdecimal() and len(text) < (4 if own.startswith("pass") else 6):
        return False
    if _SECRET_NAME.search(own):
        return True
    is_in_doubt = _DOUBTFUL_NAME.search(own) or any(
        _SECRET_NAME.search(name) or name.endswith(("keys", "tokens", "cookies")) for name in outer
    )
    return bool(is_in_doubt) and len(text) >= (8 if text.isalpha() else 6)


def _secret_spans(text: str) -> list[tuple[int, int]]:
    """In order, and clear of each other and of references."""
    masked = REFERENCE.sub(lambda reference: "\0" * len(reference[0]), text)
    found = [match.span(1) for pattern in _SECRETS_IN_TEXT for match in pattern.finditer(masked)]
    pairs = _PAIR_IN_TEXT.finditer(masked)
    found += [pair.span(2) for pair in pairs if _is_named_secret((pair[1],), pair[2])]
    spans: list[tuple[int, int]] = []
    for start, end in found:
        if "\0" not in masked[start:end] and all(end <= a or b <= start for a, b in spans):
            spans.append((start, end))
    return sorted(spans)


def _words(name: str) -> str:
    return " ".join(re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _split(keys: tuple[object, ...]) -> _Path:
    return tuple(part for key in keys for part in str(key).split(".") if part)


def _hold(path: _Path, variable: str, secret: str) -> str:
    key, given = ".".join(path), _given.get()
    if given is not None and given.setdefault(variable, secret) != secret:
        raise UsageError(f"{key} has two different secrets. Give each as a variable: ${{NAME}}.")
    if "\0" in secret:
        raise UsageError(f"{key} holds a NUL, which no environment variable can. Encode it.")
    typed = _typed.get(variable, [])
    if typed[:1] != [os.environ.get(variable)]:  # No config of this process relies on it.
        typed = _typed[variable] = []
    if secret not in typed:
        typed.append(secret)
    name = f"{variable}__{typed.index(secret) + 1}" if secret != typed[0] else variable
    if os.environ.get(name) != secret:
        log.warning(
            f"The secret in {key} is stored nowhere. Other commands read it from {variable}. "
            "If it is no secret, write it as ${plain:VALUE}."
        )
    os.environ[name] = secret
    _recalled.pop(name, None)
    keep_quiet(secret, f"${{{variable}}}")
    return name


def _recall(_: _Path, variable: str, secret: str) -> str:
    if os.environ.get(variable) in (None, _recalled.get(variable)):
        os.environ[variable] = _recalled[variable] = secret
    keep_quiet(secret, f"${{{variable}}}")
    return variable


def _value(name: str) -> str | None:
    return os.environ.get(name, os.environ.get(without_ordinals(name)))


def _read(key: str, reference: re.Match[str]) -> str:
    if not reference["name"]:
        return reference["plain"]
    variable = without_ordinals(reference["name"])
    if (value := _value(reference["name"])) is None:
        raise UsageError(f"{key} is read from the environment variable {variable}. Set it.")
    keep_quiet(value, f"${{{variable}}}")
    return value
