"""The child process that holds the price table, which would add 20 MB to the sidecar."""

import asyncio
import contextlib
import logging
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process

import msgspec

from roundabout_sidecar.prices import child_process
from roundabout_sidecar.prices.cards import Query, TableFile
from roundabout_sidecar.prices.child_process import Lookup, Reply

log = logging.getLogger(__name__)

_IDLE_SECONDS = 2
_REPLY_SECONDS = 20
_MAX_REPLY_BYTES = 16 << 20


class PriceProcess:
    """Started by a question, and ended soon after the last. Ask one question at a time."""

    def __init__(self, file: TableFile | None) -> None:
        self.file = file
        self._process: Process | None = None
        self._idle: asyncio.TimerHandle | None = None
        self._ending: set[asyncio.Task[object]] = set()
        self._fallback: Lookup | None = None

    async def ask(self, queries: list[Query]) -> Reply:
        # A second try is for a process that was killed from outside.
        for _ in range(0 if self._fallback else 2):
            try:
                async with asyncio.timeout(_REPLY_SECONDS):
                    return await self._ask_process(queries)
            except (OSError, msgspec.DecodeError) as error:
                log.warning("price_process_failed", extra={"error": repr(error)})
        # Limits depend on prices, so they are worth the memory.
        self._fallback = self._fallback or await asyncio.to_thread(Lookup, self.file)
        return await asyncio.to_thread(self._fallback.answer, queries)

    async def _ask_process(self, queries: list[Query]) -> Reply:
        if self._idle:
            self._idle.cancel()
        request = child_process.line(queries)
        if not self._process:
            request = child_process.line(self.file) + request
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-Pm", child_process.__name__),
                stdin=PIPE,
                stdout=PIPE,
                stderr=DEVNULL,
                limit=_MAX_REPLY_BYTES,
                process_group=0,
            )
        assert self._process.stdin and self._process.stdout
        try:
            self._process.stdin.write(request)
            reply = msgspec.json.decode(await self._process.stdout.readline(), type=Reply)
        except BaseException:
            # Its late reply would be taken for the answer to the next question.
            self._end()
            raise
        self._idle = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._end)
        return reply

    def _end(self) -> None:
        if self._idle:
            self._idle.cancel()
        if process := self._process:
            self._process = None
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            task = asyncio.create_task(process.communicate())
            self._ending.add(task)
            task.add_done_callback(self._ending.discard)

    async def close(self) -> None:
        self._end()
        await asyncio.gather(*self._ending)
