"""The runs and exported records in one file."""

from collections.abc import Iterator
from contextlib import closing
from io import BufferedReader

from roundabout.v1.event_pb2 import Event
from roundabout.v1.record_pb2 import Record
from roundabout_sidecar.errors import Problem
from roundabout_sidecar.records import parquet
from roundabout_sidecar.sources.json_reader import read_documents
from roundabout_sidecar.sources.recording import Recording
from roundabout_sidecar.sources.transcripts.disk_grouper import DiskGrouper
from roundabout_sidecar.sources.transcripts.recognise import recognise

__all__ = ["Problem", "Recording", "read_contents", "read_recordings"]


def read_contents(file: BufferedReader) -> Iterator[tuple[int, Recording | Record | Problem]]:
    """Each run or exported record in the file, or what is wrong in its place, with its line."""
    is_parquet = file.peek(len(parquet.MAGIC)).startswith(parquet.MAGIC)
    line = 0
    for line, found in parquet.read(file) if is_parquet else recognise(read_documents(file)):
        yield line, found
    if not line:
        yield 1, Problem("the file is empty, or holds no runs")


def read_recordings(file: BufferedReader) -> Iterator[tuple[int, Recording | Problem]]:
    """As `read_contents`, with an export's records turned back into what its workers sent."""
    with closing(DiskGrouper()) as groups:
        for line, found in read_contents(file):
            if isinstance(found, Record):
                groups.add((found.owner, found.run_id), line, _as_sent(found))
            else:
                yield line, found
        for (_, run_id), line, parts in groups:
            yield line, Recording(run_id, [Event.FromString(part) for part in parts if part])


def _as_sent(record: Record) -> bytes:
    """Empty for what the sidecar or a supervisor added."""
    if not record.HasField("event") or record.actor != "worker":
        return b""
    event = record.event
    event.owner, event.run_id, event.worker_id = record.owner, record.run_id, record.worker_id
    event.time_us = record.time_us
    return event.SerializeToString()
