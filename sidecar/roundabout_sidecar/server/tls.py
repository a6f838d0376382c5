"""The listeners' certificate, checked before the daemon changes anything."""

import ssl
from dataclasses import dataclass
from pathlib import Path

import grpc

from roundabout_sidecar.errors import SetupError


@dataclass(frozen=True)
class Tls:
    grpc: grpc.ServerCredentials
    web: ssl.SSLContext

    @classmethod
    def load(cls, cert: Path | None, key: Path | None, client_ca: Path | None) -> "Tls | None":
        if not ((context := server_context(cert, key, client_ca)) and cert and key):
            return None
        pair = _read("--tls-server-key", key), _read("--tls-server-cert", cert)
        roots = _read("--tls-client-ca", client_ca) if client_ca else None
        return cls(grpc.ssl_server_credentials([pair], roots, bool(client_ca)), context)


def server_context(
    cert: Path | None, key: Path | None, client_ca: Path | None
) -> ssl.SSLContext | None:
    if not (cert or key or client_ca):
        return None
    if not (cert and key):
        raise SetupError("TLS needs both --tls-server-cert and --tls-server-key")
    for flag, path in ("server-key", key), ("server-cert", cert), ("client-ca", client_ca):
        if path:
            _read(f"--tls-{flag}", path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # With no password given, OpenSSL would ask for one at the terminal.
        context.load_cert_chain(cert, key, password="")
    except ssl.SSLError:
        raise SetupError(
            f"{cert} and {key} are not a PEM certificate and its unencrypted key"
        ) from None
    if client_ca:
        context.verify_mode = ssl.CERT_REQUIRED
        try:
            context.load_verify_locations(client_ca)
        except ssl.SSLError:
            raise SetupError(f"--tls-client-ca: {client_ca} holds no PEM certificate") from None
    return context


def _read(flag: str, path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise SetupError(f"{flag}: cannot read {path}: {error.strerror}") from None
