import gzip
import io
import json

import pytest

from roundabout_sidecar.intake.formats import Problem
from roundabout_sidecar.intake.formats.documents import read_documents


def read(content):
    return list(read_documents(io.BufferedReader(io.BytesIO(content))))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_lines_keep_their_numbers(pack):
    assert read(pack(b'\xef\xbb\xbf{"a":1}\r\n\r\n[2]')) == [(1, {"a": 1}), (3, [2])]


def test_an_indented_file_is_one_document():
    document = [{"a": 1}, {"b": [2]}]
    assert read(json.dumps(document, indent=2).encode()) == [(1, document)]


def test_a_fault_in_an_indented_file_names_its_own_line():
    ((line, problem),) = read(b'\n{\n "a": 1,\n "b": oops\n}')
    assert (line, problem.cause) == (4, "not valid JSON: Expecting value at column 7")


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b'{"a": "cut', "not valid JSON"),
        (b'"\xff"', "not UTF-8"),
        (b"[" * 200_000, "nested too deeply"),
        (b"9" * 5000, "too many digits"),
    ],
    ids=["cut", "bytes", "deep", "digits"],
)
def test_a_bad_line_spares_its_neighbours(bad, cause):
    before, (line, problem), after = read(b"1\n" + bad + b"\n3\n")
    assert (before, line, after) == ((1, 1), 2, (3, 3))
    assert cause in problem.cause


def test_a_cut_archive_gives_what_it_holds_and_says_so():
    packed = gzip.compress(b"".join(b"%d\n" % n for n in range(1, 50_000)))
    *good, (line, problem) = read(packed[: len(packed) // 2])
    assert good and good == [(n, n) for n in range(1, line)]
    assert isinstance(problem, Problem)


def test_numbers_that_json_lacks_become_text():
    assert read(b"[NaN, -Infinity, 1e999, 1.5]") == [(1, ["NaN", "-Infinity", "1e999", 1.5])]
