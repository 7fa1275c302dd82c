"""Runs what `docker-compose config` says, with no Docker engine.

`up` keeps to `depends_on`, as Compose does. `start` does not, so that any order can be tried.
"""

import json
import os
import shutil
import time
from contextlib import contextmanager
from graphlib import TopologicalSorter
from urllib.parse import urlencode

from deploy.container import Container
from deploy.image import PROMETHEUS
from deploy.network import Network
from deploy.tools import compose_services, run
from harness import PATIENCE, wait_for

PROGRAMS = ("docker-compose", "prometheus", "promtool", "bwrap", "dnsmasq", "ip", "setpriv", "wget")

_PAUSE_SECONDS = 0.4  # most conditions start a process


def obstacle():
    """Why the stack cannot run here, if it cannot."""
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        return f"needs {', '.join(missing)}: run scripts/install-deploy-tools"
    trial = ("unshare", "--net", "bwrap", "--bind", "/", "/", "ip", "link", "add", "type", "veth")
    if os.geteuid() or run(*trial, check=False).returncode:
        return "needs root, with leave to make network and mount namespaces"
    return None


class Stack:
    def __init__(self, image, network, folder):
        self._image, self._network, self._folder = image, network, folder
        self._services = {}
        self.containers = []
        self.stale_names = {}
        """By address: a name that still leads there, as it may for a Prometheus."""

    def configure(self, *files, **variables):
        """For the containers that start from now on."""
        self._services = compose_services(*files, **variables)
        _hurry(self._services["prometheus"], self._folder / "prometheus")

    def start(self, *names):
        for name in names:
            image = PROMETHEUS if name == "prometheus" else self._image
            self.containers.append(
                Container(name, self._services[name], image, self._network, self._folder)
            )
            self._update_dns()

    def up(self, *names):
        """Replace what has changed and start what is missing. False if a dependency fails."""
        needs = {name: self._services[name].get("depends_on", {}) for name in names}
        order = list(TopologicalSorter(needs).static_order())
        for name in order:
            changed = (each for each in self.named(name) if each.service != self._services[name])
            self.stop(*changed)
        healthy = set()
        for name in order:
            for needed, link in needs.get(name, {}).items():
                assert link["condition"] == "service_healthy"
                if needed not in healthy and not all(c.turns_healthy() for c in self.named(needed)):
                    return False
                healthy.add(needed)
            if not self.named(name):
                self.start(name)
        return True

    def reboot(self):
        """The engine stops every container, and back up, it goes by their restart policies."""
        for container in self.containers:
            container.terminate()
        codes = [container.wait() for container in self.containers]
        self.until(lambda: True)
        return codes

    def stop(self, *containers):
        """Stop and remove them, and return their exit codes. Volumes stay."""
        for container in containers:
            container.terminate()
        codes = [container.wait() for container in containers]
        self.containers = [each for each in self.containers if each not in containers]
        self._update_dns()
        return codes

    def named(self, *names):
        return [container for container in self.containers if container.name in names]

    def until(self, condition, seconds=PATIENCE):
        """Wait for something true, and meanwhile do what the engine would."""

        def attempt():
            for container in self.containers:
                container.follow_restart_policy()
            self._update_dns()
            return condition() or time.sleep(_PAUSE_SECONDS)

        return wait_for(attempt, seconds)

    def query(self, expression):
        """Prometheus's answer: pairs of labels and a value."""
        url = "http://127.0.0.1:9090/api/v1/query?" + urlencode({"query": expression})
        (prometheus,) = self.named("prometheus")
        answer = json.loads(prometheus.execute("wget", "-qO-", url).stdout)
        return [(each["metric"], float(each["value"][1])) for each in answer["data"]["result"]]

    def value(self, expression):
        """The one value of a query, or 0 if it has none."""
        ((_, value),) = self.query(expression) or [({}, 0.0)]
        return value

    def _update_dns(self):
        running = (each for each in self.containers if each.exit_code is None)
        self._network.publish({each.address: each.name for each in running}, self.stale_names)


def _hurry(prometheus, copy):
    """Its own files, but with a look every second: most of a test is waiting for the next."""
    (mount,) = (each for each in prometheus["volumes"] if each["type"] == "bind")
    for file in shutil.copytree(mount["source"], copy, dirs_exist_ok=True).iterdir():
        file.write_text(file.read_text().replace("interval: 5s", "interval: 1s"))
    mount["source"] = str(copy)
    prometheus["command"].append("--scrape.discovery-reload-interval=1s")


@contextmanager
def open_stack(image, folder):
    """A stack with nothing started. Nothing of it outlasts the block."""
    with Network(folder) as network:
        stack = Stack(image, network, folder)
        try:
            yield stack
        finally:
            for container in stack.containers:
                container.kill()
