"""Document writers: a manual one, and one that accepts every proposal in order."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Self

from roundabout._supervisor import control
from roundabout._supervisor.documents import Document, DocumentRef, Edit, Proposal
from roundabout._supervisor.threads import off_loop
from roundabout._transport import process
from roundabout._types.errors import Closed, Refused, Unreachable
from roundabout._types.format import duration
from roundabout._types.values import log, to_text
from roundabout.v1 import event_pb2, service_pb2

if TYPE_CHECKING:
    from roundabout._transport.client import SupervisorClient

_DRAIN_SECONDS = 30.0


class DocumentWriter:
    """Settles a document's proposals. Each change returns the document's revision after it.

    `base` is the revision that the writer looked at; a stale one is Refused. The first to change
    a document is its writer, and any other is Refused unless it takes over.
    """

    def __init__(
        self,
        name: str,
        *,
        writer: str = "writer",
        take_over: bool = False,
        run_id: str | None = None,
        owner: str | None = None,
        address: str | None = None,
    ) -> None:
        self._ref = DocumentRef.of(name, run_id, owner)
        self._writer = writer
        self._take_over = take_over
        self._address = address
        # Set while a caller keeps one client for many calls.
        self._shared_client: SupervisorClient | None = None

    def read(self) -> Document:
        with self._connected() as client:
            return self._ref.read(client)

    def accept(self, proposal: Proposal, *, base: int) -> int:
        return self._revise(base, [proposal.edit], proposal.position, "")

    def reshape(self, proposal: Proposal, *edits: Edit, base: int, reason: str = "") -> int:
        """Applies these edits in place of the proposal's."""
        if not edits:
            raise ValueError("reshape needs at least one edit; to apply none, reject")
        return self._revise(base, edits, proposal.position, reason)

    def reject(self, proposal: Proposal, *, base: int, reason: str = "") -> int:
        return self._revise(base, [], proposal.position, reason)

    def edit(self, *edits: Edit, base: int, reason: str = "") -> int:
        """Makes a change of the writer's own."""
        return self._revise(base, edits, 0, reason)

    def _revise(self, base: int, edits: Sequence[Edit], proposal: int, reason: str) -> int:
        request = service_pb2.ReviseDocumentRequest(
            owner=self._ref.owner,
            run_id=self._ref.run_id,
            document=self._ref.name,
            writer=self._writer,
            take_over=self._take_over,
            base_revision=base,
            proposal=proposal,
            edits=[
                event_pb2.Edit(section=to_text(e.section), text=to_text(e.text), replace=e.replace)
                for e in edits
            ],
            reason=to_text(reason),
        )
        with self._connected() as client:
            # Safe to retry: an applied change has made its base stale or its proposal settled.
            revision = client.call(client.stub.ReviseDocument, request).revision
        self._take_over = False
        return revision

    def _connected(self) -> "contextlib.AbstractContextManager[SupervisorClient]":
        return (
            contextlib.nullcontext(self._shared_client)
            if self._shared_client
            else control.connect(self._address)
        )


class InOrderWriter(DocumentWriter):
    """Under `with` or `async with`, accepts every proposal in the background, oldest first.

    Leaving the block accepts those still waiting. Override review() to reshape or reject some.
    """

    _thread: threading.Thread | None = None
    _stopping = False
    _failure: Exception | None = None

    def review(self, proposal: Proposal, base: int) -> int:
        """Settles one proposal, and returns the revision after that."""
        return self.accept(proposal, base=base)

    def __enter__(self) -> Self:
        if self._thread:
            raise RuntimeError("this writer is running already")
        with _unless_run_is_unknown():
            holder = self.read().writer
            if holder not in ("", self._writer) and not self._take_over:
                raise Refused("forbidden", f"the writer of {self._ref.name} is {holder}")
        self._stopping, self._failure = False, None
        self._shared_client = control.connect(self._address)
        self._thread = threading.Thread(target=self._run, name="roundabout-writer", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        assert self._thread and self._shared_client
        try:
            # This process's own proposals may still be in its buffer.
            process.flush()
            self._stopping = True
            self._shared_client.wake()
            self._thread.join(_DRAIN_SECONDS)
            if self._thread.is_alive():
                self._failure = TimeoutError(
                    f"proposals for {self._ref.name} were still waiting after "
                    f"{duration(_DRAIN_SECONDS)}; they are kept for the next writer"
                )
        finally:
            self._shared_client.close()
            self._thread.join(1)
            self._thread = self._shared_client = None
        if self._failure and error is None:
            raise self._failure

    async def __aenter__(self) -> Self:
        return await off_loop(self.__enter__)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await off_loop(lambda: self.__exit__(kind, error, traceback))

    def _run(self) -> None:
        assert self._shared_client
        client = self._shared_client
        client.subscribe(self._ref.subscription("document_proposed"), retry_forever=True)
        try:
            while not self._stopping:
                client.frames()
                # A frame arrives when the sidecar is back, and triggers another drain.
                with contextlib.suppress(Unreachable):
                    self._drain()
            self._drain()
        except Closed:
            pass
        except Exception as error:
            log.warning("The writer of %s has stopped: %s", self._ref.name, error)
            self._failure = error

    def _drain(self) -> None:
        """The sidecar's list of waiting proposals is the only state, so none is applied twice."""
        with _unless_run_is_unknown():
            while (document := self.read()).proposals:
                base = document.revision
                try:
                    for proposal in document.proposals:
                        base = self._settle(proposal, base)
                except Refused as refused:
                    if refused.code not in ("stale_revision", "settled"):
                        raise

    def _settle(self, proposal: Proposal, base: int) -> int:
        try:
            return self.review(proposal, base)
        except Refused as refused:
            if refused.code != "limit":
                raise
            return self.reject(proposal, base=base, reason=refused.message)


@contextlib.contextmanager
def _unless_run_is_unknown() -> Iterator[None]:
    """A writer may start before any worker of its run."""
    try:
        yield
    except Refused as refused:
        if refused.code != "not_found":
            raise
