"""Live documents: any worker proposes, and one writer turns proposals into revisions."""

from collections.abc import Iterable

from roundabout.v1 import event_pb2, record_pb2, service_pb2
from roundabout_sidecar.core.admitted import Admitted
from roundabout_sidecar.core.bounds import MACHINE_READ_BYTES
from roundabout_sidecar.core.changes import Entry
from roundabout_sidecar.core.records import record_event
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

MAX_OPEN_PROPOSALS = 10_000


def propose(world: World, worker: Worker, admitted: Admitted) -> Entry:
    document = find(world, worker.run, admitted.event.progress.document_proposal.document)
    if len(document.proposals) >= MAX_OPEN_PROPOSALS:
        raise Refused(LIMIT, f"{document.name} has {MAX_OPEN_PROPOSALS:,} proposals waiting")
    entry = record_event(world, worker, admitted, "document_proposed")
    document.proposals.append(entry.position)
    world.changes.documents[document.run, document.name] = document
    return entry


def revise(
    world: World, run: Run, request: service_pb2.ReviseDocumentRequest, proposer: Worker | None
) -> service_pb2.ReviseDocumentResponse:
    document = find(world, run, request.document)
    _check(document, request)
    sections = edited(document, request.edits)
    if sum(len(text.encode()) for pair in sections.items() for text in pair) > MACHINE_READ_BYTES:
        raise Refused(LIMIT, f"a document may hold {MACHINE_READ_BYTES // 1024} KiB", "edits")

    document.sections, document.writer = sections, request.writer
    document.revision += bool(request.edits)
    if request.proposal:
        document.proposals.remove(request.proposal)
    world.changes.documents[document.run, document.name] = document

    kind = "document_revised" if request.edits else "document_rejected"
    revision = record_pb2.Revision(
        document=document.name,
        number=document.revision,
        edits=request.edits,
        proposal=request.proposal,
        reason=request.reason,
    )
    actor = f"writer {request.writer}"
    if proposer:
        world.append(proposer, kind, actor=actor, cause=request.proposal, revision=revision)
    else:
        world.append_to_run(run, kind, actor=actor, revision=revision)
    return service_pb2.ReviseDocumentResponse(revision=document.revision)


def edited(document: DocumentState, edits: Iterable[event_pb2.Edit]) -> dict[str, str]:
    sections = dict(document.sections)
    for edit in edits:
        before = "" if edit.replace else sections.get(edit.section, "")
        joint = "\n" if before and not before.endswith("\n") else ""
        sections[edit.section] = before + joint + edit.text
    return sections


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


def find(world: World, run: Run, name: str) -> DocumentState:
    return world.documents.setdefault((run.state.key, name), DocumentState(run.state.key, name))
