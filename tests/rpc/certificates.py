"""Self-signed certificates, made as docs/security.md says."""

import shutil
import subprocess

import pytest

from mullzero.config.services import TlsConfig


def self_signed(folder, name="mullzero"):
    if not shutil.which("openssl"):
        pytest.skip("This needs the openssl command.")
    folder.mkdir(exist_ok=True)
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 "
        f"-subj /CN={name} -addext subjectAltName=DNS:{name} -keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    certificate = str(folder / "cert.pem")
    return TlsConfig(certificate=certificate, key=str(folder / "key.pem"), authority=certificate)
