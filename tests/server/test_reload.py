import signal

from tests.server.support import STORED, log_events, log_lines, publish, timeline
from tests.support.events import Sender
from tests.support.process import eventually


def test_a_bad_edit_is_logged_and_a_later_good_one_takes_effect(sidecar):
    worker = Sender()
    assert publish(sidecar, worker.started(), worker.tool_started()) == [STORED] * 2

    sidecar.config.write_text("[stuck]\ntool_secs = 0.01")
    sidecar.process.send_signal(signal.SIGHUP)
    rejected = eventually(
        lambda: [e for e in log_lines(sidecar) if e["event"] == "policy_rejected"]
    )
    assert "tool_secs" in rejected[0]["error"]

    sidecar.config.write_text("[stuck]\ntool_seconds = 0.01")
    eventually(lambda: "policy_reloaded" in log_events(sidecar))
    # Sooner than the default of 30 seconds.
    eventually(lambda: any(record.alert.kind == "stuck" for record in timeline(sidecar)), 15)
