"""Who gets in."""

from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from rpc.certificates import self_signed
from rpc.rig import in_loop, param_server, refusal

from mullzero.errors import UsageError
from mullzero.rpc.access import TOKEN_VARIABLE, Access, client_access, ensure_token
from mullzero.rpc.channels import connect
from mullzero.rpc.tls import check_tls
from mullzero.services.replay.service import ReplayService
from mullzero.v1 import param_server_pb2, replay_pb2
from mullzero.v1.param_server_pb2_grpc import ParamServerServiceStub


@pytest.fixture(autouse=True)
def _no_token_in_the_environment(monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)


def begin_epoch(peer, metadata):
    request = param_server_pb2.BeginEpochRequest()
    return ParamServerServiceStub(peer.channel).BeginEpoch(request, metadata=metadata)


@in_loop
async def test_every_call_but_health_needs_the_token(tmp_path):
    async with param_server(tmp_path) as server, server.worker(ReplayService):
        token, replay = server.access.token, await server.address_of("replay")
        guesses = [(), *(Access(guess).metadata for guess in ("", token[:-1], token + "x"))]
        for address, module in ((server.address, param_server_pb2), (replay, replay_pb2)):
            (service,) = module.DESCRIPTOR.services_by_name.values()
            async with connect(address, server.access) as peer:
                for method in service.methods:
                    call = peer.channel.unary_stream(f"/{service.full_name}/{method.name}")
                    for metadata in guesses:
                        error = await refusal(call(b"", metadata=metadata))
                        assert error.code() == grpc.StatusCode.UNAUTHENTICATED
                health = health_pb2_grpc.HealthStub(peer.channel)
                assert (await health.Check(health_pb2.HealthCheckRequest())).status == 1


@pytest.mark.parametrize(
    ("key", "reason"), [("mullzero-protocol", "same release"), ("mullzero-run", "another run")]
)
@in_loop
async def test_another_release_or_run_is_turned_away_with_the_reason(tmp_path, key, reason):
    async with param_server(tmp_path) as server, server.connect() as peer:
        error = await refusal(begin_epoch(peer, tuple((dict(peer.metadata) | {key: "0"}).items())))
        assert error.code() == grpc.StatusCode.FAILED_PRECONDITION
        assert reason in error.details()
        assert (await begin_epoch(peer, peer.metadata)).epoch == 1


@in_loop
async def test_a_worker_with_the_wrong_token_gives_up(tmp_path):
    ensure_token(other := tmp_path / "other")
    async with (
        param_server(tmp_path) as server,
        server.worker(ReplayService, token_file=other) as worker,
    ):
        with pytest.raises(UsageError, match=r"turned us away.*another run's"):
            await worker


@in_loop
async def test_a_folder_of_another_run_is_refused(tmp_path):
    async with param_server(tmp_path / "a") as first, first.worker(ReplayService):
        await first.address_of("replay")
    async with (
        param_server(tmp_path / "b") as second,
        second.worker(ReplayService, run_dir=tmp_path / "a") as worker,
    ):
        with pytest.raises(UsageError, match="belongs to another run"):
            await worker


@in_loop
async def test_nothing_listens_without_a_token(tmp_path):
    (tmp_path / "token").write_text("\n")
    with pytest.raises(UsageError, match="nothing listens without a token"):
        async with param_server(tmp_path, listen="0.0.0.0:0"):
            pass
    with pytest.raises(UsageError, match="needs the run's token"):
        client_access(None, None)


def test_a_token_comes_from_a_file_as_editors_save_it_or_from_the_environment(
    tmp_path, monkeypatch
):
    monkeypatch.setenv(TOKEN_VARIABLE, "from the environment")
    (path := tmp_path / "token").write_bytes(b"\xef\xbb\xbffrom a file\r\n")
    assert client_access(path, None).token == ensure_token(path) == "from a file"
    assert client_access(None, None).token == "from the environment"
    assert ensure_token(tmp_path / "new") == "from the environment"
    assert "from" not in repr(client_access(path, None))


@in_loop
async def test_tls_admits_neither_plain_text_nor_another_authority(tmp_path):
    tls, other = self_signed(tmp_path / "ours"), self_signed(tmp_path / "theirs")
    async with param_server(tmp_path, *(f"tls.{key}={path}" for key, path in tls)) as server:
        for authority in (None, Path(other.authority)):
            async with connect(
                server.address, client_access(tmp_path / "token", authority)
            ) as peer:
                error = await refusal(begin_epoch(peer, peer.metadata))
                assert error.code() == grpc.StatusCode.UNAVAILABLE
        trusting = client_access(tmp_path / "token", Path(tls.authority))
        async with connect(server.address, trusting) as peer:
            assert (await begin_epoch(peer, peer.metadata)).epoch == 1


def test_tls_files_that_cannot_work_are_refused_at_the_start(tmp_path):
    tls, other = self_signed(tmp_path / "ours"), self_signed(tmp_path / "theirs", "example")
    check_tls(tls)
    for changes, reason in [
        ({"key": other.key}, "KEY_VALUES_MISMATCH"),
        ({"authority": other.authority}, "self.signed"),
        ({"authority": __file__}, "do not work together"),
        ({"key": str(tmp_path / "absent")}, "Cannot read"),
        (dict(other), "not valid for 'mullzero'"),
    ]:
        with pytest.raises(UsageError, match=reason):
            check_tls(tls.model_copy(update=changes))
