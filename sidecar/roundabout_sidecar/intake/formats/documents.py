"""From a file's bytes to JSON documents: JSON Lines or one indented document, plain or gzipped."""

import codecs
import gzip
import json
import math
import zlib
from collections.abc import Iterator
from io import BufferedIOBase, BufferedReader

from roundabout_sidecar.intake.formats.recording import Problem

_MAX_DOCUMENT_MIB = 256
_MAX_DOCUMENT_BYTES = _MAX_DOCUMENT_MIB << 20
_GZIP_MAGIC = b"\x1f\x8b"
_INDENTED_OPENINGS = (b"{", b"[", b"[{")


def read_documents(file: BufferedReader) -> Iterator[tuple[int, object]]:
    """Yields (line, document), with a Problem for a bad document. Holds one at a time."""
    stream: BufferedIOBase = file
    line, first = 1, True
    try:
        if file.peek(2).startswith(_GZIP_MAGIC):
            stream = gzip.GzipFile(fileobj=file)
        while text := stream.readline(_MAX_DOCUMENT_BYTES + 1):
            text = text.removeprefix(codecs.BOM_UTF8)
            if first and text.strip() in _INDENTED_OPENINGS:
                text += stream.read(_MAX_DOCUMENT_BYTES)
            if len(text) > _MAX_DOCUMENT_BYTES:
                yield line, Problem(f"longer than {_MAX_DOCUMENT_MIB} MiB; stopped reading here")
                return
            if text.strip():
                first = False
                yield _parse(text.rstrip(), line)
            line += 1
    except (OSError, EOFError, zlib.error) as error:
        yield line, Problem(f"cannot read from here on: {error}")


def _parse(text: bytes, line: int) -> tuple[int, object]:
    try:
        # Python writes NaN and Infinity into JSON, but the sidecar takes them only as text.
        return line, json.loads(text.decode(), parse_constant=str, parse_float=_finite)
    except UnicodeDecodeError as error:
        return line + text.count(b"\n", 0, error.start), Problem(f"not UTF-8: {error.reason}")
    except json.JSONDecodeError as error:
        cause = f"not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
        return line + error.lineno - 1, Problem(cause)
    except RecursionError:
        return line, Problem("nested too deeply")
    except ValueError:
        return line, Problem("holds an integer with too many digits")


def _finite(digits: str) -> float | str:
    number = float(digits)
    return number if math.isfinite(number) else digits
