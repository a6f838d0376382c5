"""Lets an interrupt end the standard library's sleeps, socket waits and subprocesses.

Python raises nothing in a blocked thread other than the main one, so these are wrapped. Outside a
call each wrapper only passes its arguments on.
"""

import functools
import inspect
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from roundabout._transport import greenlets
from roundabout._types.interruptible import blocked, check, entered, outside

_MARK = "_roundabout_wrapper"
_SOCKET_WAITS = ("connect", "recv", "recv_into", "recvfrom", "send", "sendall")
_TLS_WAITS = ("do_handshake", "read", "send")

Function = Callable[..., Any]

sleep = time.sleep
_lock = threading.RLock()


class _Sleep:
    """Not a function, which would bind as a method where a class keeps time.sleep."""

    def __init__(self) -> None:
        functools.update_wrapper(self, sleep)

    def __call__(self, seconds: float, /) -> None:
        if entered.get() and type(seconds) in (int, float) and 0 < seconds < threading.TIMEOUT_MAX:
            woken = threading.Event()
            with blocked(woken.set):
                woken.wait(seconds)
        else:
            sleep(seconds)

    def __reduce__(self) -> str:
        return "sleep"


_interruptible_sleep = _Sleep()


def install() -> None:
    """Call it as each worker opens, since gevent may have replaced these meanwhile."""
    with _lock:
        _wrap(subprocess.Popen, ("__init__",), _starting)
        _wrap(subprocess.Popen, ("communicate", "wait"), _awaiting_process)
        if greenlets.patched_gevent():
            return
        _wrap(socket.socket, _SOCKET_WAITS, _awaiting_socket)
        if ssl := sys.modules.get("ssl"):
            _wrap(ssl.SSLSocket, _TLS_WAITS, _awaiting_socket)
        if time.sleep is sleep and inspect.isbuiltin(sleep):
            # pickle looks a function up by its module and name, and must find that very one.
            sleep.__module__ = __name__
            time.sleep = _interruptible_sleep  # type: ignore[assignment]


def adopt_imported_sleep(function: object) -> None:
    """For a tool whose module has `from time import sleep`."""
    names = getattr(inspect.unwrap(function), "__globals__", {})  # type: ignore[arg-type]
    if names.get("sleep") is sleep and inspect.isbuiltin(sleep):
        names["sleep"] = _interruptible_sleep


def _wrap(owner: type, names: tuple[str, ...], wrapper: Callable[[Function], Function]) -> None:
    # A test may have put a mock in the class's place.
    for name in names if isinstance(owner, type) else ():
        original = getattr(owner, name, None)
        if inspect.isroutine(original) and not hasattr(original, _MARK):
            wrapped = functools.wraps(original)(wrapper(original))
            setattr(wrapped, _MARK, True)
            setattr(owner, name, wrapped)


def _starting(original: Function) -> Function:
    def start(process: subprocess.Popen[Any], /, *args: Any, **kwargs: Any) -> None:
        check()
        original(process, *args, **kwargs)
        for code in entered.get():
            if code.is_running:
                code.processes = (*filter(_may_matter, code.processes), process)
                if code.is_due():
                    # The interrupt came as it started, and so has missed it.
                    process.kill()

    return start


def _may_matter(process: subprocess.Popen[Any]) -> bool:
    return process.returncode is None or bool(process.stdout and not process.stdout.closed)


def _awaiting_process(original: Function) -> Function:
    def wait(*args: Any, **kwargs: Any) -> Any:
        if not entered.get():
            return original(*args, **kwargs)
        # What ends this wait is the end of the call's subprocesses.
        with blocked(lambda: None):
            return outside(original, *args, **kwargs)

    return wait


def _awaiting_socket(original: Function) -> Function:
    def wait(sock: socket.socket, /, *args: Any, **kwargs: Any) -> Any:
        if not entered.get() or sock.gettimeout() == 0:
            return original(sock, *args, **kwargs)
        # Not SSLSocket.shutdown(), which would drop the TLS state under the thread that reads.
        with blocked(lambda: socket.socket.shutdown(sock, socket.SHUT_RDWR)):
            return original(sock, *args, **kwargs)

    return wait
