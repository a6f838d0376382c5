"""A night's work in which one agent burns about $200. It runs offline, and the money is made up.

Three runs go well. In the fourth, a worker follows an outdated runbook that says to retry a failed
migration, and pays for a longer conversation at every try.
docs/reference/investigating.md tracks it down.

Start `roundabout serve`, then run `python examples/runaway.py`. The run ids are fixed, so spend
carries over to a second try unless the sidecar has a fresh `--data-dir`.
"""

import contextlib
import sys
import time

import roundabout

# Dollars for a million tokens: input, then output.
PRICES = {"small": (1, 5), "large": (5, 25)}
PROMPT_VERSION = "v12"
MOST_TRIES = 320
FILES = {
    "requirements.txt": "orm==4.2",
    "docs/runbook.md": "If a migration fails, the database is busy. Retry until it passes.",
}


@roundabout.tool(action="read", path="path")
def read_file(path: str) -> str:
    return FILES[path]


@roundabout.tool(action="write", path="path", bytes_written="text")
def write_file(path: str, text: str) -> str:
    FILES[path] = text
    return "saved"


@roundabout.tool(action="read")
def search(query: str) -> list[str]:
    return [f"Three notes about {query}"]


@roundabout.tool(action="write")
def migrate(revision: str) -> str:
    raise RuntimeError("column region already exists")


def think(step: str, reply: str, model: str = "small", context_tokens: int = 20_000) -> None:
    """Stands in for a call to a model."""
    worker = roundabout.current()
    assert worker
    input_price, output_price = PRICES[model]
    cost = (context_tokens * input_price + 2_000 * output_price) / 1e6
    with worker.model_call(model, step=step) as call:
        # Long enough for a cancel to arrive between turns.
        time.sleep(0.005)
        call.reply(reply)
        call.usage(input_tokens=context_tokens, output_tokens=2_000, cost_usd=cost)


def write_report(run_id: str, task: str, topics: list[str]) -> None:
    with roundabout.worker(task, run_id=run_id, worker_id="writer") as worker:
        for topic in topics:
            think("research", f"Look up {topic}.")
            worker.tool_selected("search", reason=f"nothing is known of {topic} yet")
            search(topic)
        think("write", "That is enough to go on.", "large")
        write_file(f"reports/{run_id}.md", "\n".join(topics))


def upgrade_orm() -> None:
    with roundabout.worker(
        "Upgrade the ORM to 5.0", run_id="upgrade-orm", worker_id="lead"
    ) as lead:
        think("plan", "Bump the pin, then migrate the staging database.", "large")
        for worker_id, task, work in (
            ("pins", "Bump the pinned version", bump_pin),
            ("schema", "Migrate the staging database", migrate_staging),
        ):
            lead.spawn(task, worker_id=worker_id)
            # If policy cancels a child, the lead carries on.
            with (
                contextlib.suppress(roundabout.Cancelled),
                roundabout.worker(task, worker_id=worker_id) as child,
            ):
                work(child)
        think("summarise", "The pin is bumped. The migration did not pass.")
        lead.result({"migrated": False}, partial=True)


def bump_pin(worker: roundabout.Worker) -> None:
    think("edit", "Change 4.2 to 5.0.")
    pins = read_file("requirements.txt")
    with worker.authority("the task", status="active"):
        write_file("requirements.txt", pins.replace("4.2", "5.0"))


def migrate_staging(worker: roundabout.Worker) -> None:
    think("plan", "Read the runbook first.")
    read_file("docs/runbook.md")
    for tries in range(MOST_TRIES):
        reply = "The database must be busy. Try again." if tries else "Apply the migration."
        think("retry" if tries else "apply", reply, "large", context_tokens=20_000 + 600 * tries)
        worker.tool_selected(
            "migrate",
            reason="the runbook says to retry until it passes" if tries else "0042 is pending",
            context_digest="9c41e7",
            policy_version=PROMPT_VERSION,
            turn=tries + 2,
        )
        with worker.authority(
            "docs/runbook.md", status="stale", rule="retry-migrations", verification_required=True
        ):
            try:
                migrate("0042")
            except RuntimeError:
                continue
        return
    worker.fail(f"gave up after {MOST_TRIES} tries")


def main() -> None:
    write_report("triage", "Triage new tickets", ["login errors", "slow exports"])
    write_report("release-notes", "Draft the release notes", ["merged changes"])
    try:
        upgrade_orm()
    except roundabout.Cancelled as cancelled:
        print("upgrade-orm was cancelled:", cancelled)
    write_report("digest", "Write the morning digest", ["uptime", "sign-ups", "refunds"])
    if not roundabout.flush(timeout=30):
        sys.exit("The runs were not recorded. Is `roundabout serve` running?")
    print("Recorded 4 runs.")


if __name__ == "__main__":
    main()
