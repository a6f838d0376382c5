"""Importing records that were exported, from this log or another."""

import asyncio
from collections.abc import Iterable

from roundabout.v1 import service_pb2
from roundabout.v1.record_pb2 import Record
from roundabout.v1.service_pb2 import Receipt
from roundabout_sidecar.core import events, importing
from roundabout_sidecar.core.world import World
from roundabout_sidecar.engine.mutations import Mutation, ReadSet
from roundabout_sidecar.engine.writer import Writer
from roundabout_sidecar.errors import Refused
from roundabout_sidecar.intake.intake import Intake
from roundabout_sidecar.intake.records import admit_record

_RECORDS_PER_MUTATION = 256


async def import_records(
    writer: Writer, intake: Intake, request: service_pb2.RestoreRequest
) -> service_pb2.RestoreResponse:
    response = service_pb2.RestoreResponse()
    for start in range(0, len(request.records), _RECORDS_PER_MUTATION):
        chunk = request.records[start : start + _RECORDS_PER_MUTATION]
        mutation = _mutation(await asyncio.to_thread(_admit, intake, chunk), writer)
        await writer.wait_for_room()
        writer.submit(mutation, urgent=False)
        try:
            response.receipts.extend(await mutation.result())
        except Refused as refused:
            later = Receipt(status=events.RETRY_LATER, refusal=refused.to_proto())
            response.receipts.extend([later] * (len(request.records) - start))
            break
    return response


def _admit(intake: Intake, chunk: Iterable[Record]) -> list[Record | Refused]:
    items: list[Record | Refused] = []
    for record in chunk:
        try:
            admit_record(intake, record)
            items.append(record)
        except Refused as refused:
            items.append(refused)
    return items


def read_set_of(records: Iterable[Record]) -> ReadSet:
    read_set = ReadSet()
    for record in records:
        place = record.owner, record.run_id
        read_set.workers |= {(*place, record.worker_id), (*place, importing.relative_of(record))}
        read_set.origins.update(importing.origins_named_by(record))
        if name := importing.document_of(record):
            read_set.documents.add((*place, name))
    return read_set


def _mutation(items: list[Record | Refused], writer: Writer) -> Mutation[list[Receipt]]:
    def one(world: World, item: Record | Refused) -> Receipt:
        if isinstance(item, Refused):
            return events.rejection(item)
        if item.origin_position <= writer.high_water_marks.get(item.origin_log, -1):
            return Receipt(status=events.DUPLICATE)
        try:
            return importing.import_record(world, item)
        except Refused as refused:
            return events.rejection(refused)

    mutation = Mutation(
        lambda world: [one(world, item) for item in items],
        read_set_of(item for item in items if isinstance(item, Record)),
    )
    mutation.weight = len(items)
    return mutation
