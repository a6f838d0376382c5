import json
import signal

import pytest


@pytest.fixture
def watch(sidecar, launch):
    return lambda *flags: launch("watch", *flags, env=sidecar.env)


def next_record(process):
    return json.loads(process.stdout.readline())


def test_it_prints_new_records_a_line_each_until_interrupted(watch, publish):
    publish("r/w", note={"text": "earlier"})
    process = watch()
    assert "watching" in process.stderr.readline()
    publish("r/w", note={"text": "one\nline \x1b[2J"})

    line = process.stdout.readline()
    process.send_signal(signal.SIGINT)

    assert line.split()[1:4] == ["r/w", "worker_note", "one"]
    assert "line" in line and "\x1b" not in line
    assert process.communicate() == ("", "roundabout: interrupted\n")
    assert process.returncode == 130


def test_targets_depth_and_globs_choose_the_records(watch, publish):
    for name, parent in [("r/root", ""), ("r/child", "root"), ("r/leaf", "child"), ("r/x", "")]:
        publish(name, started={"parent_id": parent})
    for name, tool in [("r/x", "db_a"), ("r/leaf", "db_a"), ("r/root", "ls"), ("r/child", "db_b")]:
        publish(name, tool_started={"call_id": "1", "tool": tool, "args_json": '{"q":7}'})

    flags = ["--depth", "1", "--type", "*_tool_*", "--tool", "db_*", "--verbosity", "full"]
    line = watch("r/root", "--from-start", *flags).stdout.readline()

    assert line.split()[1:] == ["r/child", "worker_tool_started", "db_b", '{"args":{"q":7}}']


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_it_carries_on_across_a_restart_without_gap_or_repeat(sidecar, watch, publish, how):
    publish("r/w", note={"text": "before"})
    process = watch("--from-start", "--json", "--type", "worker_note")
    assert next_record(process)["preview"] == "before"

    sidecar.stop(how)
    assert "lost the sidecar" in process.stderr.readline()
    sidecar.start()
    publish("r/w", note={"text": "after"})

    assert next_record(process)["preview"] == "after"


def test_a_cursor_resumes_and_one_from_another_log_is_a_gap(watch, publish, start_sidecar):
    publish("r/w", note={"text": "first"})
    cursor = next_record(watch("--from-start", "--json", "--type", "worker_note"))["cursor"]
    publish("r/w", note={"text": "second"})
    assert next_record(watch("--cursor", cursor, "--json"))["preview"] == "second"

    elsewhere = watch("--cursor", cursor, "--json", "--address", start_sidecar().address)
    gap = next_record(elsewhere)
    assert (gap["type"], gap["reason"]) == ("gap", "other_log")
    assert "records were missed" in elsewhere.stderr.readline()
