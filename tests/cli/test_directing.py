"""steer, answer, wait, document, config check, and cancel for runs and owners."""

import json

import pytest

from roundabout.v1 import service_pb2

QUESTION = {"request_id": "q1", "question": {"text": "Which?", "options": ["eu", "us"]}}


def permit(request_id):
    call = {"call_id": request_id, "tool": "rm", "args_json": '{"path": "/"}', "approval": 2}
    return {"request_id": request_id, "permit": call}


def test_requests_are_shown_and_answered_once(sidecar, publish):
    publish("r/w", request=QUESTION)
    publish("r/w", request=permit("p1"))
    publish("r/w", request=permit("p2"))
    for shown in (sidecar.cli("ps").stdout, sidecar.cli("peek", "w").stdout):
        assert "q1 (question): Which? [eu | us]" in shown and "p1 (permit): rm " in shown

    assert sidecar.cli("answer", "p1", "maybe", check=False).returncode == 2
    assert sidecar.cli("answer", "p1", "no", "--approve", check=False).returncode == 2
    assert sidecar.cli("answer", "q1", "no").stdout == "Request q1 of r/w answered\n"
    assert json.loads(sidecar.cli("answer", "p1", "Yes", "--json").stdout)["verdict"] == "granted"
    sidecar.cli("answer", "p2", "--deny")
    late = sidecar.cli("answer", "p2", "yes", check=False)
    assert (late.returncode, late.stderr) == (1, "roundabout: request p2 is already denied\n")
    answers = [record for record in sidecar.export() if record["type"] == "answer"]
    assert [(each["verdict"], each.get("value")) for each in answers] == [
        ("answered", "no"),
        ("granted", None),
        ("denied", None),
    ]


def test_steer_stores_the_message(sidecar, publish):
    publish("r/w", started={})
    assert json.loads(sidecar.cli("steer", "w", "try eu", "--json").stdout)["state"] == "issued"
    assert sidecar.export()[-1]["text"] == "try eu"


def test_cancel_suggests_the_run_flag_only_for_a_run(sidecar, publish):
    publish("r2/w", started={})
    run, nothing = (sidecar.cli("cancel", name, check=False) for name in ("r2", "r3"))
    assert run.returncode == 1 and run.stderr.endswith("use --run r2\n")
    assert nothing.stderr == "roundabout: there is no worker r3\n"


def test_cancel_takes_a_run_or_an_owner_and_can_be_revoked(sidecar, publish):
    for name, owner in (("r/a", ""), ("r/b", ""), ("s/c", "ann")):
        publish(name, owner, started={})

    def reached(*flags):
        reply = json.loads(sidecar.cli("cancel", "--json", *flags).stdout)
        return reply["state"], [worker["worker_id"] for worker in reply["workers"]]

    for slip in ([], ["", "--run", "r"], ["--run", "", "--owner", "ann"], ["r/a", "--run", "s"]):
        assert sidecar.cli("cancel", *slip, check=False).returncode == 2
    assert reached("--run", "r") == ("issued", ["a", "b"])
    assert reached("--owner", "ann") == ("issued", ["c"])
    assert reached("a", "--revoke") == ("revoked", ["a"])


def test_document_prints_markdown_and_escapes_controls(sidecar, publish):
    publish("r/w", started={})
    assert "has no document" in sidecar.cli("document", "r", "notes", check=False).stderr
    edits = [{"text": "Intro"}, {"section": "Risks", "text": "one\n\x1b[2Jtwo"}]
    sidecar.stub.ReviseDocument(
        service_pb2.ReviseDocumentRequest(run_id="r", document="notes", writer="me", edits=edits)
    )
    assert sidecar.cli("document", "r", "notes").stdout == "Intro\n\n## Risks\n\none\n\\x1b[2Jtwo\n"
    assert json.loads(sidecar.cli("document", "r", "notes", "--json").stdout)["revision"] == 1


