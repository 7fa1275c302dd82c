"""What the server holds for its clients, and the bounds on it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mullzero.agent.episodes import Episodes
from mullzero.errors import ExhaustedError
from mullzero.runs.stored_agent import StoredAgent
from mullzero.telemetry import Meter

from .options import AgentOptions

MOST_KEPT_NODES = 1 << 18
"""Of all clients' trees. A node takes a kilobyte or two, with its state."""


@dataclass(eq=False)
class Client:
    """One call."""

    episodes: Episodes
    connection: str
    rows: int = 0  # that are reserved for it
    nodes: int = 0


class Clients:
    def __init__(self, options: AgentOptions, meter: Meter) -> None:
        self._options, self._meter = options, meter
        self._open: set[Client] = set()
        self._by_connection, self._rows, self._nodes = Counter[str](), 0, 0
        meter.record({"agent_episodes": 0, "agent_tree_nodes": 0})

    @contextmanager
    def admit(self, stored: StoredAgent, connection: str) -> Iterator[Client]:
        self.reserve(client := Client(Episodes(stored), connection), 1)
        self._open.add(client)
        try:
            yield client
        finally:
            self._open.remove(client)
            self._drop_trees(client)
            self.reserve(client, 0)

    def reserve(self, client: Client, rows: int) -> None:
        """Room for so many episodes, in place of those that it had."""
        if not (more := rows - client.rows):
            return
        options, own = self._options, self._by_connection[client.connection] + more
        if self._rows + more > options.max_episodes or own > options.max_connection_episodes:
            raise ExhaustedError(
                f"Too many episodes are open: the server takes --max-episodes "
                f"{options.max_episodes}, and {options.max_connection_episodes} of them on one "
                "connection. Close some, or try again later."
            )
        client.rows, self._by_connection[client.connection] = rows, own
        if not own:
            del self._by_connection[client.connection]
        self._rows += more
        self._meter.record({"agent_episodes": self._rows})

    def count_trees(self, client: Client) -> None:
        """After its step. When they are too large in all, the largest go."""
        trees = (each.tree for each in client.episodes.latest if each)
        nodes = sum(len(tree.kept.hashes) for tree in trees if tree)
        if nodes == client.nodes:
            return
        self._nodes, client.nodes = self._nodes + nodes - client.nodes, nodes
        while self._nodes > MOST_KEPT_NODES:
            self._drop_trees(max(self._open, key=lambda each: each.nodes))
        self._meter.record({"agent_tree_nodes": self._nodes})

    def _drop_trees(self, client: Client) -> None:
        for position in filter(None, client.episodes.latest):
            position.tree = None
        self._nodes, client.nodes = self._nodes - client.nodes, 0
        self._meter.record({"agent_tree_nodes": self._nodes})
