"""Workers that a test plays by publishing their events."""

import contextvars
from concurrent.futures import ThreadPoolExecutor

from roundabout.v1 import event_pb2, service_pb2


class Puppet:
    owner = "default"

    def __init__(self, sidecar, worker_id, parent_id="", run_id="", **started):
        self.sidecar, self.worker_id = sidecar, worker_id
        self.run_id = run_id or getattr(sidecar, "run_id", "r")
        self.send(progress={"started": {"parent_id": parent_id, **started}})

    def send(self, **kind):
        event = event_pb2.Event(run_id=self.run_id, worker_id=self.worker_id, **kind)
        reply = self.sidecar.stub.Publish(service_pb2.PublishRequest(events=[event]), timeout=20)
        assert reply.receipts[0].status == service_pb2.RECEIPT_STATUS_STORED, reply
        return reply.commands

    def commands(self):
        return self.send(progress={"note": {}})

    def finish(self, value_json='"done"', **more):
        self.send(result={"value_json": value_json, **more})

    def hang(self, tool="fetch", call_id="1", **traits):
        self.send(progress={"tool_started": {"call_id": call_id, "tool": tool, "traits": traits}})

    def ask(self, request_id, text="Which region?", **more):
        self.send(request={"request_id": request_id, "question": {"text": text}, **more})

    def seek_approval(self, request_id, approval):
        permit = {"call_id": request_id, "tool": "deploy", "approval": f"APPROVAL_{approval}"}
        self.send(request={"request_id": request_id, "permit": permit})

    def propose(self, text, document="report", **edit):
        proposal = {"document": document, "edit": {"text": text, **edit}}
        self.send(progress={"document_proposal": proposal})


def in_background(function, *arguments, **options):
    pool = ThreadPoolExecutor(1)
    future = pool.submit(contextvars.copy_context().run, function, *arguments, **options)
    pool.shutdown(wait=False)
    return future
