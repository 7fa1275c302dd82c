"""Runs what `docker-compose config` says, with no Docker engine.

A container gets its own network, processes, root folder and user. Its CPU quota is shown to it but
not enforced. `depends_on` is left to the caller, so that any start order can be tried.
"""

import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

import psutil
from deploy.image import PROMETHEUS
from deploy.network import Network
from deploy.tools import compose_services, run
from harness import wait_for

PROGRAMS = ("docker-compose", "prometheus", "promtool", "bwrap", "dnsmasq", "ip", "setpriv", "wget")

_PAUSE_SECONDS = 0.4  # most conditions start a process
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/alternatives")


def obstacle():
    """Why the stack cannot run here, if it cannot."""
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        return f"needs {', '.join(missing)}: run scripts/install-deploy-tools"
    trial = ("unshare", "--net", "bwrap", "--bind", "/", "/", "ip", "link", "add", "type", "veth")
    if os.geteuid() or run(*trial, check=False).returncode:
        return "needs root, with leave to make network and mount namespaces"
    return None


class Container:
    def __init__(self, name, service, image, network, folder):
        self.name, self.service, self.restarts = name, service, 0
        self._image, self._folder = image, folder
        host, self.address = network.add_host()
        self.log = folder / f"{name}-{self.address}.log"
        self._enter = [*host.enter, *self._sandbox(network.resolver)]
        self._start()

    @property
    def exit_code(self):
        return self._process.poll()

    def execute(self, *words, **options):
        """As `docker compose exec` would."""
        return run(*self._enter, *words, **options)

    def is_healthy(self):
        kind, *command = self.service["healthcheck"]["test"]
        assert kind == "CMD"
        return self.execute(*command, check=False).returncode == 0

    def main_process(self):
        (init,) = psutil.Process(self._process.pid).children()
        return init.children()[0]

    def restart_if_failed(self):
        if self.exit_code and self.service["restart"] == "on-failure":
            self.restarts += 1
            assert self.restarts < 10, self.log.read_text()
            self._start()

    def terminate(self):
        if self.exit_code is None:
            self.main_process().terminate()

    def wait(self):
        return wait_for(lambda: self.exit_code is not None) and self.exit_code

    def kill(self):
        self._process.kill()
        self._process.wait()

    def _start(self):
        entrypoint = self.service.get("entrypoint") or self._image.entrypoint
        command = [*self._enter, *entrypoint, *self.service["command"]]
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def _sandbox(self, resolver):
        image = self._image
        words = ["bwrap", "--die-with-parent", "--unshare-pid", "--cap-add", "ALL", "--clearenv"]
        words += ["--unshare-uts", "--hostname", self.address, "--dev", "/dev", "--proc", "/proc"]
        words += ["--perms", "1777", "--tmpfs", "/tmp", "--perms", "1777", "--tmpfs", "/dev/shm"]
        files = {path: path for path in _SYSTEM if Path(path).exists()}
        files |= {"/etc/resolv.conf": resolver, "/sys/fs/cgroup/cpu.max": self._quota()}
        for mount in self.service["volumes"]:
            source = mount["source"] if mount["type"] == "bind" else self._volume(mount)
            words += _bind(source, mount["target"], mount.get("read_only"))
        for target, source in (files | image.files).items():
            words += _bind(source, target, read_only=True)
        for name, value in (image.environment | self.service.get("environment", {})).items():
            words += ["--setenv", name, value]
        user = [f"--reuid={image.user}", f"--regid={image.user}", "--clear-groups"]
        return [*words, "--chdir", image.workdir, "setpriv", *user]

    def _volume(self, mount):
        path = self._folder / "volumes" / mount["source"]
        if not path.exists():
            path.mkdir(parents=True)
            if mount["target"] in self._image.owned:
                os.chown(path, self._image.user, self._image.user)
        return path

    def _quota(self):
        path, cpus = self.log.with_suffix(".quota"), self.service.get("cpus")
        path.write_text(f"{int(cpus * 100_000) if cpus else 'max'} 100000\n")
        return path


def _bind(source, target, read_only):
    return [
        "--dir",
        str(Path(target).parent),
        "--ro-bind" if read_only else "--bind",
        source,
        target,
    ]


class Stack:
    def __init__(self, image, network, folder):
        self._image, self._network, self._folder = image, network, folder
        self._services = {}
        self.containers = []

    def configure(self, **variables):
        """For the containers that start from now on."""
        self._services = compose_services(**variables)

    def start(self, *names):
        for name in names:
            image = PROMETHEUS if name == "prometheus" else self._image
            self.containers.append(
                Container(name, self._services[name], image, self._network, self._folder)
            )
            self._update_dns()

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

    def until(self, condition):
        """Wait for something true, and meanwhile do what the engine would."""

        def attempt():
            for container in self.containers:
                container.restart_if_failed()
            self._update_dns()
            return condition() or time.sleep(_PAUSE_SECONDS)

        return wait_for(attempt)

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
        self._network.publish({each.address: each.name for each in running})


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
