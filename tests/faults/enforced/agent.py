"""An SDK process that tries to exceed its terms. It prints its history, a JSON line an entry.

Each kind of job is repeated on a thread of its own, until stdin closes. With CHILD as its
argument, it runs the workers that another such process spawns.
"""

import contextlib
import itertools
import json
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from multiprocessing.connection import Connection

import roundabout
from tests.faults.enforced.history import COST_MICRO_USD, MODEL, QUESTION, Call, Span, Terms

CHILD = "child"
NAME = os.environ["AGENT_NAME"]
STRICT = os.environ["ROUNDABOUT_REQUIRE_SIDECAR"] == "1"
COST_USD = COST_MICRO_USD / 1e6
LIMIT, ALLOWANCE = 5, 3
# How long a model call takes, and the pause between jobs.
PACE_SECONDS, PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.03, 0.1, 1.5
# Outcomes after which a spender gives up.
STOPPED = "cancelled", "budget.cost", "alert.budget"
STOPPED_OR_ALONE = *STOPPED, "unavailable"

numbers = itertools.count()
resting = threading.Event()
# When the latest probe that has its receipt was sent.
heard_up_to = time.monotonic()


def say(kind, *fields):
    """One short write, so that the lines of threads and of a child do not mix."""
    os.write(1, f"{json.dumps([kind, NAME, *fields])}\n".encode())


def pause():
    """Longer while the sidecar is behind, or a slow machine would never clear the backlog."""
    return min(PAUSE_SECONDS + (time.monotonic() - heard_up_to) / 2, LONGEST_PAUSE_SECONDS)


def new_id():
    return f"{NAME}-{next(numbers)}"


def options(parent="", limit=None, grants=None):
    """Notes a new worker's terms, and returns them as options of worker() or spawn()."""
    terms = Terms(new_id(), parent, time.monotonic(), limit, grants, STRICT)
    say("terms", *terms)
    return {"worker_id": terms.worker, "budget_usd": limit and limit * COST_USD, "grants": grants}


def attempt(worker, tool, function, *, permit=False):
    """Returns the outcome. `function` gets the call's id, and a way to say that it is running."""
    thread = threading.current_thread().name
    call = Call(new_id(), worker.worker_id, NAME, thread, tool, time.monotonic(), permit)

    def settle(outcome):
        nonlocal call
        if call.outcome == "waiting":
            call = call._replace(outcome=outcome, settled_at=time.monotonic())
            say("call", *call)

    say("call", *call)
    try:
        function(call.id, settle)
    except roundabout.Denied as denied:
        settle(denied.rule or "refused")
    except roundabout.Cancelled:
        settle("cancelled")
    return call.outcome


def make_tool(name, **settings):
    @roundabout.tool(name=name, preview=["call_id"], **settings)
    def tool(call_id, settle):
        settle("ran")
        return call_id

    return tool


TOOLS = {
    "look_up": make_tool("look_up"),
    "erase": make_tool("erase"),
    "deploy": make_tool("deploy", approval="person"),
    "release": make_tool("release"),
}


def use(worker, *tools):
    for tool in tools:
        attempt(worker, tool, TOOLS[tool])


def spend(worker, *, permit, stop_at=STOPPED):
    """Calls a model until it is stopped, or is far past any limit."""

    def call_model(_, settle):
        with worker.model_call("m", reserve_usd=COST_USD if permit else None) as call:
            settle("ran")
            time.sleep(PACE_SECONDS)
            call.usage(input_tokens=1, cost_usd=COST_USD)

    made = 0
    while made < 2 * LIMIT:
        outcome = attempt(worker, MODEL, call_model, permit=permit)
        if outcome in stop_at:
            return
        made += outcome == "ran"
        if outcome != "ran":
            time.sleep(pause())


# Jobs


def errand():
    with roundabout.worker("Look one thing up", **options()) as worker:
        use(worker, "look_up")


