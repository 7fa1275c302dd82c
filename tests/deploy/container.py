"""One container, with no Docker engine: its own network, processes, root folder and user.

Its CPU quota is shown to it but not enforced.
"""

import os
import subprocess
import time
from pathlib import Path

import psutil
from deploy.tools import run, seconds
from harness import wait_for

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/alternatives")
_DEFAULT_RETRIES = 3


class Container:
    def __init__(self, name, service, image, network, folder):
        self.name, self.service, self.restarts = name, service, 0
        self._image, self._folder = image, folder
        host, self.address = network.add_host()
        self.log = folder / f"{name}-{self.address}.log"
        self._tmp = self.log.with_suffix(
            ".tmp"
        )  # It outlasts a restart, as a container's files do.
        self._tmp.mkdir()
        self._tmp.chmod(0o1777)
        self._enter = [*host.enter, *self._sandbox(network.resolver)]
        self.start()

    @property
    def exit_code(self):
        return self._process.poll()

    @property
    def has_finished(self):
        return (self._tmp / "finished").exists()

    def execute(self, *words, **options):
        """As `docker compose exec` would."""
        return run(*self._enter, *words, **options)

    def is_healthy(self):
        kind, *command = self.service["healthcheck"]["test"]
        assert kind == "CMD"
        return self.execute(*command, check=False).returncode == 0

    def turns_healthy(self):
        """The engine's first verdict. Its `interval` between checks is left out."""
        check, self.failed_checks = self.service["healthcheck"], 0
        retries = check.get("retries", _DEFAULT_RETRIES)
        while retries and not self.is_healthy():
            self.failed_checks += 1
            retries -= time.monotonic() - self._started >= seconds(check.get("start_period", ""))
        return retries > 0

    def main_process(self):
        """The service itself, beneath `linger`."""
        first = self._first_process()
        return first.children()[0] if first.name() == "linger" else first

    def start(self):
        entrypoint = self.service.get("entrypoint") or self._image.entrypoint
        command = [*self._enter, *entrypoint, *self.service["command"]]
        self._started = time.monotonic()
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def follow_restart_policy(self):
        """`unless-stopped` pays no heed to the exit code."""
        assert self.service["restart"] == "unless-stopped"
        if self.exit_code is not None:
            self.restarts += 1
            assert self.restarts < 10, self.log.read_text()
            self.start()

    def terminate(self):
        if self.exit_code is None:
            self._first_process().terminate()

    def wait(self):
        return wait_for(lambda: self.exit_code is not None) and self.exit_code

    def kill(self):
        self._process.kill()
        self._process.wait()

    def _first_process(self):
        (init,) = psutil.Process(self._process.pid).children()
        return init.children()[0]

    def _sandbox(self, resolver):
        image = self._image
        words = ["bwrap", "--die-with-parent", "--unshare-pid", "--cap-add", "ALL", "--clearenv"]
        words += ["--unshare-uts", "--hostname", self.address, "--dev", "/dev", "--proc", "/proc"]
        words += ["--bind", self._tmp, "/tmp", "--perms", "1777", "--tmpfs", "/dev/shm"]
        files = {path: path for path in _SYSTEM if Path(path).exists()}
        files |= {"/etc/resolv.conf": resolver, "/sys/fs/cgroup/cpu.max": self._quota()}
        for mount in self.service["volumes"]:
            source = mount["source"] if mount["type"] == "bind" else self._volume(mount)
            words += _bind(source, mount["target"], mount.get("read_only"))
        for target, source in (files | image.files).items():
            words += _bind(source, target, read_only=True)
        for name, value in (image.environment | self.service.get("environment", {})).items():
            if value is not None:  # Compose passes on some variables only if they are set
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
