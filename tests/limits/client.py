"""Talks to a sidecar about a run of its own, and raises TurnedDown with the sidecar's words."""

import contextlib
import urllib.error
import urllib.request
import uuid

import grpc

from roundabout.v1 import service_pb2 as pb
from tests.support.events import Sender


class TurnedDown(Exception):
    pass


class Client:
    def __init__(self, sidecar):
        self.sidecar = sidecar
        self.trace = uuid.uuid4().int
        self.run_id = f"{self.trace:032x}"
        self.worker = self.sender("w")

    def sender(self, worker_id):
        return Sender(worker_id, self.run_id)

    def call(self, method, compression=None, **fields):
        request = getattr(pb, f"{method}Request")(**fields)
        with _as_turned_down():
            return getattr(self.sidecar.stub, method)(request, 100, compression=compression)

    def publish(self, *events, compression=None):
        for receipt in self.call("Publish", compression, events=events).receipts:
            if receipt.status == pb.RECEIPT_STATUS_REJECTED:
                raise TurnedDown(receipt.refusal.message)
            assert receipt.status == pb.RECEIPT_STATUS_STORED

    def start(self):
        self.publish(self.worker.started())

    def records(self, *types):
        chosen = {"include_types": types, "verbosity": "VERBOSITY_FULL"}
        pages = self.call("Timeline", scope={"run_id": self.run_id}, filter=chosen)
        return [record for page in pages for record in page.records]

    def http(self, path, body=None, port="web", **headers):
        url = f"http://{getattr(self.sidecar, port)}{path}"
        request = urllib.request.Request(url, body, {"Content-Type": "application/json", **headers})
        try:
            with urllib.request.urlopen(request, timeout=100) as response:
                return response.read()
        except urllib.error.HTTPError as error:
            raise TurnedDown(f"{error.code} {error.read().decode(errors='replace')}") from None
        except OSError as error:
            raise TurnedDown(f"hung up: {error}") from None

    def send_bytes(self, method, body):
        with _as_turned_down(), grpc.insecure_channel(self.sidecar.address) as channel:
            return channel.unary_unary(method)(body, timeout=100)


@contextlib.contextmanager
def _as_turned_down():
    try:
        yield
    except grpc.RpcError as error:
        raise TurnedDown(f"{error.code().name} {error.details()}") from None
