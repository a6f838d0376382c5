"""What every trial has: a real sidecar to start and kill, a relay before it, and clients' tasks."""

import asyncio
import contextlib
import random
import re
import struct
import sys
import time
from collections import Counter
from pathlib import Path

from conformance.relay import Relay

PATIENCE_SECONDS = 60

_BUG = re.compile("Traceback|event_failed|intake_failed|listener_failed")


async def until(condition, seconds=PATIENCE_SECONDS):
    """Gives up quietly: the checker finds what is then missing from the history."""
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
    return bool(condition())


class Rig:
    def __init__(self, sidecar, seed, history, defect):
        self.sidecar, self.seed, self.history, self.defect = sidecar, seed, history, defect
        self.random = random.Random(seed)
        self.injected = Counter()
        self._launcher = sidecar.launcher
        self._clock = sidecar.config.with_name("clock")
        self._clock.touch()
        self._tasks = []

    async def start(self):
        script = Path(__file__).with_name("tampered.py")
        tampering = sys.executable, "-P", script, self._clock, self.defect
        self.sidecar.launcher = *self._launcher, *tampering
        await asyncio.to_thread(self.sidecar.start, "--drain-seconds", "0.2")

    async def kill(self):
        assert self.sidecar.process.poll() is None, f"it died: {self.sidecar.log.read_text()}"
        await asyncio.to_thread(self.sidecar.kill)

    def shift_clock(self, seconds):
        with self._clock.open("r+b") as file:
            file.write(struct.pack("q", seconds))

    async def linger(self, longest_seconds):
        await asyncio.sleep(self.random.uniform(0, longest_seconds))

    def times_logged(self, event):
        return self.sidecar.log.read_text().count(f'"event": "{event}"')

    def bugs_logged(self):
        return [line for line in self.sidecar.log.read_text().splitlines() if _BUG.search(line)]

    @contextlib.asynccontextmanager
    async def _running(self, policy):
        """Starts the sidecar. Tasks that are launched in the block end with it."""
        self._began = time.monotonic()
        self.shift_clock(0)
        self._write_policy(policy)
        await self.start()
        with contextlib.closing(Relay(self.sidecar.address)) as self.relay:
            async with asyncio.TaskGroup() as self._group:
                yield
                for task in self._tasks:
                    task.cancel()

    async def _inject(self, faults):
        for fault in faults:
            self._note(fault.__name__)
            await fault(self)
            self.injected[fault.__name__] += 1
            if not await self._recover(fault.__name__):
                return

    async def _recover(self, fault):
        """Waits for the clients to make progress again. Returns whether they did."""
        raise NotImplementedError

    def _write_policy(self, policy):
        draft = self.sidecar.config.with_suffix(".new")
        draft.write_text(policy)
        draft.replace(self.sidecar.config)

    def _note(self, stage):
        """pytest shows these lines when the trial fails."""
        print(f"{time.monotonic() - self._began:6.1f} s  {stage}")

    def _launch(self, *coroutines):
        self._tasks += map(self._group.create_task, coroutines)

    def _client(self, kind, name, *, relayed=False, **options):
        address = (self.relay if relayed else self.sidecar).address
        client = kind(name, address, self.history, random.Random(f"{self.seed}{name}"), **options)
        self._launch(client.run())
        return client
