"""Builds one worker's events, numbered in order."""

import itertools
import json

from roundabout.v1.event_pb2 import Event
from roundabout.v1.record_pb2 import WorkerRef
from roundabout.v1.service_pb2 import ResumedWorker


class Sender:
    def __init__(self, worker_id="w1", run_id="r1", attempt="a1", owner="default"):
        self.ref = WorkerRef(owner=owner, run_id=run_id, worker_id=worker_id)
        self.attempt = attempt
        self._numbers = itertools.count(1)

    def event(self, **kind):
        ref = self.ref
        seq = next(self._numbers) if self.attempt else 0
        ids = {"owner": ref.owner, "run_id": ref.run_id, "worker_id": ref.worker_id}
        return Event(**ids, attempt=self.attempt, seq=seq, **kind)

    def progress(self, **detail):
        return self.event(progress=detail)

    def started(self, **fields):
        return self.progress(started={"task": "a task", **fields})

    def note(self, text="working", **fields):
        return self.progress(note={"text": text, **fields})

    def spawned(self, child_id, **fields):
        return self.progress(spawned={"child_id": child_id, **fields})

    def tool_started(self, call_id="c1", tool="search", args=None, **fields):
        call = {"call_id": call_id, "tool": tool, "args_json": json.dumps(args or {})}
        return self.progress(tool_started={**call, **fields})

    def tool_completed(self, call_id="c1", result="ok", **fields):
        call = {"call_id": call_id, "result_json": json.dumps(result)}
        return self.progress(tool_completed={**call, **fields})

    def tool_failed(self, call_id="c1", message="boom", **fields):
        return self.progress(tool_failed={"call_id": call_id, "message": message, **fields})

    def usage(self, call_id="", **usage):
        return self.progress(model_ended={"call_id": call_id, "usage": {"model": "m", **usage}})

    def request(self, request_id="q1", **kind):
        return self.event(request={"request_id": request_id, **kind})

    def result(self, value=None, **fields):
        return self.event(result={"value_json": json.dumps(value), **fields})

    def failed(self, **fields):
        return self.event(failed=fields or {"error_type": "ValueError", "message": "boom"})

    def resumed(self, *standing, **fields):
        return ResumedWorker(worker=self.ref, attempt=self.attempt, standing=standing, **fields)