@pytest.mark.parametrize(("text", "status"), [("budget.turns = 1", 0), ("budget.trns = 1", 1)])
def test_config_check_needs_no_sidecar(launch, tmp_path, text, status):
    file = tmp_path / "policy.toml"
    file.write_text(text)
    plain, as_json = launch("config", "check", file), launch("config", "check", file, "--json")
    assert ("budget.trns: unknown key" in plain.communicate()[1]) == bool(status)
    assert json.loads(as_json.communicate()[0])["valid"] == (not status)
    assert plain.returncode == as_json.returncode == status


def test_wait_tells_the_outcome_by_its_exit_status(sidecar, publish):
    publish("r/good", result={"value_json": '{"free": "12G"}'})
    publish("r/half", result={"partial": True})
    publish("r/bad", failed={"message": "boom"})
    publish("r/stopped", failed={"cancelled": True})
    publish("r/asking", request=QUESTION)
    publish("r/slow", started={})

    def wait(*arguments):
        done = sidecar.cli("wait", *arguments, check=False)
        return done.returncode, done.stdout

    status, text = wait("good", "--json")
    assert (status, json.loads(text)["result"]) == (0, {"free": "12G"})
    assert [wait("good", other)[0] for other in ("half", "stopped")] == [3, 4]
    status, text = wait("r/half", "r/bad")
    assert status == 1 and "boom" in text
    status, text = wait("asking")
    assert status == 6 and "q1" in text
    assert wait("slow", "--timeout", "0.2")[0] == 124
    assert "command" not in {record["type"] for record in sidecar.export()}


def test_a_call_is_interrupted_by_its_id_and_an_unable_worker_fails_the_verb(sidecar, publish):
    for name, obeys in (("r/new", ["interrupt"]), ("r/old", [])):
        publish(name, started={"obeys": obeys})
        for call_id in ("c1", "c2"):
            publish(name, tool_started={"call_id": call_id, "tool": "ssh_exec"})
    assert "(id c2)" in sidecar.cli("peek", "new").stdout
    sidecar.cli("interrupt", "new", "--call", "c2", "--reason", "too slow")
    issued = sidecar.export()[-1]
    assert (issued["command"], issued["call_id"]) == ("interrupt", "c2")

    unable = sidecar.cli("interrupt", "old", check=False)
    assert (unable.returncode, unable.stdout) == (1, "")
    assert "r/old is unable: its client does not obey interrupt" in unable.stderr
    publish("r/new", tool_failed={"call_id": "c2", "still_running": True})
    listed = sidecar.cli("ps").stdout
    assert "still running" in listed and "interrupt unable" in listed


def test_a_pause_outlasts_a_restart_and_a_limit_is_not_raised_from_inside(
    sidecar, publish, monkeypatch
):
    publish("r/w", started={"obeys": ["pause"], "limits": {"cost_micro_usd": 2_000_000}})
    sidecar.cli("pause", "w", "--reason", "lunch")
    sidecar.kill()
    sidecar.start()
    assert "lunch; `roundabout resume r/w` lets it go on" in sidecar.cli("ps").stdout

    monkeypatch.setenv("ROUNDABOUT_PARENT_ID", "w")
    for verb in (["resume", "w"], ["limit", "w", "--budget", "9"]):
        refused = sidecar.cli(*verb, check=False)
        assert refused.stderr == "roundabout: w may direct only its own descendants\n"
    monkeypatch.undo()
    raised = sidecar.cli("limit", "w", "--budget", "5", "--timeout", "2h")
    assert raised.stdout == "r/w is now limited to $5.00, 2h00m\n"
    # Scripts add up this key over an export.
    assert not any("cost_micro_usd" in record for record in sidecar.export())
    assert sidecar.cli("resume", "--run", "r").stdout == "Resumed r/w\n"


@pytest.mark.parametrize("flags", [[], ["--budget", "nan"], ["--max-turns", "-1"]])
def test_limit_needs_a_sound_limit(sidecar, flags):
    assert sidecar.cli("limit", "w", *flags, check=False).returncode == 2
