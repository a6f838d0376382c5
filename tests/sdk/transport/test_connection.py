"""The threads that drive the stream, against a scripted sidecar."""

import queue
from concurrent.futures import ThreadPoolExecutor

import grpc
import grpc_testing
import pytest

import roundabout
from roundabout.v1 import service_pb2 as service
from roundabout.v1 import service_pb2_grpc
from tests.support.process import eventually, free_address

SERVICE = service.DESCRIPTOR.services_by_name["EventService"]


class Stream:
    def __init__(self, channel, welcome=True):
        _, self.rpc = channel.take_stream_stream(SERVICE.methods_by_name["Work"])
        self.resume = self.rpc.take_request().resume
        if welcome:
            self.rpc.send_response(service.WorkResponse(welcome={"heartbeat_ms": 60_000}))

    def answer(self, status, **fields):
        frame = self.rpc.take_request()
        receipts = [{"status": f"RECEIPT_STATUS_{status}", **fields} for _ in frame.events]
        self.rpc.send_response(service.WorkResponse(receipts=[{"receipts": receipts}]))
        return frame


@pytest.fixture
def accept(monkeypatch):
    """Returns the next stream that the SDK opens."""
    channels = queue.Queue()

    def open_channel(address):
        channel = grpc_testing.channel([SERVICE], grpc_testing.strict_real_time())
        channels.put(channel)
        return channel

    monkeypatch.setattr("roundabout._transport.connection.open_channel", open_channel)
    monkeypatch.setattr("roundabout._worker.reporter.OPEN_SECONDS", 0)
    return lambda **options: Stream(channels.get(timeout=20), **options)


def test_a_broken_stream_is_resumed_and_its_events_resent(accept):
    with roundabout.worker("t", worker_id="w") as w:
        first = accept()
        first.answer("STORED")
        assert roundabout.flush()
        w.progress("in flight")
        unreceipted = first.rpc.take_request()
        first.rpc.terminate((), grpc.StatusCode.INTERNAL, "crashed")
        second = accept()
        assert [each.worker.worker_id for each in second.resume.workers] == ["w"]
        assert second.answer("DUPLICATE") == unreceipted
        assert roundabout.flush()


def test_flush_waits_through_retry_later(accept):
    with roundabout.worker("t"):
        stream = accept()
        refused = stream.answer("RETRY_LATER")
        assert not roundabout.flush(0.01)
        resent = stream.answer("STORED")
        assert (resent.retry, resent.events) == (True, refused.events)
        assert roundabout.flush()


def test_a_rejection_is_logged_and_not_raised(accept, caplog):
    with roundabout.worker("t"):
        accept().answer("REJECTED", refusal={"field": "parent_id", "message": "parent_id: a cycle"})
        eventually(lambda: "parent_id: a cycle" in caplog.text)
    assert caplog.text.count("parent_id") == 1
    assert [each.levelname for each in caplog.records] == ["ERROR"]


def test_a_refused_token_is_an_error_even_after_an_outage_was_told(accept, caplog):
    codes = grpc.StatusCode
    with roundabout.worker("t"):
        for code in (codes.UNAVAILABLE, codes.UNAUTHENTICATED, codes.UNAUTHENTICATED):
            accept(welcome=False).rpc.terminate((), code, "no")
        accept(welcome=False)
    assert [each.levelname for each in caplog.records] == ["WARNING", "ERROR"]


def test_a_superseded_receipt_stops_the_worker(accept):
    with pytest.raises(roundabout.Cancelled) as caught, roundabout.worker("t") as w:
        accept().answer("SUPERSEDED")
        roundabout.flush()
        w.progress()
    assert caught.value.superseded


def test_only_the_first_worker_waits_for_a_silent_sidecar(accept, monkeypatch):
    with roundabout.worker("gives up waiting"):
        monkeypatch.setattr("roundabout._worker.reporter.OPEN_SECONDS", 3600)
        with roundabout.worker("does not wait") as w:
            assert roundabout.current() is w


def test_nobody_waits_for_a_sidecar_that_is_down(monkeypatch, caplog):
    monkeypatch.setenv("ROUNDABOUT_ADDRESS", address := free_address())
    monkeypatch.setattr("roundabout._worker.reporter.OPEN_SECONDS", 3600)
    for _ in range(3):
        with roundabout.worker("t"):
            pass
    assert not roundabout.flush(0)
    assert eventually(lambda: caplog.text.count(f"Cannot reach a sidecar at {address}")) == 1


def test_the_token_is_sent_over_a_unix_socket(monkeypatch, tmp_path):
    headers = queue.Queue()

    class Service(service_pb2_grpc.EventServiceServicer):
        def Work(self, requests, context):
            headers.put(dict(context.invocation_metadata()))
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "unknown token")

    monkeypatch.chdir(tmp_path)
    server = grpc.server(ThreadPoolExecutor(2))
    service_pb2_grpc.add_EventServiceServicer_to_server(Service(), server)
    server.add_insecure_port("unix:s.sock")
    server.start()
    monkeypatch.setenv("ROUNDABOUT_ADDRESS", "unix:s.sock")
    monkeypatch.setenv("ROUNDABOUT_TOKEN", tmp_path.name)
    try:
        with roundabout.worker("t"):
            assert headers.get(timeout=20)["authorization"] == f"Bearer {tmp_path.name}"
    finally:
        server.stop(None).wait()
