"""The faults of an enforcement trial. Each lasts until clients have tried to make use of it."""

import asyncio
import contextlib
import shutil
import time

from tests.faults.enforced.history import MODEL, QUESTION, Span
from tests.faults.enforced.raw import LIMIT
from tests.faults.enforced.trial import STUCK_SECONDS
from tests.faults.faults import stopped
from tests.faults.rig import until


@contextlib.contextmanager
def _noted_in(spans):
    start = time.monotonic()
    yield
    spans.append(Span(start, time.monotonic()))


async def kill(trial):
    await trial.linger(0.3)
    with _noted_in(trial.history.outages):
        await trial.kill()
        with _noted_in(trial.history.deaths):
            await _outlast(trial)
        await trial.start()


async def wipe(trial):
    """The sidecar comes back with an empty folder, while requests are open and limits half used."""
    spender = trial.raw["metered"]
    with _noted_in(trial.history.outages), trial.approver.away():
        await _until_all_ask(trial)
        assert await until(lambda: 1 < spender.spent < LIMIT - 1)
        with spender.frozen():
            await trial.kill()
        trial.history.wipes.append(time.monotonic())
        # Moved first, since the dead sidecar's indexer may still be writing.
        old = trial.sidecar.data_dir.rename(trial.sidecar.data_dir.with_name(f"{time.time_ns()}"))
        shutil.rmtree(old, ignore_errors=True)
        await trial.start()


async def _outlast(trial):
    """Until a whole job, a spawn too, has been done with no sidecar, and a strict one tried."""
    jobs = {"default": ["metered", "family"], "strict": ["errand"]}
    await asyncio.gather(
        *(trial.complete(each, *jobs[name]) for name, each in trial.agents.items())
    )


async def cut_connections(trial):
    await trial.linger(0.3)
    with _noted_in(trial.history.outages):
        trial.relay.set("offline")
        await _outlast(trial)
        trial.relay.set("online")


async def lose_replies(trial):
    """Permits are granted and answers accepted, and none arrives."""
    with _noted_in(trial.history.outages):
        with trial.approver.away():
            await _until_all_ask(trial)
            trial.relay.set("muted")
        await until(lambda: not trial.approver.open)
        trial.relay.set("online")


async def freeze_sidecar(trial):
    """For longer than it takes a worker to be stuck, or lost for good."""
    with _noted_in(trial.history.pauses):
        with _noted_in(trial.history.outages), stopped(trial.sidecar.process):
            await asyncio.sleep(STUCK_SECONDS + 1)
        await trial.catch_up(trial.load.patience_seconds)


async def freeze_workers(trial):
    """They are given up as lost while they wait for answers, and then come back."""
    with _noted_in(trial.history.outages), trial.approver.away():
        asking = await _until_all_ask(trial)
        with contextlib.ExitStack() as freezes:
            for raw in trial.raw.values():
                freezes.enter_context(raw.frozen())
            for name, agent in trial.agents.items():
                freezes.enter_context(agent.frozen(name))
            await _until_given_up(trial, asking)
            # A supervisor drops the requests of a worker that has ended.
            trial.approver.open.clear()


async def freeze_a_child(trial):
    """It is given up before it has used its allowance, which its parent is then free to spend."""
    agent = trial.random.choice(list(trial.agents.values()))
    process = f"{agent.name}.child"

    def has_just_begun():
        calls = [call for call in trial.history.calls.values() if call.process == process]
        spent = [call for call in calls if call.worker == calls[-1].worker and call.tool == MODEL]
        return len(spent) == 1 and spent[0].outcome == "ran"

    with _noted_in(trial.history.outages):
        await until(has_just_begun)
        with agent.frozen(process):
            await _until_given_up(trial, {f"{process}-probe"})
            await trial.complete(agent, "permits")


IN_CI = kill, wipe, lose_replies, freeze_sidecar, freeze_workers, freeze_a_child


async def _until_all_ask(trial):
    """Returns a worker of each asking process, once the approver has been shown its request."""
    raw = trial.raw["tools"].name

    def asking():
        shown = filter(None, map(trial.history.calls.get, trial.approver.open))
        # An SDK may give up on a permit, but not on a question.
        return {
            call.process: call.worker
            for call in shown
            if call.outcome == "waiting" and (call.tool == QUESTION or call.process == raw)
        }

    # A request that is being answered will not stay open.
    await until(lambda: not trial.approver.answering)
    assert await until(lambda: asking().keys() == {raw, *trial.agents})
    return set(asking().values())


async def _until_given_up(trial, workers):
    verdicts, before = trial.history.verdicts, len(trial.history.verdicts)
    assert await until(
        lambda: workers <= {each.worker for each in verdicts[before:] if each.kind == "lost"}
    )
