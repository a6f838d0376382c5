"""A three-level research tree. It runs offline: the model and the library are scripted.

    a person        approves purchases, and reads the report as it grows
      director      code that supervises with check-ins, and is the report's writer
        lead        a process for each topic, run by a model that has the supervisor's tools
          researcher    a thread for each query, which calls tools and proposes findings

Run `python examples/research_tree.py`. It starts a sidecar of its own, unless you give --address
for one that serves research_tree.toml.
"""

import argparse
import contextlib
import contextvars
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import Any

import roundabout
from roundabout import requires

POLICY = Path(__file__).with_suffix(".toml")
SEARCH_USD = 0.02
LIBRARY = {
    "crashes": ["Side-on crashes become glancing ones."],
    "cyclists": ["Cyclists fare better with a track of their own."],
    "upkeep": ["There are no signals to power or repair."],
    "land": [f"Parcel {number} would have to be bought." for number in range(1, 100)],
}
QUERIES = {"safety": ["crashes", "cyclists"], "cost": ["upkeep", "land"]}


def say(who: str, text: str) -> None:
    sys.stdout.write(f"[{who}] {text}\n")
    sys.stdout.flush()


# The researchers.


@roundabout.tool(requires=requires.variable("RESEARCH_ARCHIVE_URL"))
def archive(query: str) -> dict[str, Any]:
    return {"ok": True, "clippings": []}


@roundabout.tool
def buy_report(title: str) -> str:
    return "The purchased report agrees."


@roundabout.tool
def publish(text: str) -> None:
    say("the world", text)


def search(w: roundabout.Worker, query: str, page: int) -> str:
    """Reserves its price first, so a call that the allowance cannot cover never runs."""
    with w.tool_call("search", {"query": query, "page": page}, reserve_usd=SEARCH_USD) as call:
        call.result(LIBRARY[query][page], cost_usd=SEARCH_USD)
    return LIBRARY[query][page]


def researcher(child: roundabout.Child, query: str) -> None:
    with (
        contextlib.suppress(roundabout.Cancelled),
        roundabout.worker(query, worker_id=child.worker_id) as w,
    ):
        found = []
        if query == "crashes":
            found.append(
                f"Figures are for {w.ask('Which roads?', options=['urban', 'rural'])} roads."
            )
            found.append(buy_report("Junction safety"))  # Policy makes this wait for a person.
        elif query == "cyclists":
            if not (reply := archive(query))["ok"]:
                say(query, reply["user_message"])
        elif query == "upkeep":
            try:
                publish("Roundabouts are cheap!")
            except roundabout.Denied as denied:
                say(query, f"{denied.rule}: {denied}")

        out_of_money = False
        try:
            for page in range(len(LIBRARY[query])):
                found.append(search(w, query, page))
        except roundabout.Denied as denied:
            say(query, f"{denied.rule}: {denied}")
            out_of_money = True
        for finding in found:
            w.propose("report", finding, section=query.title())
        w.result(found, partial=out_of_money)


# The leads.


def scripted_model(topic: str) -> Generator[tuple[str, dict[str, Any]], str, str]:
    """Stands in for a model: it yields tool calls, is sent their results, and returns a reply."""
    for query in QUERIES[topic]:
        yield "spawn", {"task": query, "name": "researcher", "budget_usd": 0.05}
    heard = []
    while "nothing to wait for" not in (text := (yield "wait", {})):
        heard += re.findall(r"Result: (.*)", text)
        if asked := re.search(r"asks \(request (\S+)\)", text):
            yield "answer", {"request_id": asked[1], "text": "urban"}
    return f"{sum(len(json.loads(each)) for each in heard)} findings on {topic}"


def launch_researcher(child: roundabout.Child, arguments: Mapping[str, Any]) -> None:
    # In the lead's context it is the lead's child, and knows its grants before the sidecar answers.
    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(researcher, child, arguments["task"])).start()


def lead(topic: str) -> None:
    # The environment, made by child.env(), says which worker this is.
    with roundabout.worker(topic) as w:
        if topic == "cost":
            w.progress("Reading about the cost of fountains")
            while not (steers := [m for m in w.messages(timeout=None) if m.kind == "steer"]):
                pass
            say(topic, str(steers[0]))
            w.progress("Back on the subject")

        # A real model would be given tools.anthropic() or tools.openai().
        tools = roundabout.SupervisorTools(launch_researcher)
        model = scripted_model(topic)
        result: Any = None
        try:
            while True:
                with w.model_call("scripted", reserve_usd=0.01) as turn:
                    turn.usage(input_tokens=400, output_tokens=40, cost_usd=0.002)
                name, arguments = model.send(result)
                result = tools.call(name, arguments)
                say(topic, f"{name} -> {result}")
        except StopIteration as finished:
            w.result(finished.value)


