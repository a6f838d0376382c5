"""Live documents: any worker proposes, and one writer turns proposals into revisions."""

from roundabout.v1 import record_pb2, service_pb2
from roundabout_sidecar.core.admitted import Admitted
from roundabout_sidecar.core.bounds import MACHINE_READ_BYTES
from roundabout_sidecar.core.projector.runs import edited
from roundabout_sidecar.core.recording import record, record_on_run
from roundabout_sidecar.core.state import DocumentState
from roundabout_sidecar.core.tree import Run, Worker
from roundabout_sidecar.core.world import World
from roundabout_sidecar.errors import (
    FORBIDDEN,
    INVALID,
    LIMIT,
    SETTLED,
    STALE_REVISION,
    Refused,
)
from roundabout_sidecar.records import types

MAX_OPEN_PROPOSALS = 10_000


def check_proposal(world: World, worker: Worker, admitted: Admitted, new_attempt: bool) -> None:
    document = world.document(worker.run, admitted.body.document)
    if len(document.proposals) >= MAX_OPEN_PROPOSALS:
        raise Refused(LIMIT, f"{document.name} has {MAX_OPEN_PROPOSALS:,} proposals waiting")


def revise(
    world: World, run: Run, request: service_pb2.ReviseDocumentRequest, proposer: Worker | None
) -> service_pb2.ReviseDocumentResponse:
    document = world.document(run, request.document)
    _check(document, request)
    sections = edited(document, request.edits)
    if sum(len(text.encode()) for pair in sections.items() for text in pair) > MACHINE_READ_BYTES:
        raise Refused(LIMIT, f"a document may hold {MACHINE_READ_BYTES // 1024} KiB", "edits")

    record_type = types.DOCUMENT_REVISED if request.edits else types.DOCUMENT_REJECTED
    revision = record_pb2.Revision(
        document=document.name,
        number=document.revision + bool(request.edits),
        edits=request.edits,
        proposal=request.proposal,
        reason=request.reason,
    )
    actor = f"writer {request.writer}"
    if proposer:
        record(world, proposer, record_type, actor=actor, cause=request.proposal, revision=revision)
    else:
        record_on_run(
            world, run, record_type, actor=actor, cause=request.proposal, revision=revision
        )
    return service_pb2.ReviseDocumentResponse(revision=document.revision)


def _check(document: DocumentState, request: service_pb2.ReviseDocumentRequest) -> None:
    if not request.edits and not request.proposal:
        raise Refused(INVALID, "give edits to apply or a proposal to reject", "edits")
    if document.writer not in ("", request.writer) and not request.take_over:
        raise Refused(FORBIDDEN, f"the writer of {document.name} is {document.writer}", "writer")
    if request.base_revision != document.revision:
        message = f"{document.name} is at revision {document.revision}"
        raise Refused(STALE_REVISION, message, "base_revision")
    if request.proposal and request.proposal not in document.proposals:
        raise Refused(SETTLED, f"no such proposal for {document.name} is waiting", "proposal")
