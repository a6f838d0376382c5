import json
import shlex

from roundabout.v1.service_pb2 import SearchRequest
from tests.docs.console import Example, blocks, examples
from tests.support.process import eventually

PAGE = "docs/reference/investigating.md"
# The example's turns wait for their receipts rather than sleep, so that it cannot outrun a cancel.
IN_STEP = "python -c " + shlex.quote(
    "import types, roundabout; from examples import runaway;"
    "runaway.time = types.SimpleNamespace(sleep=lambda _: roundabout.flush(60)); runaway.main()"
)


def test_the_page_leads_from_the_bill_to_the_looping_call(sidecar):
    env = sidecar.env | {"ROUNDABOUT_DATA_DIR": str(sidecar.data_dir)}
    record, *steps = examples(PAGE)
    record.check(env)
    eventually(lambda: not sidecar.stub.Search(SearchRequest(text="migrate")).unindexed)
    for step in steps:
        step.check(env)
    assert {step.command.split()[1] for step in steps} == {"runs", "explain", "audit", "query"}


def test_a_page_may_differ_only_in_what_varies():
    example = Example("", "a  3.0s ago  @4  $1.50\n...\nlast ... word\n")
    assert example.matches("a 1m02s ago @71 $1.50\nb\nc\nlast but one word\n")
    assert not example.matches("a 3.0s ago @4 $1.51\nlast but one word\n")
    assert not example.matches("a 3.0s ago @4 $1.50\nlast but one word\nmore\n")


def test_the_page_s_policy_stops_the_runaway(start_sidecar):
    (policy,) = blocks(PAGE, "toml")
    sidecar = start_sidecar(policy)
    examples(PAGE)[0]._replace(command=IN_STEP).check(sidecar.env)
    told = json.loads(sidecar.cli("explain", "upgrade-orm", "--json").stdout)
    assert told["alerts"][0]["actions"] == ["notify", "steer", "cancel"]
    assert told["workers"][-1]["state"] == "cancelled"


def test_the_example_reports_a_cancelled_lead(start_sidecar):
    sidecar = start_sidecar("budget.cost_usd = 5")
    printed = "upgrade-orm was cancelled: ...\nRecorded 4 runs.\n"
    Example(IN_STEP, printed).check(sidecar.env)
