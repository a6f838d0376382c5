import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

from roundabout.v1 import record_pb2, service_pb2

EXAMPLE = Path(__file__).parents[2] / "examples" / "research_tree.py"


def run_example(*arguments):
    env = {k: v for k, v in os.environ.items() if not k.startswith(("ROUNDABOUT_", "RESEARCH_"))}
    done = subprocess.run(
        [sys.executable, EXAMPLE, *arguments], env=env, capture_output=True, text=True, timeout=110
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout


def test_it_runs_with_a_sidecar_of_its_own():
    printed = run_example()
    assert '{"safety": "4 findings on safety", "cost": "3 findings on cost"}' in printed
    assert "## Crashes\n\nFigures are for urban roads.\nThe purchased report agrees." in printed
    assert "[report] revision 1:" in printed
    assert "RESEARCH_ARCHIVE_URL is not set" in printed
    assert "[the world]" not in printed
    bubbled = printed.partition("Bubbled up")[2].partition("[person]")[0]
    assert "Cyclists fare better" in bubbled and "partly succeeded" in bubbled


def test_the_log_shows_a_tree_that_was_guarded_and_supervised(start_sidecar):
    sidecar = start_sidecar(EXAMPLE.with_suffix(".toml").read_text())
    run_example("--address", sidecar.address)
    pages = sidecar.stub.Timeline(service_pb2.TimelineRequest())
    records = [record for page in pages for record in page.records]

    def of(kind):
        return [record for record in records if record.type == kind]

    endings = Counter((len(r.ancestors), r.ending.outcome) for r in records if r.HasField("ending"))
    success, partial = record_pb2.OUTCOME_SUCCESS, record_pb2.OUTCOME_PARTIAL
    assert endings == {(0, success): 1, (1, success): 2, (2, success): 3, (2, partial): 1}
    assert [(r.actor, r.command.answer.verdict) for r in of("answer")] == [
        ("safety", record_pb2.VERDICT_ANSWERED),
        ("supervisor", record_pb2.VERDICT_GRANTED),
    ]
    assert [(r.actor, r.worker_id) for r in of("command") if r.command.steer.text] == [
        ("director", "cost")
    ]
    assert sorted((r.guard.rule, r.tool) for r in of("guard")) == [
        ("budget.cost", "search"),
        ("grant", "publish"),
    ]
    assert "publish" not in {r.tool for r in of("worker_tool_started")}
    assert [r.revision.number for r in of("document_revised")] == list(range(1, 8))
