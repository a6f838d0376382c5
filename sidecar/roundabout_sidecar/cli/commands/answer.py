"""`roundabout answer`."""

import json
from typing import Annotated

import typer

from roundabout.v1 import record_pb2, service_pb2
from roundabout.v1.record_pb2 import VERDICT_ANSWERED, VERDICT_DENIED, VERDICT_GRANTED
from roundabout.v1.service_pb2_grpc import EventServiceStub
from roundabout_sidecar.cli import format, options
from roundabout_sidecar.cli.client import connect, list_workers, send_command
from roundabout_sidecar.records.json_codec import json_line, plain
from roundabout_sidecar.records.previews import verdict_name
from roundabout_sidecar.terminal import say, write_lines

_PERMIT_WORDS = {
    "yes": VERDICT_GRANTED,
    "approve": VERDICT_GRANTED,
    "no": VERDICT_DENIED,
    "deny": VERDICT_DENIED,
}


def answer(
    request: Annotated[
        str, typer.Argument(callback=options.checked_text, help="Its id, as `ps` shows it.")
    ],
    text: Annotated[
        str,
        typer.Argument(
            callback=options.checked_text,
            show_default=False,
            help="The answer. For a permit: yes, approve, no or deny.",
        ),
    ] = "",
    approve: Annotated[bool, typer.Option("--approve", help="Grant a permit.")] = False,
    deny: Annotated[bool, typer.Option("--deny", help="Refuse any kind of request.")] = False,
    reason: options.Reason = "",
    worker: Annotated[
        str,
        typer.Option(callback=options.checked_text, show_default=False, help="Only this worker."),
    ] = "",
    run: options.Run = "",
    owner: options.Owner = "",
    as_json: options.AsJson = False,
    address: options.Address = "",
) -> None:
    """Answer a worker's question, or approve or deny its call."""
    if bool(text) + approve + deny != 1:
        raise typer.BadParameter("give one of TEXT, --approve and --deny")
    asker = record_pb2.WorkerRef(owner=owner, run_id=run)
    if worker:
        asker = options.worker_ref(worker, owner, run)
    given = record_pb2.Answer(request_id=request)
    with connect(address) as sidecar:
        if not text:
            given.verdict = VERDICT_GRANTED if approve else VERDICT_DENIED
        elif not _is_open_permit(sidecar, request, asker):
            given.verdict, given.value_json = VERDICT_ANSWERED, json.dumps(text)
        elif verdict := _PERMIT_WORDS.get(text.strip().lower()):
            given.verdict = verdict
        else:
            raise typer.BadParameter(f"{request} is a permit: say yes, approve, no or deny")
        command = service_pb2.CommandRequest(target=asker, reason=reason, answer=given)
        response = send_command(sidecar, command)
    said = verdict_name(response.verdict)
    if as_json:
        write_lines([json_line({"request_id": request} | plain(response))])
    else:
        say(f"Request {request} of {format.worker_name(response.workers[0])} {said}")


def _is_open_permit(
    sidecar: EventServiceStub, request_id: str, asker: record_pb2.WorkerRef
) -> bool:
    scope = service_pb2.ListWorkersRequest(owner=asker.owner, run_id=asker.run_id)
    return any(
        request.request_id == request_id and request.kind == "permit"
        for worker in list_workers(sidecar, scope)
        if asker.worker_id in ("", worker.ref.worker_id)
        for request in worker.open_requests
    )
