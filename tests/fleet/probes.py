"""Ways to feed a node and to look at it."""

import json
import re

import grpc

from roundabout.v1 import service_pb2 as pb
from roundabout.v1 import state_pb2


def publish(node, *events):
    reply = node.stub.Publish(pb.PublishRequest(events=events))
    assert {receipt.status for receipt in reply.receipts} == {pb.RECEIPT_STATUS_STORED}
    return reply


def worker(node, sender):
    try:
        return node.stub.Peek(pb.PeekRequest(worker=sender.ref)).report.worker
    except grpc.RpcError:
        return state_pb2.Worker()


def state(node, sender):
    name = state_pb2.WorkerState.Name(worker(node, sender).state)
    return name.removeprefix("WORKER_STATE_").lower()


def notes(node):
    return [record.event.progress.note.text for record in records(node, "worker_note")]


def commands(node, sender):
    return list(publish(node, sender.note()).commands)


def records(node, *types):
    chosen = {"include_types": types, "verbosity": "VERBOSITY_FULL"}
    pages = node.stub.Timeline(pb.TimelineRequest(filter=chosen))
    return [record for page in pages for record in page.records]


def metric(node, name, labels=".*"):
    """Summed over its labels."""
    values = re.findall(rf"^roundabout_{name}(?:{{{labels}}})? (\S+)$", node.get("/metrics"), re.M)
    assert values, f"no metric {name}"
    return sum(map(float, values))


def logged(node, event):
    lines = node.log.read_text().split("\n")[:-1]
    return [json.loads(line) for line in lines if f'"event": "{event}"' in line]


def trouble(node):
    """Every cause so far, since on a busy machine the first may be a mere timeout."""
    return " ".join(line["error"] for line in logged(node, "fleet_trouble"))
