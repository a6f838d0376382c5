"""Input that is not a worker's event: changes to runs, and records from an export."""

import re

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from roundabout.v1 import record_pb2, service_pb2
from roundabout_sidecar.core.bounds import MACHINE_READ_BYTES
from roundabout_sidecar.errors import INVALID, Refused
from roundabout_sidecar.intake.details import check_limits
from roundabout_sidecar.intake.fields import (
    LATEST_TIME_US,
    LINE_BYTES,
    NAME_BYTES,
    Fields,
    check_amounts,
    check_enum,
    check_size,
)
from roundabout_sidecar.intake.ids import check_id
from roundabout_sidecar.intake.intake import Intake
from roundabout_sidecar.intake.redaction.redactor import Mode

_LARGEST_RECORD = 3 * MACHINE_READ_BYTES


def admit_run_update(intake: Intake, request: service_pb2.UpdateRunRequest) -> None:
    request.DiscardUnknownFields()
    if request.owner:
        check_id(request.owner, "owner")
    check_id(request.run_id, "run_id")
    check_enum(request, "", "action")
    fields = intake.fields()
    fields.labels(request, "")
    fields.json(request, "", "metadata_json", Mode.MACHINE_READ)
    _check_object(request.metadata_json)
    fields.text(request, "", "actor", NAME_BYTES)
    fields.text(request, "", "reason", LINE_BYTES)


def admit_record(intake: Intake, record: record_pb2.Record) -> None:
    """A file can have been edited, so a record is checked and redacted like anything else."""
    record.DiscardUnknownFields()
    for name in ("owner", "run_id", "type"):
        check_id(getattr(record, name), name)
    for worker_id in filter(None, (record.worker_id, *record.ancestors)):
        check_id(worker_id, "worker_id")
    if not re.fullmatch("[0-9a-f]{16}", record.origin_log) or not record.origin_position:
        raise Refused(INVALID, "needs the log and position that it came from", "origin_log")
    check_amounts(record, "", "origin_position", "origin_cause")
    check_amounts(record, "", "time_us", "received_at_us", most=LATEST_TIME_US)
    if record.HasField("event"):
        _admit_event(intake, record)
    check_limits(record.command.limit.limits, "limits.")
    _scrub(intake.fields(), record, "")
    _check_object(record.run.metadata_json)
    check_size(record.ByteSize(), _LARGEST_RECORD, "record")


def _admit_event(intake: Intake, record: record_pb2.Record) -> None:
    event = record.event
    event.run_id, event.worker_id = record.run_id, record.worker_id
    # Whether the call failed was settled when it was first stored.
    completed = event.progress.tool_completed
    unflagged = event.progress.HasField("tool_completed") and not completed.HasField("is_error")
    if unflagged:
        completed.is_error = False
    intake.admit(event)
    if unflagged:
        completed.ClearField("is_error")
    event.owner = event.run_id = event.worker_id = ""


def _scrub(fields: Fields, message: Message, path: str) -> None:
    """Redact all the text around the event. Ids stay, as they do in events."""
    for field, value in message.ListFields():
        name = field.name
        if name in ("event", "owner", "ancestors", "type", "origin_log") or name.endswith("_id"):
            continue
        if field.enum_type:
            check_enum(message, path, name)
        elif field.message_type and field.message_type.GetOptions().map_entry:
            if name == "labels":
                fields.labels(message, path)
            else:
                for key in value:
                    check_id(key, path + name)
        elif field.message_type:
            for each in [value] if isinstance(value, Message) else value:
                _scrub(fields, each, f"{path}{name}.")
        elif name.endswith("_json"):
            fields.json(message, path, name, Mode.MACHINE_READ)
        elif isinstance(value, str):
            fields.whole_text(
                message,
                path,
                name,
                MACHINE_READ_BYTES,
                high_confidence_only=path == "revision.edits.",
            )
        elif field.type == FieldDescriptor.TYPE_STRING:
            value[:] = [fields.safe_text(text, path + name, LINE_BYTES) for text in value]


def _check_object(metadata_json: str) -> None:
    if metadata_json and not metadata_json.lstrip().startswith("{"):
        raise Refused(INVALID, "must be a JSON object", "metadata_json")
