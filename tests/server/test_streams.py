"""Streams that stall or idle, and clients that have no proto files."""

import contextlib
import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from roundabout.v1.service_pb2_grpc import EventServiceStub
from tests.server.support import STORED, monitor, publish
from tests.support.events import Sender
from tests.support.process import missing, need_program

MB = 1 << 20
EAGER_PINGS = [("grpc.keepalive_time_ms", 100), ("grpc.http2.max_pings_without_data", 0)]


def resident_bytes(sidecar):
    status = Path(f"/proc/{sidecar.process.pid}/status")
    if not status.exists():
        missing("/proc")
    return int(re.search(r"VmRSS:\s+(\d+)", status.read_text())[1]) * 1024


def test_a_stalled_monitor_costs_little_and_then_gets_everything(sidecar):
    worker, wal_sizes = Sender(), []

    def write(batches):
        for _ in range(batches):
            events = [worker.note("and so on " * 400) for _ in range(256)]
            assert set(publish(sidecar, *events)) == {STORED}
            wal_sizes.append((sidecar.data_dir / "roundabout.db-wal").stat().st_size)

    # A fixed window keeps the backlog on the sidecar's side.
    with grpc.insecure_channel(sidecar.address, [("grpc.http2.bdp_probe", 0)]) as channel:
        stalled = monitor(EventServiceStub(channel))
        publish(sidecar, worker.started())
        write(10)
        warm = resident_bytes(sidecar)
        write(50)
        assert (sidecar.data_dir / "roundabout.db").stat().st_size > 50 * MB
        assert resident_bytes(sidecar) - warm < 20 * MB
        # The indexer's reads may swell it for a moment. Held by the monitor, it would only grow.
        assert min(wal_sizes[-25:]) < 16 * MB

        expected, seen = list(range(1, 60 * 256 + 2)), []
        while len(seen) < len(expected):
            records = next(stalled).records.records
            seen += [record.event.seq for record in records if record.HasField("event")]
        assert seen == expected


def test_a_low_soft_limit_on_files_does_not_cap_connections(unstarted):
    unstarted.launcher = need_program("prlimit"), "--nofile=64:512"
    sidecar = unstarted.start()
    with contextlib.ExitStack() as stack:
        for _ in range(80):
            channel = grpc.insecure_channel(
                sidecar.address, [("grpc.use_local_subchannel_pool", 1)]
            )
            health_stub = health_pb2_grpc.HealthStub(stack.enter_context(channel))
            assert health_stub.Check(health_pb2.HealthCheckRequest(), timeout=20).status


def seconds_until_a_default_server_hangs_up():
    server = grpc.server(ThreadPoolExecutor(1))
    health_pb2_grpc.add_HealthServicer_to_server(health.HealthServicer(), server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    began = time.monotonic()
    try:
        with grpc.insecure_channel(address, EAGER_PINGS) as channel:
            stub = health_pb2_grpc.HealthStub(channel)
            with pytest.raises(grpc.RpcError, match=r"(?i)too.many.pings"):
                list(stub.Watch(health_pb2.HealthCheckRequest(), timeout=20))
    finally:
        server.stop(None)
    return time.monotonic() - began


def test_an_idle_stream_outlives_pings_that_a_default_server_punishes(sidecar):
    with grpc.insecure_channel(sidecar.address, EAGER_PINGS) as channel:
        idle = monitor(EventServiceStub(channel))
        with ThreadPoolExecutor(1) as reader:
            frame = reader.submit(next, idle)
            try:
                time.sleep(seconds_until_a_default_server_hangs_up())
            finally:
                publish(sidecar, Sender().started())
            assert frame.result().records.records[0].worker_id == "w1"


def test_grpcurl_needs_no_proto_files(sidecar):
    def command(method, request):
        flags = ["-plaintext", "-max-time", "20", "-d", json.dumps(request)]
        return [need_program("grpcurl"), *flags, sidecar.address, method]

    def call(method, request):
        return json.loads(subprocess.check_output(command(method, request)))

    service = "roundabout.v1.EventService"
    for name in ("", service):
        assert call("grpc.health.v1.Health/Check", {"service": name}) == {"status": "SERVING"}

    event = {"run_id": "r1", "worker_id": "w1", "progress": {"started": {"task": "by hand"}}}
    watch = command(f"{service}/Monitor", {"subscribe": {"cursor": "start"}})
    with subprocess.Popen(watch, stdout=subprocess.PIPE, text=True) as watching:
        try:
            [receipt] = call(f"{service}/Publish", {"events": [event]})["receipts"]
            assert receipt["status"] == "RECEIPT_STATUS_STORED"
            assert any('"task": "by hand"' in line for line in watching.stdout)
        finally:
            watching.kill()
