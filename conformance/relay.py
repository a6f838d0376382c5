"""The network between a client and its sidecar, which a scenario can break."""

import contextlib
import socket
import struct
import threading
from typing import Literal

# When muted, requests reach the sidecar but replies are dropped.
Condition = Literal["online", "offline", "muted"]

_FRAME_HEADER_BYTES = 9
_RST_STREAM, _INTERNAL_ERROR = 3, 2


class _Replies:
    """Passes whole HTTP/2 frames to a client, so that others can be put between them."""

    def __init__(self, client: socket.socket) -> None:
        self._client = client
        self._lock = threading.Lock()
        self._unsent = bytearray()
        self._streams: set[int] = set()

    def sendall(self, data: bytes) -> None:
        with self._lock:
            self._unsent += data
            while len(self._unsent) >= (
                size := _FRAME_HEADER_BYTES + int.from_bytes(self._unsent[:3])
            ):
                self._streams.add(int.from_bytes(self._unsent[5:_FRAME_HEADER_BYTES]))
                self._client.sendall(self._unsent[:size])
                del self._unsent[:size]

    def reset_streams(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            for stream in sorted(self._streams - {0}):
                frame = struct.pack("!xHBxII", 4, _RST_STREAM, stream, _INTERNAL_ERROR)
                self._client.sendall(frame)


class Relay:
    """Passes connections from a loopback port of its own to the sidecar's."""

    def __init__(self, sidecar_address: str) -> None:
        host, _, port = sidecar_address.rpartition(":")
        self._sidecar = (host, int(port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._condition: Condition = "online"
        self._closed = False
        self._lock = threading.Lock()
        self._sockets: list[socket.socket] = []
        self._replies: list[_Replies] = []
        threading.Thread(target=self._accept, daemon=True).start()

    def set(self, condition: Condition) -> None:
        with self._lock:
            # A connection that has lost bytes cannot be used again.
            if condition == "offline" or self._condition == "muted":
                _hang_up(*self._sockets)
            self._condition = condition

    def reset_streams(self) -> None:
        """Fails each call with the status INTERNAL, as nginx does when its upstream is lost."""
        with self._lock:
            for replies in self._replies:
                replies.reset_streams()
            _hang_up(*self._sockets)

    def close(self) -> None:
        self.set("offline")
        self._closed = True
        # Not every system wakes accept() when its socket is closed. A client may have done so.
        with contextlib.suppress(OSError):
            socket.create_connection(self._listener.getsockname()).close()

    def _accept(self) -> None:
        with self._listener, contextlib.ExitStack() as opened:
            while not self._closed:
                client = opened.enter_context(self._listener.accept()[0])
                try:
                    with self._lock:
                        if self._condition == "offline":
                            raise ConnectionRefusedError
                        sidecar = opened.enter_context(socket.create_connection(self._sidecar))
                        self._sockets += client, sidecar
                        self._replies.append(replies := _Replies(client))
                except OSError:
                    client.close()
                    continue
                for route in (client, sidecar, None), (sidecar, client, replies):
                    threading.Thread(target=self._pass_on, args=route, daemon=True).start()

    def _pass_on(
        self, source: socket.socket, sink: socket.socket, replies: _Replies | None
    ) -> None:
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while data := source.recv(1 << 16):
                if not (replies and self._condition == "muted"):
                    (replies or sink).sendall(data)
        _hang_up(source, sink)


def _hang_up(*sockets: socket.socket) -> None:
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
