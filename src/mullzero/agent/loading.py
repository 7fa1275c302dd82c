"""From a path or an address to an agent."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from mullzero.agent.agent import Agent
from mullzero.errors import UsageError

SCHEME = "grpc://"
_FORK_SUPPORT = "GRPC_ENABLE_FORK_SUPPORT"


def load_agent(
    path: str | Path,
    *,
    weights: Literal["best", "latest"] = "best",
    simulations: int | None = None,
    device: str = "cpu",
    allow: str | Iterable[str] = (),
    token_file: str | Path | None = None,
    tls_authority: str | Path | None = None,
) -> Agent:
    """Load an exported file, a run's folder or the run at a `store.url`, or call `grpc://HOST:PORT`.

    weights: which of a folder's weights.
    simulations: for each decision, in place of what evaluation chose. With 0 the policy acts alone.
    device: `cpu`, `cuda`, `cuda:N` or `auto`.
    allow: the installed code that its network and search may use: `module:name`, or a package.
    token_file: holds a served agent's token. By default that is in MULLZERO_TOKEN.
    tls_authority: the PEM to trust, if it is served with TLS.
    """
    # Each loads only what it needs: a client no torch, and a local agent no gRPC.
    if isinstance(path, str) and path.startswith(SCHEME):
        _import_grpc_for_forks()
        from mullzero.agent.remote import RemoteAgent
        from mullzero.rpc.access import TOKEN_VARIABLE, client_access, read_token

        if (weights, device) != ("best", "cpu"):
            raise UsageError("A served agent's weights and device are chosen by `mullzero serve`.")
        if not (token_file or read_token(None)):
            raise UsageError(f"Give the server's token, as token_file= or in {TOKEN_VARIABLE}.")
        files = (Path(each).expanduser() if each else None for each in (token_file, tls_authority))
        address = path.removeprefix(SCHEME).rstrip("/")
        return RemoteAgent(address, client_access(*files), simulations)

    from mullzero.agent.local import LocalAgent
    from mullzero.config.trust import allowing
    from mullzero.runs.stored_agent import PLAYING, StoredAgent

    with allowing(allow):
        stored = StoredAgent.find(path, weights, to_build=PLAYING)
    return LocalAgent(stored, simulations, device)


def _import_grpc_for_forks() -> None:
    """Otherwise a forked worker shares its parent's sockets. No child is to inherit the setting."""
    if _FORK_SUPPORT not in os.environ:
        os.environ[_FORK_SUPPORT] = "1"
        import grpc  # noqa: F401 - it reads the variable as it loads

        del os.environ[_FORK_SUPPORT]
