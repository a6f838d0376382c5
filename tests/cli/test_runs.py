import json

import pytest

import roundabout
from roundabout._worker import run as run_module


@pytest.fixture
def be_patient(monkeypatch):
    """A program gives the sidecar only a moment, which a busy machine can miss."""

    def be_patient():
        monkeypatch.setattr(run_module, "_OPEN_SECONDS", 60)
        monkeypatch.setattr(run_module, "_CLOSE_SECONDS", 60)

    return be_patient


def test_a_program_s_run_is_listed_described_and_annotated(sidecar, monkeypatch, be_patient):
    be_patient()
    monkeypatch.setenv("ROUNDABOUT_ADDRESS", sidecar.address)
    with roundabout.run("nightly", labels={"team": "a"}, metadata={"shards": 8}) as run:
        for cost in (1, 2):
            with roundabout.worker("Reindex \x1b[31m") as w, w.tool_call("index", path="a.db"):
                w.usage(model="m", cost_usd=cost)
        run.set(done=True)
    with roundabout.worker("Cheap", run_id="cheap"):
        pass
    assert roundabout.flush(60)

    table = sidecar.cli("runs", "--since", "6h", "--sort", "cost").stdout.splitlines()
    assert [line.split()[:2] for line in table[1:]] == [["nightly", "closed"], ["cheap", "closed"]]
    assert "$3.00" in table[1]
    assert table[1].endswith("Reindex \\x1b[31m")

    shown = json.loads(sidecar.cli("runs", "nightly", "--set", "ticket=OPS-7", "--json").stdout)
    assert shown["metadata"] == {"shards": 8, "done": True, "ticket": "OPS-7"}
    assert shown["snapshot"]["tools"][0]["completed"] == 2
    assert "index: 2 ok" in sidecar.cli("runs", "nightly").stdout
    assert "cheap: abandoned" in sidecar.cli("runs", "cheap", "--abandon").stdout


def test_bad_input_is_named(sidecar):
    assert "'soon' is not a span" in sidecar.cli("runs", "--since", "soon", check=False).stderr
    assert "there is no run x" in sidecar.cli("runs", "x", check=False).stderr


async def test_a_run_goes_on_without_a_sidecar(sidecar, monkeypatch, caplog, be_patient):
    monkeypatch.setenv("ROUNDABOUT_ADDRESS", sidecar.address)
    sidecar.stop()
    async with roundabout.run("patient", metadata={"n": 1}):
        assert "Run patient was not updated" in caplog.text
        sidecar.start()
        be_patient()
    shown = json.loads(sidecar.cli("runs", "patient", "--json").stdout)
    assert (shown["status"], shown["metadata"]) == ("closed", {"n": 1})
