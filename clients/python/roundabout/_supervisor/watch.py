"""One wait on some workers, from the subscription to their outcomes."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from roundabout._context import current_worker
from roundabout._supervisor import control
from roundabout._supervisor.decisions import Cancel, Exit, Steer
from roundabout._supervisor.outcome import Outcome, Status
from roundabout._supervisor.reports import CheckIn, OpenRequest, Reason
from roundabout._supervisor.targets import is_current_worker, matches, to_ref
from roundabout._types.errors import Refused, Unreachable
from roundabout._types.format import duration
from roundabout._types.values import to_text
from roundabout.v1 import event_pb2, record_pb2, service_pb2, state_pb2
from roundabout.v1.record_pb2 import WorkerRef

if TYPE_CHECKING:
    from roundabout._transport.client import SupervisorClient

_ENDINGS = ("worker_complete", "worker_failed")
_REQUESTS = ("worker_request", "request_forwarded")
_ALERTS = ("alert", "alert_escalated")
# Requests bypass the depth limit, so depth 0 still delivers those of descendants.
_FILTER = event_pb2.Filter(
    depth=0,
    include_types=[*_ENDINGS, *_ALERTS, *_REQUESTS, "worker_started", "command_overdue"],
)
_FINAL_PEEK_SECONDS = 1.0


@dataclass(frozen=True)
class Options:
    timeout: float | None
    cancel_on_timeout: bool
    check_in_seconds: float | None
    skip: Collection[str]


@dataclass
class _Watched:
    ref: WorkerRef
    report: state_pb2.Report
    outcome: Outcome | None = None
    check_in_due: Reason | None = None
    cancelled_by_us: bool = False


class Watch:
    def __init__(
        self,
        client: "SupervisorClient",
        refs: Sequence[WorkerRef],
        options: Options,
        decide: Callable[[CheckIn], object] | None,
    ) -> None:
        self._client = client
        self._options = options
        self._decide = decide
        self._all = [
            _Watched(ref, state_pb2.Report(worker=state_pb2.Worker(ref=ref))) for ref in refs
        ]
        self._deadline = None if options.timeout is None else time.monotonic() + options.timeout
        self._has_picture = False
        self._unreachable = False
        self._askers: list[WorkerRef] = []

    def run(self) -> list[Outcome]:
        self._subscribe()
        while self._waiting():
            # Wait for the first picture even if the timeout is 0.
            for frame in self._client.frames(self._deadline if self._has_picture else None):
                self._take(frame)
            if me := current_worker():
                me._check_cancelled()
            if not self._has_picture:
                continue
            if self._find_requests():
                for each in self._waiting():
                    self._leave(each, "left_early", "another worker has a question", cancel=False)
            for each in self._waiting():
                if self._deadline is not None and time.monotonic() >= self._deadline:
                    self._time_out(each)
                elif each.check_in_due:
                    self._check_in(each, each.check_in_due)
        return [each.outcome for each in self._all if each.outcome]

    def _subscribe(self) -> None:
        seconds = self._options.check_in_seconds
        interval_ms = max(1, round(seconds * 1000)) if seconds else 0
        self._client.subscribe(
            service_pb2.Subscribe(
                scope=service_pb2.Scope(workers=[each.ref for each in self._all]),
                filter=_FILTER,
                check_in_ms=interval_ms if self._decide else -1,
            )
        )

    def _waiting(self) -> list[_Watched]:
        return [each for each in self._all if not each.outcome]

    def _named(self, ref: WorkerRef) -> Iterator[_Watched]:
        for each in self._all:
            if not each.outcome and matches(each.ref, ref):
                # Pin a bare id to this worker, so that a match in another run is ignored.
                each.ref = ref
                yield each

    def _take(self, frame: service_pb2.MonitorResponse) -> None:
        for report in frame.picture.reports:
            if report.worker.open_requests:
                self._askers.append(report.worker.ref)
            for each in self._named(report.worker.ref):
                self._update(each, report)
                each.check_in_due = "alert" if report.worker.alerts else None
        self._has_picture |= frame.picture.complete
        if frame.HasField("check_in"):
            for each in self._all:
                each.check_in_due = each.check_in_due or "timer"
            for report in frame.check_in.reports:
                for each in self._named(report.worker.ref):
                    self._update(each, report)
        for record in frame.records.records:
            self._take_record(record)

    def _take_record(self, record: record_pb2.Record) -> None:
        if record.type in _REQUESTS:
            self._askers.append(to_ref(record))
            return
        for each in self._named(to_ref(record)):
            if record.type in _ENDINGS:
                each.outcome = Outcome._from(record)
            elif record.type == "worker_started":
                each.report.worker.ref.CopyFrom(each.ref)
            elif record.type == "command_overdue":
                self._refresh(each)
            else:
                each.check_in_due = "alert"

    def _update(self, each: _Watched, report: state_pb2.Report) -> None:
        each.report, worker = report, report.worker
        if worker.HasField("ending"):
            # The record is missing once the log has been trimmed.
            ending = record_pb2.Record(
                owner=worker.ref.owner,
                run_id=worker.ref.run_id,
                worker_id=worker.ref.worker_id,
                ending=worker.ending,
            )
            each.outcome = Outcome._from(report.ending if report.ending.type else ending)
        elif each.cancelled_by_us and any(command.overdue for command in worker.commands):
            each.outcome = self._unfinished(each, "cancelled", "it has not stopped yet")

    def _refresh(self, each: _Watched, timeout: float | None = None) -> None:
        with _unless_gone():
            self._update(each, control.fetch_report(self._client, each.ref, timeout).report)

    def _find_requests(self) -> bool:
        """Peeks at each asker, since a request may have been settled meanwhile."""
        found = False
        askers, self._askers = self._askers, []
        for asker in askers:
            with _unless_gone():
                seen = control.fetch_report(self._client, asker)
                asked = seen.report.worker.open_requests
                unseen = [each for each in asked if each.request_id not in self._options.skip]
                if unseen and not is_current_worker(asker):
                    for each in self._nearest_targets(asker, seen.ancestors):
                        request = OpenRequest._from(asker, unseen[0])
                        outcome = self._unfinished(each, "question", "")
                        each.outcome, found = dataclasses.replace(outcome, request=request), True
        return found

    def _nearest_targets(self, asker: WorkerRef, ancestors: Sequence[str]) -> list[_Watched]:
        for worker_id in (asker.worker_id, *ancestors):
            ref = WorkerRef(owner=asker.owner, run_id=asker.run_id, worker_id=worker_id)
            if found := list(self._named(ref)):
                return found
        return []

    def _check_in(self, each: _Watched, reason: Reason) -> None:
        each.check_in_due = None
        if not self._decide:
            return
        if reason != "timer":
            self._refresh(each)
        if each.outcome:
            return
        decision = self._decide(CheckIn._from(each.report, reason))
        match decision:
            case None | "wait":
                pass
            case "peek":
                if reason != "peek":
                    self._check_in(each, "peek")
            case Steer(text):
                with _unless_gone():
                    control.send(self._client, each.ref, record_pb2.Steer(text=to_text(text)))
            case "cancel" | Cancel():
                why = decision.reason if isinstance(decision, Cancel) else ""
                each.cancelled_by_us |= self._cancel(each, why or "the supervisor cancelled it")
                self._refresh(each)
            case "exit" | Exit():
                leaving = decision if isinstance(decision, Exit) else Exit()
                why = leaving.reason or "the supervisor stopped waiting"
                self._leave(each, "left_early", why, cancel=not leaving.keep)
            case _:
                raise ValueError(
                    'on_checkin must return None, "wait", "peek", "exit", "cancel", '
                    f"Steer(...), Cancel(...) or Exit(...), not {decision!r}"
                )

    def _time_out(self, each: _Watched) -> None:
        why = f"the supervisor stopped waiting after {duration(self._options.timeout or 0)}"
        self._leave(each, "timed_out", why, cancel=self._options.cancel_on_timeout)

    def _leave(self, each: _Watched, status: Status, why: str, *, cancel: bool) -> None:
        seen = self._final_state(each)
        if each.outcome:
            return
        cancelled = each.cancelled_by_us or (cancel and self._cancel(each, why))
        if cancel and not cancelled:
            self._refresh(each)  # It may have just finished.
        fate = "has been told to stop" if cancelled else "was left as it is"
        message = f"{why}. The worker ({seen}) {fate}."
        each.outcome = each.outcome or self._unfinished(each, status, message)

    def _final_state(self, each: _Watched) -> str:
        """After one failed peek, skips the rest, so that an outage costs only one timeout."""
        if not self._unreachable:
            try:
                self._refresh(each, _FINAL_PEEK_SECONDS)
                return CheckIn._from(each.report, "peek")._describe_state()
            except Unreachable:
                self._unreachable = True
        return "out of reach"

    def _cancel(self, each: _Watched, why: str) -> bool:
        with _unless_gone():
            control.send(self._client, each.ref, record_pb2.Cancel(), why)
            return True
        return False

    def _unfinished(self, each: _Watched, status: Status, message: str) -> Outcome:
        return Outcome(
            each.ref.owner,
            each.ref.run_id,
            each.ref.worker_id,
            status,
            message=message,
            finished=False,
            _address=self._client.address,
        )


@contextlib.contextmanager
def _unless_gone() -> Iterator[None]:
    """Ignores the refusals for a worker that has not started or has finished."""
    try:
        yield
    except Refused as refused:
        if refused.code not in ("not_found", "finished"):
            raise
