import pytest

from roundabout_sidecar.records.format import duration
from tests.support.events import Sender


@pytest.mark.parametrize(
    ("seconds", "text"), [(0.3, "0.3s"), (59.96, "1m00s"), (125, "2m05s"), (3700, "1h01m")]
)
def test_a_duration_has_one_form(seconds, text):
    assert duration(round(seconds * 1e6)) == text


async def test_alerts_give_durations_in_that_form(start_daemon):
    daemon = await start_daemon("[stuck]\ntool_seconds = 3700\n[lost]\nabandoned_seconds = 9999")
    worker = Sender()
    await daemon.store(worker.started(), worker.tool_started())
    await daemon.advance(3700)
    [alert] = (await daemon.worker(worker)).alerts
    assert alert.message == "search has been running for 1h01m"
