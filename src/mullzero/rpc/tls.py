"""Tries a TLS config out before anything starts, since gRPC would only fail to connect."""

import ssl
from contextlib import suppress

from mullzero.config.services import TlsConfig
from mullzero.errors import UsageError
from mullzero.rpc.access import read_secret
from mullzero.rpc.channels import TLS_NAME

_HANDSHAKE_TURNS = 3


def check_tls(tls: TlsConfig) -> None:
    """Shake hands in memory, as a worker will with a service."""
    for path in (tls.certificate, tls.key, tls.authority):
        read_secret(path)
    serving, calling = map(ssl.SSLContext, (ssl.PROTOCOL_TLS_SERVER, ssl.PROTOCOL_TLS_CLIENT))
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    try:
        serving.load_cert_chain(tls.certificate, tls.key, password="")
        calling.load_verify_locations(tls.authority)
        client = calling.wrap_bio(down, up, server_hostname=TLS_NAME)
        for end in (client, serving.wrap_bio(up, down, True)) * _HANDSHAKE_TURNS:
            with suppress(ssl.SSLWantReadError):
                end.do_handshake()
    except ssl.SSLError as error:
        reason = getattr(error, "verify_message", None) or error.reason or "not PEM"
        raise UsageError(
            f"The TLS files do not work together ({reason.rstrip('.')}). tls.certificate must name "
            f"`{TLS_NAME}`, go with the unencrypted tls.key, and be signed by tls.authority."
        ) from None
