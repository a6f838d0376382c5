import gzip
import io
import json
import tracemalloc

import pytest

from roundabout_sidecar.errors import Problem
from roundabout_sidecar.sources import json_reader

VALUES = [{"a": "é😀\u2028", "n": [1.5, True, None]}, {"b": 'x"\\' * 20}, {"c": 12345678}]
LAYOUTS = {
    "lines": "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in VALUES),
    "spaced": "\r\n\r\n".join(map(json.dumps, VALUES)),
    "joined": "".join(map(json.dumps, VALUES)),
    "joined files": "\n\ufeff".join(map(json.dumps, VALUES)),
    "indented": "\n".join(json.dumps(value, indent=2) for value in VALUES),
    "array": json.dumps(VALUES),
    "indented array": json.dumps(VALUES, indent=2, ensure_ascii=False),
}


def each(content):
    return json_reader.read_documents(io.BufferedReader(io.BytesIO(content)))


def read(content):
    return [(document.line, document.value) for document in each(content)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_way_of_saving_gives_the_same_documents(layout, monkeypatch):
    for chunk in (4, 7, 1 << 20):
        monkeypatch.setattr(json_reader, "_CHUNK_BYTES", chunk)
        for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"):
            for pack in (bytes, gzip.compress):
                assert [
                    value for _, value in read(pack(LAYOUTS[layout].encode(encoding)))
                ] == VALUES


def test_lines_keep_their_numbers():
    assert read(b'{"a":1}\r\n\r\n[2,\n3]') == [(1, {"a": 1}), (3, 2), (4, 3)]


def test_a_fault_in_an_indented_file_names_its_own_line():
    (line, problem), after = read(b'\n{\n "a": 1,\n "b": oops\n}\n{}')
    assert (line, after) == (4, (6, {}))
    assert problem.cause == "not valid JSON: Expecting value at column 7; skipped to line 6"


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b'{"a": "cut', "cut short at column 11"),
        (b'{"a":', "cut short at column 6"),
        (b"warning: low disk", "not valid JSON"),
        (b'"\xff"', "not UTF-8"),
        (b"[" * 200_000, "nested too deeply"),
        (b"9" * 5000, "too many digits"),
    ],
    ids=["cut", "cut between tokens", "text", "bytes", "deep", "digits"],
)
def test_a_bad_line_spares_its_neighbours(bad, cause):
    before, (line, problem), *after = read(b"{}\n" + bad + b"\n{}\n{}\n")
    assert (before, line, after) == ((1, {}), 2, [(3, {}), (4, {})])
    assert cause in problem.cause


@pytest.mark.parametrize("layout", ["array", "indented array"])
def test_an_array_cut_anywhere_says_so(layout):
    content = LAYOUTS[layout].encode()
    for length in range(1, len(content)):
        values = [value for _, value in read(content[:length])]
        good = [value for value in values if not isinstance(value, Problem)]
        assert isinstance(values[-1], Problem) and good == VALUES[: len(good)]


def test_a_cut_archive_gives_what_it_holds_and_says_so():
    packed = gzip.compress(b"".join(b'{"n":%d}\n' % n for n in range(1, 5000)))
    found = read(packed[: len(packed) // 2])
    good = [pair for pair in found if not isinstance(pair[1], Problem)]
    assert len(good) > 1000 and good == [(n, {"n": n}) for n in range(1, len(good) + 1)]
    assert "cannot read from here on" in found[-1][1].cause


def test_a_huge_array_is_never_held_whole():
    content = json.dumps([{"text": "x" * 100_000}] * 400).encode()
    tracemalloc.start()
    count = sum(1 for _ in each(content))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 400 and peak < len(content) / 4


def test_numbers_that_json_lacks_become_text():
    assert [v for _, v in read(b"[NaN, -Infinity, 1e999]")] == ["NaN", "-Infinity", "1e999"]
