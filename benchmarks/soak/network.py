"""A bridge, and a network namespace for each host. Make it in a namespace of its own."""

import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from soak.plan import EVERYONE

_NOBODY = "02:00:00:00:00:ff"


class Network:
    def __init__(self, hosts: Iterable[str]) -> None:
        self._numbers = {host: number for number, host in enumerate(hosts, 1)}
        self._holders: dict[str, subprocess.Popen[bytes]] = {}
        self._cuts = Counter[tuple[str, str]]()
        self._ip(None, "link add name hub up type bridge")
        for host, number in self._numbers.items():
            hold = ["unshare", "--net", "sh", "-c", "echo; exec sleep infinity"]
            holder = self._holders[host] = subprocess.Popen(hold, stdout=subprocess.PIPE)
            assert holder.stdout
            holder.stdout.readline()
            peer = f"peer name eth0 netns {holder.pid}"
            self._ip(None, f"link add name port{number} up master hub type veth {peer}")
            address = f"address add {self.address(host)}/24 dev eth0"
            self._ip(host, address, "link set eth0 up", "link set lo up")

    def address(self, host: str) -> str:
        return f"192.0.2.{self._numbers[host]}"

    def namespace(self, host: str) -> Path:
        return Path(f"/proc/{self._holders[host].pid}/ns/net")

    @contextmanager
    def partition(self, host: str, peer: str) -> Iterator[None]:
        """Packets vanish and nobody is told: all of a host's, or only those it sends to `peer`."""
        if peer == EVERYONE:
            place, port = None, f"link set port{self._numbers[host]}"
            cut, mend = f"{port} nomaster", f"{port} master hub"
        else:
            place, neighbour = host, f"{self.address(peer)} dev eth0"
            cut = f"neighbour replace {neighbour} lladdr {_NOBODY} nud permanent"
            mend = f"neighbour delete {neighbour}"
        self._cuts[host, peer] += 1
        self._ip(place, cut)
        try:
            yield
        finally:
            self._cuts[host, peer] -= 1
            if not self._cuts[host, peer]:
                self._ip(place, mend)

    def _ip(self, host: str | None, *commands: str) -> None:
        enter = ["nsenter", f"--net={self.namespace(host)}"] if host else []
        batch = "\n".join(commands)
        subprocess.run([*enter, "ip", "-batch", "-"], input=batch, text=True, check=True)
