"""Recorded runs in outside formats: `documents` reads files, and a converter makes events."""

from collections.abc import Iterator
from io import BufferedReader

from roundabout_sidecar.intake.formats import anthropic
from roundabout_sidecar.intake.formats.documents import read_documents
from roundabout_sidecar.intake.formats.recording import FormatError, Problem, Recording

__all__ = ["Problem", "Recording", "read_recordings"]


def read_recordings(file: BufferedReader) -> Iterator[tuple[int, Recording | Problem]]:
    """Each run in the file, or what is wrong in its place, with the line on which it starts."""
    for line, document in read_documents(file):
        try:
            yield line, document if isinstance(document, Problem) else anthropic.convert(document)
        except FormatError as error:
            yield line, Problem(str(error))
        except RecursionError:
            yield line, Problem("nested too deeply")