# The director.


def director(run_id: str) -> None:
    steered = set()

    def check_in(seen: roundabout.CheckIn) -> roundabout.Decision:
        if seen.alerts:
            say("director", seen.render())
        if "fountains" in seen.note and seen.worker_id not in steered:
            steered.add(seen.worker_id)
            return roundabout.Steer("Leave the fountains, and look at the junction itself.")
        return "wait"

    with (
        roundabout.worker(
            "Should the town build a roundabout?",
            run_id=run_id,
            worker_id="director",
            budget_usd=1.00,
            subscribe=roundabout.Subscription(depth=-1, include_types=["worker_complete"]),
        ) as w,
        contextlib.ExitStack() as processes,
    ):
        with roundabout.InOrderWriter("report"):
            leads = [
                w.spawn(topic, worker_id=topic, name="lead", budget_usd=0.40, grants=["research"])
                for topic in QUERIES
            ]
            for child in leads:
                command = [sys.executable, __file__, "--lead", child.task]
                processes.enter_context(subprocess.Popen(command, env=child.env()))

            # Every ancestor hears of a request. These are for the leads and the person.
            passed_over: set[str] = set()
            while True:
                outcomes = roundabout.supervise(
                    leads, on_checkin=check_in, skip=passed_over, timeout=90, cancel_on_timeout=True
                )
                if not outcomes.questions:
                    break
                passed_over |= {each.request.request_id for each in outcomes if each.request}

        say("director", outcomes.render(500))
        say("director", f"Bubbled up from the whole tree:\n{w.messages().render(1000)}")
        w.result(
            {each.worker_id: each.value for each in outcomes},
            partial=any(each.status != "success" for each in outcomes),
        )


# The person.


def watch_report(revisions: Iterator[roundabout.Revision]) -> None:
    for revision in revisions:
        say("report", f"revision {revision.number}: {revision.edits[0].text}")


def person(run_id: str) -> roundabout.Outcome:
    passed_over: set[str] = set()
    with roundabout.follow_document("report", run_id=run_id) as revisions:
        threading.Thread(target=watch_report, args=(revisions,)).start()
        while True:
            outcome = roundabout.supervise(f"{run_id}/director", skip=passed_over, timeout=100)
            if not outcome.request:
                return outcome
            if outcome.request.needs_person:
                say("person", f"Approving: {outcome.request.render()}")
                outcome.approve()
            else:
                passed_over.add(outcome.request.request_id)


@contextlib.contextmanager
def own_sidecar() -> Iterator[str]:
    """Serves on free loopback ports, which its first line of log names."""
    with tempfile.TemporaryDirectory() as data:
        command = [sys.executable, "-m", "roundabout_sidecar", "serve"]
        command += ["--data-dir", data, "--config", str(POLICY)]
        command += [f"--{listener}=127.0.0.1:0" for listener in ("grpc", "web", "ops")]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as sidecar:
            assert sidecar.stderr
            try:
                for line in sidecar.stderr:
                    if '"event": "ready"' in line:
                        break
                    sys.stderr.write(line)
                else:
                    sys.exit("The sidecar did not start.")
                yield json.loads(line)["grpc"]
            finally:
                sidecar.terminate()
                sidecar.communicate()


def main() -> None:
    parser = argparse.ArgumentParser(description="Run a three-level research tree.")
    parser.add_argument("--address", help="a sidecar that serves research_tree.toml")
    parser.add_argument("--lead", choices=QUERIES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.lead:
        lead(options.lead)
        return

    with contextlib.ExitStack() as stack:
        os.environ["ROUNDABOUT_ADDRESS"] = options.address or stack.enter_context(own_sidecar())
        run_id = f"research-{uuid.uuid4().hex[:6]}"
        directing = threading.Thread(target=director, args=(run_id,), daemon=True)
        directing.start()
        outcome = person(run_id)
        directing.join(10)
        say("person", outcome.render())
        say("person", f"The tree spent ${roundabout.peek(outcome).subtree_totals.cost_usd:.3f}.")
        print(f"\n{roundabout.read_document('report', run_id=run_id).text}")
    sys.exit(outcome.status != "success")


if __name__ == "__main__":
    main()
