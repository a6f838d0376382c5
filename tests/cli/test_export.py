import gzip
import io
import json
import sys

import duckdb
import pytest

from roundabout.v1 import service_pb2
from roundabout_sidecar.errors import SetupError
from roundabout_sidecar.records import parquet
from roundabout_sidecar.records.json_codec import flatten, json_line, unflatten
from roundabout_sidecar.sources.transcripts.files import read_contents
from tests.engine.test_importing import eventful

ARGUMENTS = '{"n": 123456789012345678901234567890, "x": 1.10, "s": "é\u2028\\u0000"}'


@pytest.fixture
def busy(start_sidecar):
    sidecar = start_sidecar()
    details = [{"started": {"task": "a\x00b", "labels": {"k": "v"}, "limits": {"calls": 50}}}]
    for n in "abcd":
        details.append({"tool_started": {"call_id": n, "tool": "add", "args_json": ARGUMENTS}})
        details.append({"tool_failed": {"call_id": n, "result_json": "null", "message": "no"}})
    details.append({"request": {"request_id": "p", "permit": {"call_id": "e", "tool": "add"}}})
    details.append({"note": {"text": "at last", "fraction": 0.1}})
    events = [
        {"run_id": "r", "worker_id": "w", "time_us": 1 + (60_000_000 if "note" in detail else n)}
        | (detail if "request" in detail else {"progress": detail})
        for n, detail in enumerate(details)
    ]
    sidecar.stub.Publish(service_pb2.PublishRequest(events=events))
    sidecar.cli("cancel", "r/w")
    sidecar.cli("runs", "r", "--abandon")
    return sidecar


@pytest.mark.parametrize("name", ["out.jsonl", "out [*].parquet"])
def test_an_export_imports_again_without_loss(busy, start_sidecar, tmp_path, name):
    file, empty = tmp_path / name, start_sidecar()
    busy.cli("export", "--output", file)
    original = busy.cli("export").stdout
    count = original.count("\n")

    for sidecar, stored in ((empty, count), (busy, 0)):
        summary = json.loads(sidecar.cli("import", file, "--json").stdout)
        assert (summary["runs"], summary["calls"], summary["stored"]) == (1, 4, stored)
        assert sidecar.cli("export").stdout == original

    replayed = json.loads(empty.cli("replay", "--json", file).stdout)
    assert (replayed["run_id"], replayed["calls"]) == ("r", 4)
    assert {alert["kind"] for alert in replayed["alerts"]} == {"loop", "stuck"}


def test_a_gz_file_is_gzipped(sidecar, publish, tmp_path):
    publish("r/w", started={"task": "pack"})
    file = tmp_path / "out.jsonl.gz"
    sidecar.cli("export", "--output", file)
    assert sidecar.cli("export", "--output", file, "--format=parquet", check=False).returncode == 2
    assert gzip.decompress(file.read_bytes()).decode() == sidecar.cli("export").stdout


async def test_what_a_sidecar_stores_survives_both_forms(daemon, tmp_path):
    records = await eventful(daemon)
    lines = [json_line(flatten(record)) for record in records]
    assert [json_line(flatten(unflatten(line))) for line in lines] == lines

    path = tmp_path / "out.parquet"
    with path.open("wb") as file:
        parquet.write(records, file)
    with path.open("rb") as file:
        assert [record for _, record in read_contents(file)] == list(map(unflatten, lines))
    table = duckdb.read_parquet(str(path)).select("position, time, input_tokens, args")
    assert list(map(str, table.types)) == ["UBIGINT", "TIMESTAMP", "BIGINT", "VARCHAR"]


@pytest.mark.parametrize(
    ("length", "cause"), [(None, "holds no runs"), (99, "cannot read Parquet")]
)
def test_an_empty_or_cut_parquet_file_is_named(length, cause):
    parquet.write([], written := io.BytesIO())
    ((_, problem),) = read_contents(io.BufferedReader(io.BytesIO(written.getvalue()[:length])))
    assert cause in problem.cause


def test_parquet_without_duckdb_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(SetupError, match=r"pip install '\.\[sql\]'"):
        parquet.write([], io.BytesIO())


def test_a_failed_export_leaves_the_earlier_file(sidecar, tmp_path):
    (folder := tmp_path / "exports").mkdir()
    (file := folder / "out.jsonl").write_text("earlier")
    done = sidecar.cli("export", "-o", file, "--address", f"unix:{folder}/none", check=False)
    assert (done.returncode, file.read_text(), list(folder.iterdir())) == (1, "earlier", [file])
    done = sidecar.cli("export", "-o", folder / "absent" / "out", check=False)
    assert done.returncode == 1 and "cannot write" in done.stderr
