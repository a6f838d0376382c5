"""One wait on some workers, from the subscription to their outcomes."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from roundabout._context import current_worker
from roundabout._supervisor import control, subtrees
from roundabout._supervisor.decisions import Cancel, Exit, command_for, spelled_out
from roundabout._supervisor.outcome import Outcome, Status
from roundabout._supervisor.reports import CheckIn, OpenRequest, Reason
from roundabout._supervisor.targets import is_current_worker, matches, to_ref
from roundabout._types.errors import Refused, Unreachable
from roundabout._types.format import duration
from roundabout.v1 import event_pb2, record_pb2, service_pb2, state_pb2
from roundabout.v1.record_pb2 import WorkerRef

if TYPE_CHECKING:
    from roundabout._transport.client import SupervisorClient

_ENDINGS = ("worker_complete", "worker_failed")
_REQUESTS = ("worker_request", "request_forwarded")
_FILTER = event_pb2.Filter(
    depth=-1, include_types=[*_ENDINGS, *_REQUESTS, *subtrees.RECORD_TYPES, "worker_started"]
)
_FINAL_PEEK_SECONDS = 1.0
# However short the timeout, a slow sidecar gets this long to send its first picture.
_FIRST_PICTURE_SECONDS = 10.0
_SPAWN_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Options:
    timeout: float | None
    cancel_on_timeout: bool
    check_in_seconds: float | None
    skip: Collection[str]
    wake_on_trouble: bool


@dataclass
class _Watched:
    ref: WorkerRef
    report: state_pb2.Report
    # The ids of the problems that the caller knows of.
    told: frozenset[str]
    # Its spawn had not reached the sidecar when the wait began, so a failure on the stream may be
    # an earlier attempt's. Only a peek after the spawn's receipt settles that.
    spawned_late: bool
    failure_in_doubt: bool = False
    outcome: Outcome | None = None
    check_in_due: Reason | None = None
    cancelled_by_us: bool = False


class Watch:
    def __init__(
        self,
        client: "SupervisorClient",
        refs: Sequence[WorkerRef],
        told: Sequence[frozenset[str]],
        options: Options,
        decide: Callable[[CheckIn], object] | None,
    ) -> None:
        self._client = client
        self._options = options
        self._decide = decide
        self._all = [
            _Watched(
                ref, state_pb2.Report(worker=state_pb2.Worker(ref=ref)), known, _is_spawning(ref)
            )
            for ref, known in zip(refs, told, strict=True)
        ]
        self._deadline = None if options.timeout is None else time.monotonic() + options.timeout
        self._picture_due = time.monotonic() + _FIRST_PICTURE_SECONDS
        self._has_picture = False
        self._subtrees = subtrees.Subtrees()
        self._unreachable = False
        self._askers: list[WorkerRef] = []

    def run(self) -> list[Outcome]:
        self._subscribe()
        while self._waiting():
            for frame in self._client.frames(self._next_look()):
                self._take(frame)
            if me := current_worker():
                me._check_cancelled()
            if self._has_picture:
                self._act()
            elif self._deadline is not None and time.monotonic() >= (self._next_look() or 0):
                for each in self._waiting():
                    self._time_out(each)
        for ref in self._subtrees.doubtful():
            self._peek_briefly(ref)
        return [self._with_problems(each, each.outcome) for each in self._all if each.outcome]

    def _next_look(self) -> float | None:
        if not self._has_picture:
            return None if self._deadline is None else max(self._deadline, self._picture_due)
        if any(each.failure_in_doubt for each in self._waiting()):
            return time.monotonic() + _SPAWN_POLL_SECONDS
        return self._deadline

    def _act(self) -> None:
        for each in self._waiting():
            if each.failure_in_doubt and not _is_spawning(each.ref):
                each.failure_in_doubt = False
                self._refresh(each.ref)
        asked = self._find_requests()
        troubled = self._options.wake_on_trouble and self._find_trouble()
        if asked or troubled:
            why = "another worker has a question" if asked else "another worker is in trouble"
            for each in self._waiting():
                self._leave(each, "left_early", why, cancel=False)
        for each in self._waiting():
            if self._deadline is not None and time.monotonic() >= self._deadline:
                self._time_out(each)
            elif each.check_in_due:
                self._check_in(each, each.check_in_due)

    def _subscribe(self) -> None:
        seconds = self._options.check_in_seconds
        interval_ms = max(1, round(seconds * 1000)) if seconds else 0
        self._client.subscribe(
            service_pb2.Subscribe(
                scope=service_pb2.Scope(workers=[each.ref for each in self._all]),
                filter=_FILTER,
                # No record of a target says that a pause from above it has begun.
                check_in_ms=interval_ms if self._decide or self._options.wake_on_trouble else -1,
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
            self._subtrees.take_report(report.worker)
            for each in self._named(report.worker.ref):
                self._update(each, report)
                each.check_in_due = "alert" if report.worker.alerts else None
        self._has_picture |= frame.picture.complete
        if frame.HasField("check_in"):
            for each in self._all:
                each.check_in_due = each.check_in_due or "timer"
            for report in frame.check_in.reports:
                self._subtrees.take_report(report.worker)
                for each in self._named(report.worker.ref):
                    self._update(each, report)
        for record in frame.records.records:
            self._take_record(record)

    def _take_record(self, record: record_pb2.Record) -> None:
        if record.type in _REQUESTS:
            self._askers.append(to_ref(record))
            return
        self._subtrees.take_record(record)
        for each in self._named(to_ref(record)):
            if record.type in _ENDINGS:
                self._end(each, Outcome._from(record))
            elif record.type == "worker_started":
                each.report.worker.ref.CopyFrom(each.ref)
            elif record.type == "command_overdue":
                self._refresh(each.ref)
            elif record.type in subtrees.ALERTS:
                each.check_in_due = "alert"

    def _update(self, each: _Watched, report: state_pb2.Report, *, current: bool = False) -> None:
        each.report, worker = report, report.worker
        if worker.HasField("ending"):
            # The record is missing once the log has been trimmed.
            ending = record_pb2.Record(
                owner=worker.ref.owner,
                run_id=worker.ref.run_id,
                worker_id=worker.ref.worker_id,
                ending=worker.ending,
            )
            outcome = Outcome._from(report.ending if report.ending.type else ending)
            self._end(each, outcome, current=current)
        elif each.cancelled_by_us and any(
            c.overdue and c.kind == "cancel" for c in worker.commands
        ):
            each.outcome = self._unfinished(each, "cancelled", "it has not stopped yet")

    def _end(self, each: _Watched, outcome: Outcome, *, current: bool = False) -> None:
        if current or not each.spawned_late or outcome.status in ("success", "partial"):
            each.outcome = outcome
        else:
            each.failure_in_doubt = True

    def _refresh(self, ref: WorkerRef, timeout: float | None = None) -> None:
        current = not _is_spawning(ref)
        with _unless_gone():
            report = control.fetch_report(self._client, ref, timeout).report
            self._subtrees.take_report(report.worker)
            for each in self._named(report.worker.ref):
                self._update(each, report, current=current)
            return
        self._subtrees.forget(ref)

    def _find_trouble(self) -> bool:
        """Whether the caller has yet to hear of some trouble. Ends the wait on those in it."""
        for ref in self._subtrees.changed():
            self._refresh(ref)
        found = False
        for each in self._all:
            if not self._trouble_ids(each) - each.told - {*self._options.skip}:
                continue
            found = True
            if not each.outcome and each.check_in_due == "alert":
                self._check_in(each, "alert")
            if not each.outcome:
                problems = self._subtrees.problems(each.ref)
                self._leave(each, "trouble", "", cancel=False)
                if each.outcome and each.outcome.status == "trouble":
                    each.outcome = dataclasses.replace(each.outcome, problems=problems)
        return found

    def _trouble_ids(self, each: _Watched) -> set[str]:
        if each.failure_in_doubt or _is_spawning(each.ref):
            return set()
        ids = {p.problem_id for p in self._subtrees.problems(each.ref) if p.trouble}
        return ids | {*filter(None, [self._subtrees.ending_id(each.ref)])}

    def _with_problems(self, each: _Watched, outcome: Outcome) -> Outcome:
        problems = outcome.problems or self._subtrees.problems(each.ref)
        told = each.told
        # Trouble that came too late to set the status still wakes the next wait.
        if outcome.status == "trouble":
            told |= {problem.problem_id for problem in problems}
        elif outcome.finished:
            told |= self._trouble_ids(each)
        return dataclasses.replace(outcome, problems=problems, _told=told)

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
            self._refresh(each.ref)
        if each.outcome:
            return
        seen = CheckIn._from(each.report, reason)
        match decision := spelled_out(self._decide(seen)):
            case "peek":
                if reason != "peek":
                    self._check_in(each, "peek")
            case Cancel(why, force=force):
                why = why or "the supervisor cancelled it"
                each.cancelled_by_us |= self._send(each, record_pb2.Cancel(force=force), why)
                self._refresh(each.ref)
            case Exit(why, keep=keep):
                why = why or "the supervisor stopped waiting"
                self._leave(each, "left_early", why, cancel=not keep)
            case _:
                if command := command_for(decision, seen):
                    self._send(each, *command)

    def _time_out(self, each: _Watched) -> None:
        why = f"the supervisor stopped waiting after {duration(self._options.timeout or 0)}"
        self._leave(each, "timed_out", why, cancel=self._options.cancel_on_timeout)

    def _leave(self, each: _Watched, status: Status, why: str, *, cancel: bool) -> None:
        seen = self._final_state(each)
        if each.outcome:
            return
        cancelled = each.cancelled_by_us or (cancel and self._send(each, record_pb2.Cancel(), why))
        if cancel and not cancelled:
            self._refresh(each.ref)  # It may have just finished.
        fate = "has been told to stop" if cancelled else "was left as it is"
        message = ". ".join(filter(None, (why, f"The worker ({seen}) {fate}.")))
        each.outcome = each.outcome or self._unfinished(each, status, message)

    def _final_state(self, each: _Watched) -> str:
        if self._peek_briefly(each.ref):
            return CheckIn._from(each.report, "peek")._describe_state()
        return "out of reach" if self._client.lost else "not seen, since the sidecar is slow"

    def _peek_briefly(self, ref: WorkerRef) -> bool:
        """After one failed peek, skips the rest, so that an outage costs only one timeout."""
        if not self._unreachable:
            try:
                self._refresh(ref, _FINAL_PEEK_SECONDS)
            except Unreachable:
                self._unreachable = True
        return not self._unreachable

    def _send(self, each: _Watched, command: control.Command, why: str) -> bool:
        with _unless_gone():
            control.send(self._client, each.ref, command, why)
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


def _is_spawning(ref: WorkerRef) -> bool:
    me = current_worker()
    return me is not None and ref.run_id in ("", me.run_id) and me._is_spawning(ref.worker_id)


@contextlib.contextmanager
def _unless_gone() -> Iterator[None]:
    """Ignores the refusals for a worker that has not started or has finished."""
    try:
        yield
    except Refused as refused:
        if refused.code not in ("not_found", "finished"):
            raise
