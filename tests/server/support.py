import json
import subprocess

from roundabout.v1 import service_pb2
from tests.support.process import SidecarProcess

STORED = service_pb2.RECEIPT_STATUS_STORED
RETRY_LATER = service_pb2.RECEIPT_STATUS_RETRY_LATER


def publish(sidecar, *events):
    """The statuses of the events' receipts."""
    response = sidecar.stub.Publish(service_pb2.PublishRequest(events=events), timeout=30)
    return [receipt.status for receipt in response.receipts]


def timeline(sidecar):
    pages = sidecar.stub.Timeline(service_pb2.TimelineRequest(), timeout=30)
    return [record for page in pages for record in page.records]


def stored_seqs(sidecar):
    return [record.event.seq for record in timeline(sidecar) if record.HasField("event")]


def monitor(stub, **subscribe):
    """A stream without check-ins, past its opening picture."""
    opening = service_pb2.MonitorRequest(subscribe={"check_in_ms": -1, **subscribe})
    stream = stub.Monitor(iter([opening]), timeout=100)
    assert next(stream).picture.complete
    return stream


def log_lines(sidecar):
    return [json.loads(line) for line in sidecar.log.read_text().split("\n")[:-1]]


def log_events(sidecar):
    return [line["event"] for line in log_lines(sidecar)]


def refusal(sidecar, *flags):
    """The one line with which serve gives up, having changed no file."""
    # A sidecar that is running changes its own files, and its index's journal comes and goes.
    running = sidecar.process and sidecar.process.poll() is None
    contents = _names if running else _contents
    before = contents(sidecar.config.parent)
    command = [*sidecar.serve_command(), *map(str, flags)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    assert contents(sidecar.config.parent) == before
    [line] = done.stderr.splitlines()
    return line


def _contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def _names(folder):
    return {path for path in folder.rglob("*") if not path.name.startswith("index.db")}


class Launchable(SidecarProcess):
    """Can be started through another program, such as one that enters a namespace."""

    launcher = ()

    def serve_command(self):
        return [*self.launcher, *super().serve_command()]
