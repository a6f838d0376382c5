import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from roundabout.v1 import service_pb2, service_pb2_grpc
from tests.support.process import eventually


@pytest.fixture
def recorded(sidecar, publish):
    publish("old/w", started={"task": "Count the walruses"})
    publish("new/w", started={"task": "Tidy \x1b[31m"})
    publish("new/w", tool_selected={"call_id": "c", "tool": "save", "reason": "walruses moved"})
    call = {"call_id": "c", "tool": "save", "path": "zoo.txt", "args_json": '{"a":"walruses"}'}
    publish("new/w", tool_started=call)
    publish("new/w", tool_completed={"call_id": "c", "bytes_written": 1234})
    publish("new/w", result={})
    return sidecar


@pytest.fixture
def faulty(recorded):
    """A way to the sidecar on which reading tool calls and snapshots fails, and search lags."""

    class Faulty(service_pb2_grpc.EventServiceServicer):
        def GetRun(self, request, context):
            context.abort(grpc.StatusCode.INTERNAL, "bad page")

        def Timeline(self, request, context):
            if request.filter.include_types:
                context.abort(grpc.StatusCode.INTERNAL, "bad page")
            yield from recorded.stub.Timeline(request)

        def Search(self, request, context):
            return service_pb2.SearchResponse(unindexed=7)

    server = grpc.server(ThreadPoolExecutor(1))
    service_pb2_grpc.add_EventServiceServicer_to_server(Faulty(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield lambda *flags: recorded.cli(
        "audit", "--run", "new", "--address", f"127.0.0.1:{port}", *flags, check=False
    )
    server.stop(None).wait()


def parsed(done):
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    statuses = {line["channel"]: line for line in lines if line["type"] == "channel_status"}
    return lines[: -len(statuses)], statuses


def test_the_latest_run_s_channels_are_merged_in_order(recorded):
    done = recorded.cli("audit", "--json")
    records, statuses = parsed(done)
    assert [r["position"] for r in records] == [r["position"] for r in recorded.export("--run=new")]
    assert [r["channel"][0] for r in records] == list("ddaad")
    assert (records[3]["path"], records[3]["bytes_written"]) == ("zoo.txt", 1234)
    assert [(s["ok"], s["records"]) for s in statuses.values()] == [(True, 3), (True, 2)]
    assert "showing new" in done.stderr


def test_channels_are_shown_alone_or_apart(recorded):
    files = recorded.cli("audit", "--files", "--limit", "1").stdout.splitlines()
    assert [line.split()[4:7] for line in files[1:]] == [["tool_completed", "zoo.txt", "1,234"]]
    decisions = recorded.cli("audit", "--decisions").stdout
    assert "Tidy \\x1b[31m" in decisions
    assert "tool_started" not in decisions
    first, second = recorded.cli("audit", "--apart").stdout.split("\n\n")
    assert first == f"Decisions: 3 records\n{decisions}".rstrip()
    assert second.startswith("Activity: 2 records\n")


def test_search_covers_one_run_one_channel_or_all_runs(recorded):
    eventually(lambda: not recorded.stub.Search(service_pb2.SearchRequest(text="x")).unindexed)

    def found(*flags):
        records, _ = parsed(recorded.cli("audit", "--search", "WALRUSES", "--json", *flags))
        return [f"{r['run_id']} {r['type'].removeprefix('worker_')}" for r in records]

    assert found() == ["new tool_selected", "new tool_started"]
    assert found("--all-runs", "--decisions") == ["old started", "new tool_selected"]
    assert found("--all-runs", "--limit", "1") == ["new tool_started"]
    assert recorded.cli("audit", "--search", "narwhals").stdout == "No records match.\n"


def test_a_failed_channel_leaves_the_other(faulty):
    done = faulty("--json")
    records, statuses = parsed(done)
    assert (done.returncode, len(records), statuses["decisions"]["ok"]) == (3, 3, True)
    assert not statuses["activity"]["ok"]
    assert "bad page" in statuses["activity"]["error"]
    assert "the activity channel failed" in done.stderr
    assert faulty("--files").returncode == 1


def test_a_search_says_what_the_index_has_not_reached(faulty):
    done = faulty("--search", "walruses", "--json")
    assert "yet to reach 7 recent records" in done.stderr
    assert parsed(done)[1]["activity"]["unindexed"] == 7


def test_bad_input_is_named(sidecar):
    for flags, status, message in [
        ((), 1, "there are no runs yet"),
        (("--run", "x"), 1, "there is no run x"),
        (("--files", "--apart"), 2, "give one of"),
        (("--all-runs",), 2, "goes with --search"),
        (("--search", " "), 2, "needs a word"),
    ]:
        done = sidecar.cli("audit", *flags, check=False)
        assert (done.returncode, message in done.stderr) == (status, True), done.stderr
