"""Listen addresses, checked before the daemon changes anything."""

import contextlib
import errno
import fcntl
import ipaddress
import os
import socket
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from roundabout_sidecar.errors import SetupError
from roundabout_sidecar.store.folder import private

# The longest path that sockaddr_un holds on every supported system.
_SOCKET_PATH_BYTES = 103


@dataclass(frozen=True)
class Address:
    flag: str
    host: str = ""
    port: int = 0
    path: Path | None = None

    @classmethod
    def parse(
        cls, flag: str, text: str, *, unix: bool = False, loopback_only: bool = False
    ) -> "Address":
        if unix and text.startswith("unix:"):
            path = Path(text.removeprefix("unix:").removeprefix("//"))
            if len(os.fsencode(path)) > _SOCKET_PATH_BYTES:
                raise SetupError(f"{flag}: a socket's path may be {_SOCKET_PATH_BYTES} bytes long")
            return cls(flag, path=path)
        host, colon, port = text.rpartition(":")
        if not (colon and port.isascii() and port.isdigit() and int(port) < 65536):
            raise SetupError(f"{flag}: expected HOST:PORT{' or unix:PATH' * unix}, not {text!r}")
        address = cls(flag, host.strip("[]") or "0.0.0.0", int(port))
        if loopback_only and not address._is_loopback():
            raise SetupError(
                f"{flag}: {address} is not on loopback, "
                "so it needs --tokens-file or ROUNDABOUT_TOKENS"
            )
        return address

    def __str__(self) -> str:
        if self.path:
            return f"unix:{self.path}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def with_port(self, port: int) -> "Address":
        return replace(self, port=port)

    def for_clients(self) -> "Address":
        """How a client on this machine reaches a listener here."""
        return replace(self, host={"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host))

    def _is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def cannot_listen(self, cause: str | None) -> SetupError:
        return SetupError(f"cannot listen on {self} ({self.flag}): {cause}")

    @contextlib.contextmanager
    def probe(self) -> Iterator[None]:
        """Hold a TCP port for a moment, to learn that it is free."""
        with contextlib.ExitStack() as held:
            if not self.path:
                family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
                try:
                    held.enter_context(socket.create_server((self.host, self.port), family=family))
                except OSError as error:
                    code = error.errno or 0
                    cause = os.strerror(code) if code > 0 else "unknown host"
                    raise self.cannot_listen(cause) from None
            yield

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Lock a Unix socket's name, since gRPC would replace even a live socket."""
        with contextlib.ExitStack() as held:
            if self.path:
                if self.path.exists() and not self.path.is_socket():
                    raise self.cannot_listen("something other than a socket is there")
                with socket.socket(socket.AF_UNIX) as caller:
                    caller.setblocking(False)
                    if caller.connect_ex(str(self.path)) in (0, errno.EAGAIN):
                        raise self.cannot_listen("another process is listening there")
                try:
                    lock = held.enter_context(open(f"{self.path}.lock", "a", opener=private))
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise self.cannot_listen("another sidecar is using it") from None
                except OSError as error:
                    raise self.cannot_listen(error.strerror) from None
            yield
