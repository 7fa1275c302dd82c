"""What `mullzero serve agent` is told, besides what every service is."""

from dataclasses import dataclass
from pathlib import Path

_CONNECTIONS_TO_FILL = 8


@dataclass(frozen=True, kw_only=True)
class AgentOptions:
    """As its flags say."""

    source: str | None
    weights: str
    simulations: int | None
    max_simulations: int
    max_seconds: float
    max_episodes: int
    idle_seconds: float
    client_token_file: Path | None
    tls_certificate: Path | None
    tls_key: Path | None

    @property
    def max_connection_episodes(self) -> int:
        """So that one client cannot take them all."""
        return max(1, self.max_episodes // _CONNECTIONS_TO_FILL)
