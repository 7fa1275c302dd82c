"""Uploads to a server that reads slowly. Seconds are scaled down, and rates up."""

import os
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mullzero.errors import StoreError
from mullzero.store import cloud
from mullzero.store.bucket import Bucket

DATA = os.urandom(2**20)
SILENCE, SENDING = 0.1, 0.5


@pytest.fixture
def received(monkeypatch):
    bodies = []

    class Slow(BaseHTTPRequestHandler):
        def do_PUT(self):
            time.sleep(SENDING)
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            with suppress(OSError):
                self.send_response(200)
                self.send_header("ETag", '"1"')
                self.end_headers()

        def log_message(self, *_):
            pass

    monkeypatch.setattr(cloud, "_SILENCE_SECONDS", SILENCE)
    with ThreadingHTTPServer(("127.0.0.1", 0), Slow) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "any")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "any")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield bodies
        server.shutdown()


def test_an_upload_may_take_longer_than_a_connection_may_be_silent(received):
    Bucket("s3://runs").put("checkpoint", DATA)
    assert received == [DATA]


def test_on_a_link_that_is_slower_than_expected_an_upload_gets_through_later(received, monkeypatch):
    monkeypatch.setattr(cloud, "_SLOW_BYTES_A_SECOND", len(DATA) / (SENDING / 4))
    bucket, failures = Bucket("s3://runs"), 0
    for _ in range(8):
        with suppress(StoreError):
            bucket.put("checkpoint", DATA)
            break
        failures += 1
    assert 0 < failures < 8
