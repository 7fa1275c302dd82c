"""A real S3 server on loopback, which can be frozen, killed and started again."""

import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest import mock

from harness import wait_for

from mullzero.errors import StoreError
from mullzero.store.bucket import Bucket

KEY_ID, SECRET = "the-id-of-a-key", "the-secret-of-a-key"

_PARTS = ("master", "volume", "filer", "s3")


class Seaweed:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as held:
            self._ports = {
                flag: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
                for part in _PARTS
                for flag in (f"{part}.port", f"{part}.port.grpc")
            }

    @property
    def variables(self):
        """The server reads them too, and admits that key alone."""
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._ports['s3.port']}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "NO_PROXY": "127.0.0.1",
            # Writes would wait for its further volumes until 15 s after it starts.
            "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1",
        }

    def start(self):
        """With the bucket `runs`."""
        is_new = not (self.folder / "log").exists()
        command = """weed server -dir=. -ip=127.0.0.1 -master.telemetry=false -master.peers=none
            -master.volumeSizeLimitMB=512 -volume.max=64 -volume.minFreeSpace=0
            -filer.localSocket=filer.sock -s3 -s3.localSocket=s3.sock -s3.port.iceberg=0"""
        ports = [f"-{flag}={port}" for flag, port in self._ports.items()]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [*command.split(), *ports], cwd=self.folder, stdout=log, stderr=log
            )

        def answers():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            with suppress(StoreError):
                if is_new:
                    Bucket("s3://runs").put("probe", b"!")  # which makes the bucket
                return Bucket("s3://runs").get("probe")

        wait_for(answers)

    def kill(self):
        self.process.kill()
        self.process.wait()
        for part in _PARTS:  # it has no flag that moves these
            port = self._ports[f"{part}.port.grpc"]
            Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)


@contextmanager
def seaweed(folder):
    """Within the block, `s3://` means this server, whatever variables its user has set."""
    server = Seaweed(folder)
    others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    with mock.patch.dict(os.environ, others | server.variables, clear=True):
        try:
            server.start()
            yield server
        finally:
            server.kill()
