"""An SDK worker that makes calls until its stdin closes, then waits to be cancelled.

It prints a line for each call that it makes and each command that it obeys.
"""

import itertools
import select
import sys

import roundabout


@roundabout.tool
def look_up(page):
    return f"page {page} " * 40


def take_steers(worker, timeout=0):
    for message in worker.messages(timeout=timeout):
        if message.kind == "steer":
            print("obeyed", message.text, flush=True)


def work(worker):
    for page in itertools.count():
        if page % 2:
            look_up(page)
        else:
            worker.usage(model="m", input_tokens=1)
        print("called", flush=True)
        take_steers(worker)
        if select.select([sys.stdin], [], [], 0.004)[0]:
            break
    print("resting", flush=True)
    while True:
        take_steers(worker, timeout=60)


if __name__ == "__main__":
    try:
        with roundabout.worker("Make calls", timeout=3600) as worker:
            work(worker)
    except roundabout.Cancelled as cancel:
        print("obeyed", cancel.reason, flush=True)
    sys.exit(not roundabout.flush(timeout=120))
