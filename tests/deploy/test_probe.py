"""The health check, where the stack does not take it: against TLS, and against nothing."""

import socket
import sys

import pytest
from deploy.tools import needs, run
from harness import background

from mullzero.errors import UsageError
from mullzero.rpc.access import client_access, ensure_token, share_authority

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
    with background(
        "serve", "param_server", "cartpole", *tls, "--run-dir=run", cwd=tmp_path
    ) as server:
        server.wait_for((tmp_path / "run/address").exists)
        probe = (*PROBE, (tmp_path / "run/address").read_text())
        trusting = (*probe, "--tls-authority", tmp_path / "cert.pem")
        server.wait_for(lambda: run(*trusting, check=False).returncode == 0)
        assert run(*probe, check=False).returncode == 1


def test_whoever_shares_the_token_trusts_the_authority_while_the_run_has_one(tmp_path):
    token, authority = tmp_path / "token", tmp_path / "cert.pem"
    ensure_token(token)
    for text in (b"first", b"renewed"):
        authority.write_bytes(text)
        share_authority(str(authority), token)
        assert client_access(token, None).authority == text
    share_authority(None, token)
    assert client_access(token, None).authority is None


def test_a_secret_that_cannot_be_written_must_hold_the_authority(tmp_path):
    token, authority = tmp_path / "token", tmp_path / "cert.pem"
    authority.write_bytes(b"PEM")
    (tmp_path / ".token.authority.partial").mkdir()  # stops even root from writing
    with pytest.raises(UsageError, match=r"Add .*cert.pem as `token.authority` in the Secret"):
        share_authority(str(authority), token)
    (tmp_path / "token.authority").write_bytes(b"PEM")
    share_authority(str(authority), token)
