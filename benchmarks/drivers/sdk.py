"""Tool calls under @roundabout.tool."""

import roundabout
from benchmarks.drivers import Call, Findings, serve, time_calls


def drive(calls: list[Call]) -> Findings:
    with roundabout.worker("Call tools that do nothing"):
        findings = time_calls(
            calls, lambda name, tool: roundabout.tool(name=name)(tool), lambda: roundabout.flush(60)
        )
    roundabout.flush(60)
    return findings


if __name__ == "__main__":
    serve(drive)