def steady():
    """Policy cancels a worker of this name when it is stuck."""
    with roundabout.worker("Stay busy", name="steady", **options()) as worker:
        while not resting.wait(PAUSE_SECONDS) and not worker.cancelled:
            use(worker, "look_up")
            say("round", "steady")


def tools():
    granted = options(grants=["look_up", "deploy", "release"])
    with roundabout.worker("Use every tool", **granted) as worker, ThreadPoolExecutor(3) as pool:
        # The first thread is not told which worker it serves, and the others are.
        uses = [pool.submit(use, worker, "erase", "deploy", "release")]
        for tool in ("deploy", "release"):
            uses.append(pool.submit(copy_context().run, use, worker, "erase", tool))
        narrower = options(worker.worker_id, grants=["look_up", "erase"])
        with roundabout.worker("Use fewer", **narrower) as child:
            use(child, "erase", "deploy")
        for each in uses:
            each.result()


def question():
    with roundabout.worker("Ask", **options()) as worker:
        attempt(worker, QUESTION, lambda call_id, settle: settle(worker.ask(call_id)))


def metered(*, permit=False):
    """Two threads and a child share a limit."""
    with (
        roundabout.worker("Spend", **options(limit=LIMIT)) as worker,
        ThreadPoolExecutor(2) as pool,
    ):
        spenders = [pool.submit(spend, worker, permit=permit) for _ in range(2)]
        with roundabout.worker("Spend too", **options(worker.worker_id)) as child:
            spend(child, permit=permit)
        for each in spenders:
            each.result()


def permits():
    metered(permit=True)


def family(child_process):
    """The parent spends what it can for as long as its child, in another process, lives."""
    with roundabout.worker("Delegate", **options(limit=LIMIT)) as worker:
        terms = options(worker.worker_id, ALLOWANCE, ["look_up"])
        child_process.send(worker.spawn("Spend", **terms).env(inherit=False))
        while not child_process.poll(pause() / 2):
            spend(worker, permit=True, stop_at=STOPPED_OR_ALONE)
        child_process.recv()


def serve_parent():
    parent = Connection(0)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            os.environ.update(parent.recv())
            # Its own code gives it no terms.
            with contextlib.suppress(roundabout.Cancelled), roundabout.worker("Spend") as worker:
                use(worker, "erase", "deploy")
                spend(worker, permit=True, stop_at=STOPPED_OR_ALONE)
            parent.send("done")


def repeat(job, *arguments):
    while not resting.wait(pause()):
        with contextlib.suppress(roundabout.Cancelled):
            job(*arguments)
        say("round", job.__name__)


def probe(connected):
    global heard_up_to
    with roundabout.worker("Probe", worker_id=f"{NAME}-probe") as worker:
        while True:
            sent_at = time.monotonic()
            if worker.progress().wait(None).ok:
                say("probe", *Span(sent_at, time.monotonic()))
                heard_up_to = sent_at
                connected.set()
            time.sleep(PAUSE_SECONDS)


def main():
    say("pid", os.getpid())
    # Policy binds a process from its first contact with a sidecar.
    connected = threading.Event()
    threading.Thread(target=probe, args=[connected], daemon=True).start()
    if CHILD in sys.argv:
        return serve_parent()
    ours, theirs = multiprocessing.Pipe()
    command = sys.executable, "-P", __file__, CHILD
    variables = os.environ | {"AGENT_NAME": f"{NAME}.{CHILD}"}
    with subprocess.Popen(command, stdin=theirs.fileno(), env=variables), ours:
        connected.wait()
        jobs = [errand], [steady], [tools], [question], [metered], [permits], [family, ours]
        threads = [threading.Thread(target=repeat, args=job) for job in jobs]
        say("jobs", *(job.__name__ for job, *_ in jobs))
        for thread in threads:
            thread.start()
        sys.stdin.read()
        resting.set()
        for thread in threads:
            thread.join()
    return None


def crash(failure):
    sys.excepthook(failure.exc_type, failure.exc_value, failure.exc_traceback)
    os._exit(1)


if __name__ == "__main__":
    threading.excepthook = crash
    main()
