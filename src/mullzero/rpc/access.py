"""Who may call: the run's token, and what else a caller says about itself."""

import hmac
import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from grpc import StatusCode

from mullzero.base.advice import deployment
from mullzero.base.files import write_atomically
from mullzero.errors import FatalError, MullZeroError, UsageError

PROTOCOL = "2"
"""Raised when services of different releases can no longer work together."""

TOKEN_VARIABLE = "MULLZERO_TOKEN"


@dataclass(frozen=True)
class Access:
    """What a caller presents, and a server demands."""

    token: str = field(repr=False)
    run_id: str = ""  # empty until the parameter server has named the run
    authority: bytes | None = field(default=None, repr=False)  # PEM; set if the run uses TLS

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        pairs = (("authorization", f"Bearer {self.token}"), ("mullzero-protocol", PROTOCOL))
        return (*pairs, ("mullzero-run", self.run_id)) if self.run_id else pairs

    def refusal(self, metadata: Mapping[str, str | bytes]) -> tuple[StatusCode, str] | None:
        """Why a call with this metadata is turned away, if it is."""
        given = str(metadata.get("authorization", "")).encode()
        if not hmac.compare_digest(given, f"Bearer {self.token}".encode()):
            return StatusCode.UNAUTHENTICATED, (
                "The token is missing, or is another run's. Give the `token` file of the run's "
                f"folder with --token-file, or its content in {TOKEN_VARIABLE}."
            )
        if (protocol := metadata.get("mullzero-protocol", PROTOCOL)) != PROTOCOL:
            return StatusCode.FAILED_PRECONDITION, (
                f"The caller speaks protocol {protocol!r:.20} and this run speaks {PROTOCOL}. "
                "Install the same release of MullZero on both."
            )
        if metadata.get("mullzero-run", self.run_id) != self.run_id:
            return StatusCode.FAILED_PRECONDITION, (
                "The caller belongs to another run. Restart it to have it join this one."
            )
        return None


def client_access(token_file: Path | None, tls_authority: Path | None) -> Access:
    if token_file and not token_file.exists() and deployment():
        # No mistake, and so worth a restart: containers may start in any order.
        raise MullZeroError(f"There is no {token_file} yet. The parameter server makes it.")
    if not (token := read_token(token_file)):
        raise UsageError(
            "This needs the run's token. Give the `token` file of the run's folder with "
            f"--token-file, or its content in {TOKEN_VARIABLE}."
        )
    return Access(token, authority=read_authority(tls_authority, token_file))


def read_authority(path: Path | None, token_file: Path | None) -> bytes | None:
    """The PEM to trust: the one given, else the one beside the token. None without TLS."""
    if not path and token_file and (shared := _authority_beside(token_file)).exists():
        path = shared
    return read_secret(path) if path else None


def share_authority(path: str | None, token_file: Path) -> None:
    """Tell the containers that share the token whom to trust, or that the run has no TLS."""
    shared, wanted = _authority_beside(token_file), read_secret(path) if path else None
    if read_authority(None, token_file) == wanted:
        return
    try:
        if wanted is None:
            shared.unlink()
        else:
            write_atomically(shared, wanted)
    except (OSError, FatalError):
        change = f"Add {path} as" if path else "The run has no TLS, so remove"
        raise UsageError(
            f"Workers and probes trust {shared}, which does not match tls.authority and cannot be "
            f"written. {change} `{shared.name}` in the Secret that holds the token."
        ) from None


def _authority_beside(token_file: Path) -> Path:
    return token_file.with_name(f"{token_file.name}.authority")


def read_token(path: Path | None) -> str:
    """The token in a file, else in the environment. Empty if there is neither."""
    if path is None:
        return _checked(os.environ.get(TOKEN_VARIABLE, ""), TOKEN_VARIABLE)
    return _checked(read_secret(path).decode("utf-8-sig", "replace"), str(path))


def ensure_token(path: Path) -> str:
    """The token in a file. A missing file is made, from the environment or else at random."""
    if not path.exists():
        token = read_token(None) or secrets.token_urlsafe(32)
        write_atomically(path, token.encode(), mode=0o600)
    if token := read_token(path):
        return token
    raise UsageError(f"{path} is empty, and nothing listens without a token. Delete it to get one.")


def read_secret(path: Path | str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def _checked(text: str, origin: str) -> str:
    token = text.strip()
    if not (token.isascii() and token.isprintable() and len(token) <= 1024):
        raise UsageError(f"{origin} holds no token: one line of up to 1,024 ASCII characters.")
    return token
