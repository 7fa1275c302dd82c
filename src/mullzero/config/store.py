"""Settings of the object store."""

import os
import re
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote

from pydantic import AfterValidator, Field

from mullzero.base.section import Section
from mullzero.errors import UsageError

_FORMS = "s3://BUCKET/PATH, gs://BUCKET/PATH, az://CONTAINER/PATH or file:FOLDER"


def is_url(text: object) -> bool:
    return isinstance(text, str) and bool(re.match(r"file:|\w+://", text))


def plain_url(url: str) -> str:
    """In one spelling, and the same from any working folder.

    A refusal never repeats the URL, which may hold a secret.
    """
    if folder := folder_of(url):
        return folder.as_uri()
    if "://" in url and ("@" in url or "?" in url):
        raise UsageError(
            "A store's URL is kept with the run, so it may hold no credentials, and no @ or ?. "
            "Give them in variables, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    if url.startswith("file://"):
        raise UsageError("A folder's URL names no host. Write file:/PATH, or file:///PATH.")
    if not re.fullmatch(r"(s3|gs|az)://[\w.-]+(/(?!\.\.?(/|$))[\w.=+-]+)*/?", url, re.ASCII):
        raise UsageError(
            f"A store's URL is {_FORMS}. A bucket's PATH takes letters, digits and . _ - + =. "
            "The address of your own S3 server goes in AWS_ENDPOINT_URL."
        )
    return url.removesuffix("/")


def folder_of(url: str) -> Path | None:
    """That of a `file:` URL."""
    if not (found := re.fullmatch(r"file:(?://(?=/)|(?!//))(.+)", url)):
        return None
    return Path(os.path.abspath(os.path.expanduser(unquote(found[1]))))  # noqa: PTH100, PTH111


class StoreConfig(Section):
    """A copy of the run that [outlives its disks](store.md)."""

    url: Annotated[str, AfterValidator(plain_url)] | None = None
    """`s3://BUCKET/PATH`, `gs://BUCKET/PATH`, `az://CONTAINER/PATH` or `file:FOLDER`. Each run
    needs its own."""
    seconds: Annotated[float, Field(ge=0.1, le=86_400)] = 30.0
    """Seconds between uploads: about the most play that a lost disk costs."""
