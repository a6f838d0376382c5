"""ps, peek, cancel and export."""

import getpass
import json

from roundabout.v1 import event_pb2, service_pb2


def json_lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_ps_draws_the_tree_with_open_calls_and_cost(sidecar, publish):
    publish("r/leaf", started={"parent_id": "first"})
    publish("r/root", started={"task": "Plan the trip"})
    publish("r/first", started={"parent_id": "root"})
    publish("r/second", started={"parent_id": "root"})
    publish("r/leaf", model_ended={"usage": {"model": "m", "cost_micro_usd": 1_250_000}})
    publish("r/leaf", tool_started={"call_id": "1", "tool": "search"})

    header, root, first, leaf, second = sidecar.cli("ps").stdout.splitlines()

    assert header.split()[:3] == ["WORKER", "STATE", "ALERTS"]
    assert root.startswith("r/root ") and "$1.25" in root and root.endswith("Plan the trip")
    assert first.startswith("├─ first ")
    assert leaf.startswith("│  └─ leaf ") and "running" in leaf and "search" in leaf
    assert second.startswith("└─ second ") and "$" not in second


def test_a_partial_result_is_called_partial_in_text_only(sidecar, publish):
    publish("r/w", result={"partial": True})
    assert sidecar.cli("ps", "--all").stdout.splitlines()[1].split()[:2] == ["r/w", "partial"]
    assert json_lines(sidecar.cli("ps", "--all", "--json"))[0]["state"] == "succeeded"


def test_ps_filters_and_prints_plain_json(sidecar, publish):
    publish("a/live", tool_completed={"call_id": "1", "tool": "t"})
    publish("a/done", result={})
    publish("b/other", owner="ann", started={})

    def listed(*flags):
        return {w["worker_id"]: w for w in json_lines(sidecar.cli("ps", "--json", *flags))}

    assert listed().keys() == {"live", "other"}
    assert listed("--owner", "ann").keys() == {"other"}
    workers = listed("--all", "--run", "a")
    assert {name: w["state"] for name, w in workers.items()} == {
        "live": "running",
        "done": "succeeded",
    }
    assert workers["live"]["totals"]["calls"] == 1
    assert workers["live"].keys() == workers["done"].keys()


def test_ps_reads_every_page(sidecar):
    events = [
        event_pb2.Event(run_id="r", worker_id=f"w{n}", progress={"started": {}})
        for n in range(1100)
    ]
    sidecar.stub.Publish(service_pb2.PublishRequest(events=events))
    assert len(sidecar.cli("ps").stdout.splitlines()) == 1 + 1100


def test_peek_shows_the_open_call_and_activity(sidecar, publish):
    publish("r/w", started={"task": "Check the disk"})
    publish("r/w", note={"text": "half way", "fraction": 0.5})
    publish("r/w", tool_started={"call_id": "1", "tool": "ssh", "args_json": '{"host":"cube"}'})

    text = sidecar.cli("peek", "w").stdout
    (report,) = json_lines(sidecar.cli("peek", "r/w", "--json"))

    assert "Check the disk" in text and "50% half way" in text
    assert any(line.startswith("Open call  ssh") and "cube" in line for line in text.splitlines())
    assert report["worker"]["open_calls"][0]["tool_name"] == "ssh"
    assert report["activity"][-1]["type"] == "worker_tool_started"
    assert report["ending"] is None


def test_an_unknown_or_ambiguous_worker_is_one_line(sidecar, publish):
    publish("first/w", started={})
    publish("second/w", started={})
    for verb, name, mention in [("peek", "nobody", "nobody"), ("cancel", "w", "second")]:
        done = sidecar.cli(verb, name, check=False)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1)
        assert mention in done.stderr


def test_cancel_is_issued_in_the_users_name(sidecar, publish):
    publish("r/w", started={})
    publish("r/x", started={})

    assert "Cancel issued to r/w" in sidecar.cli("cancel", "w", "--reason", "too slow").stdout
    assert "cancel issued" in sidecar.cli("ps").stdout
    (command,) = [record for record in sidecar.export() if record["type"] == "command"]
    assert (command["command"], command["reason"]) == ("cancel", "too slow")
    assert command["actor"] == getpass.getuser()

    (again,) = json_lines(sidecar.cli("cancel", "r/w", "--json"))
    (other,) = json_lines(sidecar.cli("cancel", "r/x", "--json"))
    assert (again["state"], other["state"]) == ("already_issued", "issued")
    assert other["workers"] == [{"owner": "default", "run_id": "r", "worker_id": "x"}]


def test_a_missing_worker_id_does_not_cancel_the_run(sidecar, publish):
    publish("r/w", started={})
    assert sidecar.cli("cancel", "r/", check=False).returncode == 2
    assert [record["type"] for record in sidecar.export()] == ["worker_started"]


def test_worker_text_reaches_a_terminal_only_as_text(sidecar, publish, on_terminal):
    text = "[blink]x[/nope]\x1b]0;title\x07\x9b2J\u202e"
    publish("r/w", started={"task": text, "labels": {"note": text}})
    publish("r/w", tool_started={"call_id": "1", "tool": text, "args_json": json.dumps(text)})

    for command in ["ps", "peek w", "ps --json", "peek w --json", "export"]:
        seen = on_terminal(*command.split(), env=sidecar.env)
        assert "[blink]x[/nope]" in seen
        assert not any(mark in seen for mark in ("\x1b]", "\x07", "\x9b", "\u202e")), command


def test_export_gives_one_runs_records_with_their_values(sidecar, publish):
    arguments = json.dumps({"n": 10**30}, indent=2)
    publish("other/w", started={})
    publish("r/w", tool_started={"call_id": "1", "tool": "add", "args_json": arguments})
    publish("r/w", tool_failed={"call_id": "1", "message": "overflow"})
    publish("r/w", result={"value_json": "[1, null]"})

    _, started, failed, complete = sidecar.export("--run", "r")

    assert (started["tool_name"], started["args"]) == ("add", {"n": 10**30})
    assert (failed["type"], failed["error"]) == ("worker_tool_failed", "overflow")
    assert (complete["result"], complete["outcome"]) == ([1, None], "success")
    assert "no records match" in sidecar.cli("export", "--run", "typo").stderr
