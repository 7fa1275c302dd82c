"""A bucket of S3, GCS or Azure, through obstore, with errors that are safe to show."""

import os
import re
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from mullzero.base.importing import needs_extra
from mullzero.errors import StoreError

if TYPE_CHECKING:
    from obstore.store import ObjectStore

_PARTS_AT_ONCE = 4
_PART_BYTES = 5 * 2**20
_SILENCE_SECONDS = 60.0
"""After which a connection is taken for dead."""
_SLOW_BYTES_A_SECOND = 2**16
_CLIENT_OPTIONS = (
    *("timeout", "read_timeout", "connect_timeout", "allow_http"),
    *("proxy_url", "proxy_ca_certificate", "proxy_excludes"),
)
_SECRET_VARIABLE = re.compile(r"(AWS|GOOGLE|AZURE)_.*(KEY|SECRET|TOKEN|SAS).*", re.IGNORECASE)
_REFUSAL = re.compile(r"\b40[0134] [A-Z]")  # as in "403 Forbidden"
_REMEDY = (
    " Check that the bucket exists, and the credentials, region and endpoint in the environment."
)


class Cloud:
    def __init__(self, url: str) -> None:
        self._url = url
        self._clients: dict[float, ObjectStore] = {}  # by the silence that each puts up with
        self._least_rate: float = _SLOW_BYTES_A_SECOND
        with needs_extra("store", "An object store"):
            import obstore  # noqa: F401

    def keys(self, prefix: str) -> list[str]:
        with self._calling(_SILENCE_SECONDS) as client:
            return [each["path"] for page in client.list(prefix) for each in page]

    def get(self, key: str) -> bytes | None:
        with self._calling(_SILENCE_SECONDS) as client:
            try:
                return bytes(client.get(key).bytes())
            except FileNotFoundError:
                return None

    def put(self, key: str, data: bytes) -> None:
        """To obstore, sending is silence. So a write also gets the time that a slow link needs."""
        sending = min(len(data), _PARTS_AT_ONCE * _PART_BYTES) / self._least_rate
        seconds = _SILENCE_SECONDS * (1 + round(sending / _SILENCE_SECONDS))
        began = time.monotonic()
        try:
            with self._calling(seconds) as client:
                client.put(key, data, chunk_size=_PART_BYTES, max_concurrency=_PARTS_AT_ONCE)
        except StoreError:
            if time.monotonic() - began >= seconds:  # The link may be slower still.
                self._least_rate /= 2
            raise

    def create(self, key: str, data: bytes) -> bool:
        from obstore.exceptions import AlreadyExistsError

        with self._calling(_SILENCE_SECONDS) as client:
            try:
                client.put(key, data, mode="create")
            except AlreadyExistsError:
                return False
        return True

    def delete(self, keys: Collection[str]) -> None:
        with self._calling(_SILENCE_SECONDS) as client:
            if keys:
                client.delete(list(keys))

    @contextmanager
    def _calling(self, seconds: float) -> Iterator["ObjectStore"]:
        from obstore.exceptions import BaseError
        from obstore.store import from_url

        try:
            if seconds not in self._clients:
                self._clients[seconds] = from_url(
                    self._url,
                    client_options=_client_options(self._url, seconds),
                    # Callers try again, and say that they do.
                    retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)},
                )
            yield self._clients[seconds]
        except (BaseError, OSError, ValueError) as error:
            reason = _reason(error)
            refused = not self._clients or bool(_REFUSAL.search(reason))
            if "BadScheme" in str(error):  # which obstore words as "builder error"
                variable = f"{_prefix(self._url)}_ALLOW_HTTP"
                reason, refused = f"an endpoint without TLS needs {variable}=true", True
            raise StoreError(
                f"The store {self._url} has failed: {reason}.{_REMEDY * refused}",
                is_refusal=refused,
            ) from None


def _prefix(url: str) -> str:
    """That of its provider's variables."""
    return {"s3": "AWS", "gs": "GOOGLE", "az": "AZURE"}[url.partition(":")[0]]


def _client_options(url: str, seconds: float) -> Any:
    """obstore ignores their variables once it is given any of them, so they are read here."""
    given = {name: os.environ.get(f"{_prefix(url)}_{name.upper()}") for name in _CLIENT_OPTIONS}
    # The default of 30 s for a whole request would fail a large checkpoint every time.
    timeouts = {"timeout": "1 day", "read_timeout": timedelta(seconds=seconds)}
    return timeouts | {name: value for name, value in given.items() if value}


def _reason(error: Exception) -> str:
    """A server's answer may repeat the key's id, and a URL's query may hold a signature."""
    text = " ".join(str(error).partition("Debug source")[0].split())
    text = re.sub(r"<(\?xml|Error).*?<Code>(\w+)</Code>.*", r"\2", text)
    text = re.sub(r"(https?://)(?:[^/\s]*@)?([^?\s]*)\S*", r"\1\2", text)
    for name, value in os.environ.items():
        if len(value) > 3 and _SECRET_VARIABLE.fullmatch(name):
            text = text.replace(value, f"${name}")
    return text[:400].rstrip(".: ")
