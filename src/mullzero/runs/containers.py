"""What is particular to a run under Compose or on Kubernetes."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

from mullzero.base.advice import advice
from mullzero.config.loading import given_keys, source_keys
from mullzero.config.store import folder_of
from mullzero.errors import UsageError

_OWN_MOUNTS = {"/", "/cache", "/data", "/dev", "/dev/shm", "/secrets", "/tmp", "/work"}
"""Each is private to a container, read-only, or deleted with the run."""


def read_the_runs_command() -> None:
    """Every container has it, and so the secrets that it gives and the code that it allows."""
    with suppress(UsageError):  # which the parameter server reports
        if source := os.environ.get("MULLZERO_SOURCE"):
            source_keys(source)
        given_keys(os.environ.get("MULLZERO_OVERRIDES", "").split())


def check_store_is_mounted(url: str | None) -> None:
    """Refuse a `file:` store that the services would not share, or that would end with them."""
    if not (folder := folder_of(url or "")):
        return
    places = [folder := folder.resolve(), *folder.parents]
    mounts = {Path(each.mountpoint) for each in psutil.disk_partitions(all=True)}
    if str(next((place for place in places if place in mounts), "/")) in _OWN_MOUNTS:
        raise UsageError(
            f"The store {folder} lies in this container or its volumes, and would be lost with "
            f"them. Give a bucket, or {advice().mount_store}."
        )
    if not os.access(next(filter(Path.exists, places)), os.W_OK):
        raise UsageError(
            f"User {os.getuid()} cannot write to the store {folder}. On the host, run: "
            f"sudo chown -R {os.getuid()} FOLDER"
        )
