"""The supervisor's tools that send one command, and their replies to the model."""

from typing import Any

from roundabout._supervisor import control
from roundabout._types.values import to_text, to_whole_json
from roundabout.v1 import record_pb2, service_pb2

_VERDICTS = {
    "answer": record_pb2.VERDICT_ANSWERED,
    "approve": record_pb2.VERDICT_GRANTED,
    "deny": record_pb2.VERDICT_DENIED,
}


def answer(given: dict[str, Any]) -> str:
    decision = given.get("decision", "answer")
    settling = record_pb2.Answer(request_id=given["request_id"], verdict=_VERDICTS[decision])
    if decision == "answer":
        settling.value_json = to_whole_json(given["text"])
    done = _send(None, settling, "" if decision == "answer" else given["text"])
    if decision == "approve" and done.verdict == record_pb2.VERDICT_DENIED:
        return "A guard denied the call despite your approval. Call wait to carry on."
    return _or_warning(done, f"Request {given['request_id']} is settled. Call wait to carry on.")


def direct(name: str, ref: record_pb2.WorkerRef, given: dict[str, Any]) -> str:
    what, reply = _command(name, given)
    done = _send(ref, what, given.get("reason", ""))
    reached = ", ".join(each.worker_id for each in done.workers)
    if not reached and name == "cancel":
        reached = "nobody new; it was cancelled already"
    return _or_warning(done, reply.format(reached or ref.worker_id))


def _command(name: str, given: dict[str, Any]) -> tuple[control.Command, str]:
    """The command, and the reply with a place for the workers that it reaches."""
    match name:
        case "steer":
            steer = record_pb2.Steer(text=to_text(given["text"]))
            return steer, "Sent. {} will read it at its next turn."
        case "cancel":
            return record_pb2.Cancel(force=given.get("force", False)), "Told to stop: {}."
        case "interrupt":
            interrupt = control.to_interrupt(given.get("call_id") or None)
            return interrupt, "Sent. {} is told to end the call and carry on."
        case "pause":
            return record_pb2.Pause(), "Held before their next calls: {}."
        case "resume":
            return record_pb2.Unpause(), "Resumed: {}."
        case _:
            limits = control.LimitOptions(
                budget_usd=given.get("budget_usd"),
                max_tokens=given.get("max_tokens"),
                max_turns=given.get("max_turns"),
                max_calls=given.get("max_calls"),
                timeout=given.get("timeout_seconds"),
            )
            return control.to_limits(limits), "The new limit is set on {}."


def _send(
    ref: record_pb2.WorkerRef | None, what: control.Command, reason: str
) -> service_pb2.CommandResponse:
    with control.connect(None) as client:
        return control.send(client, ref, what, reason, only_as_ancestor=True)


def _or_warning(done: service_pb2.CommandResponse, success: str) -> str:
    return f"Warning: {done.warning}." if done.warning else success
