"""A person who answers what a monitor shows, and notes what the sidecar says of workers."""

import asyncio
import contextlib
import json
import re
import time

import grpc

from roundabout.v1 import record_pb2, service_pb2
from tests.faults.clients.base import BROKEN, Client
from tests.faults.enforced.history import Answer, Verdict

_CALL_ID = re.compile(r"[a-z.]+-(\d+)")
_TYPES = "worker_request", "request_forwarded", "worker_failed", "worker_revived", "alert"
# The request was settled or withdrawn, or belongs to a log that has been wiped.
_GONE = grpc.StatusCode.ALREADY_EXISTS, grpc.StatusCode.NOT_FOUND


class Approver(Client):
    """Approves two calls in three, so a request that is shown twice gets the same answer."""

    def __init__(self, *common):
        super().__init__(*common)
        # By call id, the requests that have been shown and not answered.
        self.open, self.answering = {}, False
        self._away, self._cursor = False, ""

    @contextlib.contextmanager
    def away(self):
        self._away = True
        try:
            yield
        finally:
            self._away = False

    async def talk(self, stub):
        chosen = {"include_types": _TYPES, "verbosity": "VERBOSITY_FULL"}
        subscribe = {"cursor": self._cursor, "filter": chosen, "check_in_ms": -1}
        answering = asyncio.create_task(self._answer_all(stub))
        try:
            opening = service_pb2.MonitorRequest(subscribe=subscribe)
            async for frame in stub.Monitor(iter([opening])):
                for report in frame.picture.reports:
                    for request in report.worker.open_requests:
                        self._show(report.worker.ref.worker_id, request.request_id, request.text)
                for record in frame.records.records:
                    self._read(record)
                self._cursor = frame.cursor or self._cursor
        finally:
            answering.cancel()

    def _read(self, record):
        if record.type == "request_forwarded":
            self._show(record.worker_id, record.request.request_id, record.request.text)
        elif record.type == "worker_request":
            request = record.event.request
            text = request.question.text or request.permit.args_json
            self._show(record.worker_id, request.request_id, text)
        elif kind := _verdict(record):
            self.history.verdicts.append(Verdict(record.worker_id, kind, time.monotonic()))

    def _show(self, worker, request_id, text):
        call_id = _CALL_ID.search(text)
        self.open[call_id[0]] = worker, request_id, text == call_id[0], int(call_id[1])

    async def _answer_all(self, stub):
        while True:
            await asyncio.sleep(0.02)
            if not self._away:
                self.answering = True
                try:
                    await asyncio.gather(*(self._answer(stub, call_id) for call_id in self.open))
                finally:
                    self.answering = False

    async def _answer(self, stub, call_id):
        worker, request_id, is_question, number = shown = self.open[call_id]
        if is_question:
            outcome = f"the answer to {call_id}"
            body = {"value_json": json.dumps(outcome)}
        elif number % 3:
            outcome, body = "ran", {"verdict": record_pb2.VERDICT_GRANTED}
        else:
            outcome, body = "refused", {"verdict": record_pb2.VERDICT_DENIED}
        answer = Answer(call_id, outcome, time.monotonic())
        self.history.answers.append(answer)
        body["request_id"] = request_id
        try:
            await stub.Command(
                service_pb2.CommandRequest(target={"worker_id": worker}, answer=body)
            )
        except BROKEN as error:
            if not (isinstance(error, grpc.RpcError) and error.code() in _GONE):
                return
        else:
            self.history.answers.append(answer._replace(accepted=True))
        # It may have been shown again meanwhile.
        if self.open.get(call_id) is shown:
            del self.open[call_id]


def _verdict(record):
    if record.type == "worker_revived":
        return "revived"
    if record.ending.outcome == record_pb2.OUTCOME_LOST:
        return "lost"
    return "stuck" if record.alert.kind == "stuck" else None
