"""The objects under one URL, through obstore, with errors that are safe to show."""

import logging
import os
import re
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from mullzero.base.importing import needs_extra
from mullzero.config.store import folder_of, plain_url
from mullzero.errors import StoreError, UsageError

if TYPE_CHECKING:
    from obstore.store import ObjectStore

log = logging.getLogger(__name__)

T = TypeVar("T")

_RETRY_SECONDS = 0.5
_PARTS_AT_ONCE = 4
# The default of 30 s for a whole request would fail a large checkpoint every time.
_TIMEOUTS = {"timeout": "30m", "read_timeout": "60s"}
_CLIENT_OPTIONS = (
    *(*_TIMEOUTS, "connect_timeout", "allow_http"),
    *("proxy_url", "proxy_ca_certificate", "proxy_excludes"),
)
_SECRET_VARIABLE = re.compile(r"(AWS|GOOGLE|AZURE)_.*(KEY|SECRET|TOKEN|SAS).*", re.IGNORECASE)
_REFUSAL = re.compile(r"\b40[0134] [A-Z]")  # as in "403 Forbidden"


class Bucket:
    """Each call blocks, and raises a StoreError if the store fails it."""

    def __init__(self, url: str) -> None:
        self.url = plain_url(url)
        self._folder = folder_of(self.url)
        self._client: ObjectStore | None = None
        with needs_extra("store", "An object store"):
            import obstore  # noqa: F401

    @property
    def is_unmade(self) -> bool:
        """Whether it is a folder that is not there. Once it has been made, that is an outage."""
        return self._folder is not None and not self._folder.exists()

    def make(self) -> None:
        try:
            if self._folder:
                self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"Cannot make {self._folder}: {error.strerror}. Give another store.url."
            ) from None

    def keys(self, prefix: str) -> list[str]:
        with self._calling() as client:
            return sorted(each["path"] for page in client.list(prefix) for each in page)

    def get(self, key: str) -> bytes | None:
        with self._calling() as client:
            try:
                return bytes(client.get(key).bytes())
            except FileNotFoundError:
                return None

    def put(self, key: str, data: bytes) -> None:
        with self._calling() as client:
            client.put(key, data, max_concurrency=_PARTS_AT_ONCE)

    def create(self, key: str, data: bytes) -> bool:
        """Whether the key was free. Of two callers, at most one finds it so."""
        from obstore.exceptions import AlreadyExistsError

        with self._calling() as client:
            try:
                client.put(key, data, mode="create")
            except AlreadyExistsError:
                return False
        return True

    def delete(self, keys: Collection[str]) -> None:
        with self._calling() as client:
            if keys:
                client.delete(list(keys))

    @contextmanager
    def _calling(self) -> Iterator["ObjectStore"]:
        from obstore.exceptions import BaseError

        if self.is_unmade:
            raise StoreError(f"The store {self.url} has failed: there is no such folder.")
        try:
            self._client = self._client or self._connect()
            yield self._client
        except (BaseError, OSError, ValueError) as error:
            reason = _reason(error)
            refused = self._client is None or bool(_REFUSAL.search(reason))
            if "BadScheme" in str(error):  # which obstore words as "builder error"
                variable = f"{_prefix(self.url)}_ALLOW_HTTP"
                reason, refused = f"an endpoint without TLS needs {variable}=true", True
            raise StoreError(
                f"The store {self.url} has failed: {reason}.", is_refusal=refused
            ) from None

    def _connect(self) -> "ObjectStore":
        from obstore.store import LocalStore, from_url

        if self._folder:
            return LocalStore(self._folder)
        return from_url(
            self.url,
            client_options=_client_options(self.url),
            # Callers try again, and say that they do.
            retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)},
        )


def patiently(work: Callable[[], T], seconds: float) -> T:
    """For what cannot start without the store. It tries again for that long."""
    deadline, is_first = time.monotonic() + seconds, True
    while True:
        try:
            return work()
        except StoreError as error:
            if error.is_refusal:
                raise UsageError(
                    f"{error} Check that the bucket exists, and the credentials, region and "
                    "endpoint in the environment."
                ) from None
            if time.monotonic() >= deadline:
                raise StoreError(
                    f"{error} It may hold the run, so nothing goes on without it. Check "
                    "its address, and try again when it answers."
                ) from None
            if is_first:
                log.warning("%s Trying again for %g s.", error, seconds)
        is_first = False
        time.sleep(_RETRY_SECONDS)


def _prefix(url: str) -> str:
    """That of its provider's variables."""
    return {"s3": "AWS", "gs": "GOOGLE", "az": "AZURE"}[url.partition(":")[0]]


def _client_options(url: str) -> Any:
    """obstore ignores their variables once it is given any of them, so they are read here."""
    given = {name: os.environ.get(f"{_prefix(url)}_{name.upper()}") for name in _CLIENT_OPTIONS}
    return _TIMEOUTS | {name: value for name, value in given.items() if value}


def _reason(error: Exception) -> str:
    """A server's answer may repeat the key's id, and a URL's query may hold a signature."""
    text = " ".join(str(error).partition("Debug source")[0].split())
    text = re.sub(r"<(\?xml|Error).*?<Code>(\w+)</Code>.*", r"\2", text)
    text = re.sub(r"(https?://)(?:[^/\s]*@)?([^?\s]*)\S*", r"\1\2", text)
    for name, value in os.environ.items():
        if len(value) > 3 and _SECRET_VARIABLE.fullmatch(name):
            text = text.replace(value, f"${name}")
    return text[:400].rstrip(".: ")
