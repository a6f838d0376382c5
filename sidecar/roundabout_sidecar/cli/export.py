"""`roundabout export`."""

from roundabout.v1 import service_pb2
from roundabout_sidecar.cli import options
from roundabout_sidecar.cli.client import connect
from roundabout_sidecar.cli.output import complain, write_lines
from roundabout_sidecar.core.flat import flatten, json_line


def export(run: options.Run = "", owner: options.Owner = "", address: options.Address = "") -> None:
    """Write the stored records as JSON Lines, oldest first."""
    request = service_pb2.TimelineRequest(scope=service_pb2.Scope(owner=owner, run_id=run))
    written = 0
    with connect(address) as sidecar:
        for page in sidecar.Timeline(request):
            write_lines(json_line(flatten(record)) for record in page.records)
            written += len(page.records)
    if not written and (run or owner):
        complain("no records match")
