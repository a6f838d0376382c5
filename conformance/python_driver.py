"""The Python SDK's driver, and a model for others. See docs/protocol.md."""

import contextlib
import contextvars
import json
import sys
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import roundabout
from roundabout._worker import reporter as reporter_module

Json = dict[str, Any]


class Scripted(Exception):
    """The error that a scenario asks for."""


class Driver:
    def __init__(self) -> None:
        self._unread: deque[roundabout.Message] = deque()
        self._asker: roundabout.Message | roundabout.Outcome | None = None
        self._child: roundabout.Child | None = None
        self._released = threading.Event()

    def serve(self) -> Json:
        """Carries out commands up to an `end`, which it returns, or the end of the input."""
        while line := sys.stdin.buffer.readline():
            command: Json = json.loads(line, object_hook=_untag)
            if (op := command.pop("op")) == "end":
                return command
            # Unless a scenario needs it to, a wait must not expire on a busy machine.
            reporter_module.REPLY_SECONDS = 0.2 if command.pop("times_out", False) else 600
            _reply(self._carry_out(op, command))
        return {}

    def _carry_out(self, op: str, fields: Json) -> Json:
        try:
            return getattr(self, op)(**fields) or {}
        except roundabout.Cancelled:
            return {"error": "cancelled"}
        except roundabout.Denied as denied:
            return {"error": "denied", "rule": denied.rule}
        except roundabout.Expired:
            return {"error": "expired"}
        except roundabout.Interrupted as interrupt:
            return {"error": "interrupted", "reason": interrupt.reason}
        except roundabout.Refused as refused:
            return {"error": "refused", "code": refused.code}
        except Exception as error:
            return {"error": repr(error)}

    def worker(self, id: str, task: str, **options: Any) -> Json:
        began = False
        with (
            contextlib.suppress(Scripted, roundabout.Cancelled),
            roundabout.worker(task, worker_id=id, **options) as worker,
        ):
            began = True
            _reply({"checkpoint": worker.last_checkpoint})
            end = self.serve()
            if "error" in end:
                raise Scripted(end["error"])
            if "value" in end:
                worker.result(end["value"], partial=end.get("partial", False))
        return {} if began else {"error": "cancelled"}

    def progress(self, text: str, fraction: float | None = None, receipt: bool = False) -> Json:
        sent = _current().progress(text, fraction=fraction)
        return {"status": sent.wait(50).status} if receipt else {}

    def checkpoint(self, value: object) -> None:
        _current().checkpoint(value)

    def usage(self, **usage: Any) -> None:
        _current().usage(**usage)

    def model(self, model: str, calls: int = 1, hangs: bool = False, **usage: Any) -> None:
        for _ in range(calls):
            with _current().model_call(model) as call:
                call.usage(**usage)
                if hangs:
                    time.sleep(600)

    def tool(
        self,
        name: str,
        args: Json,
        result: object = None,
        error: str = "",
        hangs: bool = False,
        **permit: Any,
    ) -> Json:
        with contextlib.suppress(Scripted), _current().tool_call(name, args, **permit) as call:
            if error:
                raise Scripted(error)
            if hangs:
                time.sleep(600)
            call.result(result)
        return {"ran": True}

    def begin(self, name: str) -> None:
        began, worker = threading.Event(), _current()
        released = self._released = threading.Event()

        def run() -> None:
            with worker.tool_call(name, {}) as call:
                while not released.is_set():
                    # Inside a call, an interrupt is not an Exception.
                    with contextlib.suppress(BaseException):
                        began.set()
                        time.sleep(0.01)
                call.result("late")

        self._begun = ThreadPoolExecutor().submit(contextvars.copy_context().run, run)
        began.wait()

    def release(self) -> Json:
        self._released.set()
        self._begun.result()
        return {"ran": True}

    def ask(self, text: str, **options: Any) -> Json:
        return {"value": _current().ask(text, **options)}

    def spawn(self, id: str, task: str, **options: Any) -> Json:
        self._child = _current().spawn(task, worker_id=id, **options)
        return {"env": self._child.env(inherit=False)}

    def retry(self) -> Json:
        assert self._child, "nothing was spawned"
        return _describe(_current().retry(self._child, lambda child: None))

    def message(self, kind: str) -> Json:
        while True:
            while not self._unread:
                self._unread.extend(_current().messages(timeout=None))
            if (message := self._unread.popleft()).kind == kind:
                break
        self._asker = message
        if ended := message.outcome:
            return {"worker_id": message.worker_id, "status": ended.status, "value": ended.value}
        return {"worker_id": message.worker_id, "text": message.text}

    def await_cancel(self) -> Json:
        try:
            while True:
                self._unread.extend(_current().messages(timeout=None))
        except roundabout.Cancelled as cancel:
            return {"reason": cancel.reason, "superseded": cancel.superseded}

    def supervise(
        self,
        target: str,
        timeout: float | None = None,
        decide: Json | None = None,
        skip_last: bool = False,
        **options: Any,
    ) -> Json:
        def check_in(seen: roundabout.CheckIn) -> roundabout.Decision:
            if not decide or seen.state == "not_started":
                return None
            verb, text = decide.popitem()
            decision: roundabout.Decision = getattr(roundabout, verb.capitalize())(text)
            return decision

        if skip_last and isinstance(self._asker, roundabout.Outcome):
            options["skip"] = [each.problem_id for each in self._asker.problems]
        self._asker = outcome = roundabout.supervise(
            target,
            timeout=timeout,
            on_checkin=check_in,
            check_in_seconds=0.1 if decide else None,
            **options,
        )
        return _describe(outcome)

    def answer(self, **how: Any) -> None:
        assert self._asker, "nothing was asked"
        if "deny" in how:
            self._asker.deny(how["deny"])
        elif "value" in how:
            self._asker.answer(how["value"])
        else:
            self._asker.approve()

    def cancel(self, target: str, reason: str, force: bool = False) -> None:
        roundabout.cancel(target, reason, force=force)

    def interrupt(self, target: str, reason: str, call: str | None = None) -> None:
        roundabout.interrupt(target, reason, call=call)

    def pause(self, target: str, reason: str) -> None:
        roundabout.pause(target, reason)

    def resume(self, target: str, reason: str) -> None:
        roundabout.resume(target, reason)

    def limit(self, target: str, budget_usd: float) -> None:
        roundabout.limit(target, budget_usd=budget_usd)

    def revoke(self, target: str, reason: str) -> None:
        roundabout.revoke(target, reason)

    def steer(self, target: str, text: str) -> None:
        roundabout.steer(target, text)

    def flush(self, timeout: float) -> Json:
        return {"flushed": roundabout.flush(timeout)}


def _describe(outcome: roundabout.Outcome) -> Json:
    return {
        "status": outcome.status,
        "value": outcome.value,
        "message": outcome.message,
        "question": outcome.request and outcome.request.text,
        "problems": [f"{each.worker_id} {each.kind}" for each in outcome.problems],
        "text": outcome.render(),
    }


def _current() -> roundabout.Worker:
    worker = roundabout.current()
    assert worker, "no worker is open"
    return worker


def _untag(value: Json) -> Any:
    return int(value["$int"]) if value.keys() == {"$int"} else value


def _reply(reply: Json) -> None:
    print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    reporter_module.OPEN_SECONDS = 600
    Driver().serve()
