"""Asking for permits, and reading how requests were settled."""

from roundabout.v1.record_pb2 import Verdict


async def verdicts(daemon):
    """By request id: the rule that denied it, or else its verdict."""
    answers = [record.command.answer for record in await daemon.records("permit", "answer")]
    return {
        answer.request_id: answer.rule or Verdict.Name(answer.verdict).split("_")[1].lower()
        for answer in answers
    }


def permit(sender, call_id, tool="", **fields):
    """With no tool, it is for a model call. The request takes the call's id."""
    return sender.request(call_id, permit={"call_id": call_id, "tool": tool, **fields})


async def ask_permit(daemon, sender, call_id, tool="", **fields):
    await daemon.store(permit(sender, call_id, tool, **fields))
    return (await verdicts(daemon)).get(call_id, "waiting")
