"""The demo's three workers, written as any user of the SDK would. Each runs as its own process."""

import contextlib
import os
import socket
import sys
import time

import roundabout

RUN_ID = "demo"
HEALTHY, HUNG, LOOPING = "healthy", "hung", "looping"
_FREE_GIB = {"web-1": 41, "web-2": 38, "db-1": 12}
# How many times slower than usual to work, for someone who is watching.
SLOWNESS_VARIABLE = "DEMO_SLOWNESS"


def _work_for(seconds: float) -> None:
    time.sleep(seconds * int(os.environ[SLOWNESS_VARIABLE]))


@roundabout.tool
def disk_free(host: str) -> dict[str, int]:
    _work_for(1.6)
    return {"free_gib": _FREE_GIB[host]}


@roundabout.tool
def ssh_exec(host: str, command: str) -> str:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        # One host accepts the connection and never answers.
        if host != "backup-1":
            theirs.sendall(b"restarted")
        return ours.recv(1024).decode()


@roundabout.tool
def http_get(path: str) -> str:
    _work_for(0.3)
    raise ConnectionError("503 Service Unavailable")


def _healthy() -> None:
    task = "Find the host with the least disk space"
    with roundabout.worker(task, run_id=RUN_ID, worker_id=HEALTHY, name=HEALTHY) as worker:
        free = {host: disk_free(host)["free_gib"] for host in _FREE_GIB}
        worker.usage(model="demo-model", input_tokens=900, output_tokens=40, cost_usd=0.01)
        fullest = min(free, key=free.__getitem__)
        worker.result({"host": fullest, "free_gib": free[fullest]})


def _hung() -> None:
    task = "Restart the backup service"
    with roundabout.worker(task, run_id=RUN_ID, worker_id=HUNG, name=HUNG) as worker:
        for host in ("backup-1", "backup-2"):
            # An agent would show the error to its model, which would try something else.
            with contextlib.suppress(roundabout.Interrupted):
                worker.result({host: ssh_exec(host, "systemctl restart backup")})
                break


def _looping() -> None:
    task = "Fetch the release notes"
    with roundabout.worker(task, run_id=RUN_ID, worker_id=LOOPING, name=LOOPING):
        while True:
            with contextlib.suppress(ConnectionError):
                http_get("/releases/latest")


if __name__ == "__main__":
    with contextlib.suppress(roundabout.Cancelled):
        {HEALTHY: _healthy, HUNG: _hung, LOOPING: _looping}[sys.argv[1]]()
