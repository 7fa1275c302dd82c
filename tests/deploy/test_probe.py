"""The health check, where the stack does not take it: against TLS, and against nothing."""

import socket
import sys

from deploy.tools import needs, run
from harness import background, wait_for

PROBE = (sys.executable, "-X", "importtime", "-m", "mullzero.rpc.probe")


def test_it_fails_lightly_where_nobody_listens():
    with socket.socket() as idle:
        idle.bind(("127.0.0.1", 0))
        done = run(*PROBE, f"127.0.0.1:{idle.getsockname()[1]}", check=False)
    assert done.returncode == 1
    assert "does not answer" in done.stderr
    assert not {"numpy", "torch"} & set(done.stderr.split())


@needs("openssl")
def test_a_service_with_tls_answers_only_given_its_authority(tmp_path):
    request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem"
    run(*request.split(), "-subj", "/CN=mullzero", cwd=tmp_path)
    tls = ("tls.key=key.pem", "tls.certificate=cert.pem", "tls.authority=cert.pem")
    with background("serve", "param_server", "cartpole", *tls, "--run-dir=.", cwd=tmp_path):
        wait_for((tmp_path / "address").exists)
        probe = (*PROBE, (tmp_path / "address").read_text())
        trusting = (*probe, "--tls-authority", tmp_path / "cert.pem")
        wait_for(lambda: run(*trusting, check=False).returncode == 0)
        assert run(*probe, check=False).returncode == 1
