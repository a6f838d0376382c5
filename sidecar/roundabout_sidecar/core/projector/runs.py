"""Runs and their documents."""

import contextlib
from collections.abc import Iterable

import msgspec

from roundabout.v1 import event_pb2, record_pb2
from roundabout_sidecar.core.bounds import MACHINE_READ_BYTES, MAX_LABELS
from roundabout_sidecar.core.changes import Entry
from roundabout_sidecar.core.state import DocumentState, RunState
from roundabout_sidecar.core.world import World
from roundabout_sidecar.errors import LIMIT, Refused
from roundabout_sidecar.records import types

DECLARES = {types.RUN_OPENED: "open", types.RUN_CLOSED: "closed", types.RUN_ABANDONED: "abandoned"}
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def changed(world: World, entry: Entry) -> None:
    state = entry.run.state
    # Changes made on two nodes can add up to more than a run may hold.
    with contextlib.suppress(Refused):
        state.labels, state.metadata = described(state, entry.message)
    if entry.type != types.RUN_UPDATED:
        state.declared = DECLARES.get(entry.type, "")
        state.closing = entry.position if state.declared in ("closed", "abandoned") else 0
    world.changes.runs[entry.run] = None


def described(
    state: RunState, change: record_pb2.RunChange
) -> tuple[dict[str, str], dict[str, str]]:
    """The labels and metadata that the change would leave. Raises Refused if they are too much."""
    labels = state.labels | dict(change.labels)
    if len(labels) > MAX_LABELS:
        raise Refused(LIMIT, f"a run may have {MAX_LABELS} labels", "labels")
    patch = {
        key: bytes(raw).decode() for key, raw in _members(change.metadata_json or "{}").items()
    }
    metadata = {key: text for key, text in (state.metadata | patch).items() if text != "null"}
    if sum(len(part.encode()) for pair in metadata.items() for part in pair) > MACHINE_READ_BYTES:
        message = f"a run may have {MACHINE_READ_BYTES // 1024} KiB of metadata"
        raise Refused(LIMIT, message, "metadata_json")
    return labels, metadata


def proposed(world: World, entry: Entry) -> None:
    _changed_document(world, entry).proposals.append(entry.position)


def revised(world: World, entry: Entry) -> None:
    revision: record_pb2.Revision = entry.message
    document = _changed_document(world, entry)
    document.sections, document.revision = edited(document, revision.edits), revision.number
    document.writer = entry.record.actor.removeprefix("writer ")
    document.proposals = [at for at in document.proposals if at != revision.proposal]


def _changed_document(world: World, entry: Entry) -> DocumentState:
    document = world.document(entry.run, entry.message.document)
    world.changes.documents[document.run, document.name] = document
    return document


def edited(document: DocumentState, edits: Iterable[event_pb2.Edit]) -> dict[str, str]:
    sections = dict(document.sections)
    for edit in edits:
        before = "" if edit.replace else sections.get(edit.section, "")
        joint = "\n" if before and not before.endswith("\n") else ""
        sections[edit.section] = before + joint + edit.text
    return sections
