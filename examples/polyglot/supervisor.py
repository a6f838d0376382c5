"""Cancels a tree of Go and TypeScript workers. See README.md."""

import argparse
import subprocess
import sys
from pathlib import Path

import roundabout

LOGS = ("access", "error")
ENOUGH_PAGES = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where `build` put the lead and the reader")
    folder = parser.parse_args().folder.resolve()

    def check_in(seen: roundabout.CheckIn) -> roundabout.Decision:
        if seen.subtree_totals.calls < ENOUGH_PAGES * len(LOGS):
            return "wait"
        if min(roundabout.peek(log).totals.calls for log in LOGS) < ENOUGH_PAGES:
            return "wait"
        return roundabout.Cancel("that is enough")

    with roundabout.worker("Look into the outage", worker_id="supervisor") as w:
        lead = w.spawn("Have the logs read", worker_id="lead")
        if not roundabout.flush():
            sys.exit("No sidecar answers. Start one with `roundabout serve`.")
        with subprocess.Popen([folder / "lead"], cwd=folder, env=lead.env()):
            outcome = roundabout.supervise(
                lead, on_checkin=check_in, check_in_seconds=0.2, timeout=60, cancel_on_timeout=True
            )
        print(f"[Python] {outcome.render()}")
        print(f"[Python] {roundabout.supervise(list(LOGS), timeout=10).render()}")


if __name__ == "__main__":
    main()
