"""Reading and following a run's live documents."""

import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

from roundabout._context import current_worker
from roundabout._supervisor import control
from roundabout._supervisor.threads import off_loop
from roundabout._types.errors import Closed
from roundabout.v1 import event_pb2, record_pb2, service_pb2

if TYPE_CHECKING:
    from roundabout._transport.client import SupervisorClient


@dataclass(frozen=True)
class Edit:
    """Appends to a section, or replaces its text. The untitled section is ""."""

    text: str
    section: str = ""
    replace: bool = False

    @classmethod
    def _from(cls, edit: event_pb2.Edit) -> Self:
        return cls(edit.text, edit.section, edit.replace)


@dataclass(frozen=True)
class Proposal:
    position: int
    worker_id: str
    edit: Edit


@dataclass(frozen=True)
class Document:
    name: str
    revision: int
    writer: str
    sections: Mapping[str, str]
    # The oldest of those that await the writer.
    proposals: tuple[Proposal, ...]

    @property
    def text(self) -> str:
        """As Markdown, with the untitled section first."""
        titled = [f"## {heading}\n\n{text}" for heading, text in self.sections.items() if heading]
        return "\n\n".join(filter(None, (self.sections.get(""), *titled)))


@dataclass(frozen=True)
class Revision:
    number: int
    edits: tuple[Edit, ...]
    # Empty for the writer's own change.
    proposed_by: str
    reason: str


class DocumentRef(NamedTuple):
    """Identifies a document."""

    owner: str
    run_id: str
    name: str

    @classmethod
    def of(cls, name: str, run_id: str | None, owner: str | None) -> Self:
        if (me := current_worker()) and run_id in (None, me.run_id):
            run_id, owner = me.run_id, owner or me.owner
        if run_id is None:
            raise ValueError("outside a worker, name the document's run with run_id")
        if not (name and run_id):
            raise ValueError("a document's name and run_id cannot be empty")
        return cls(owner or "", run_id, name)

    def read(self, client: "SupervisorClient") -> Document:
        request = service_pb2.GetDocumentRequest(
            owner=self.owner, run_id=self.run_id, document=self.name
        )
        found = client.call(client.stub.GetDocument, request).document
        return Document(
            found.name,
            found.revision,
            found.writer,
            {section.heading: section.text for section in found.sections},
            tuple(map(_proposal, found.proposals)),
        )

    def subscription(self, record_type: str, cursor: str = "") -> service_pb2.Subscribe:
        return service_pb2.Subscribe(
            scope=service_pb2.Scope(owner=self.owner, run_id=self.run_id),
            filter=event_pb2.Filter(include_types=[record_type]),
            cursor=cursor,
            check_in_ms=-1,
        )


def _proposal(record: record_pb2.Record) -> Proposal:
    edit = Edit._from(record.event.progress.document_proposal.edit)
    return Proposal(record.position, record.worker_id, edit)


def read_document(
    name: str, *, run_id: str | None = None, owner: str | None = None, address: str | None = None
) -> Document:
    """The document's current revision. Inside a worker, the run is that worker's by default."""
    ref = DocumentRef.of(name, run_id, owner)
    with control.connect(address) as client:
        return ref.read(client)


def follow_document(
    name: str,
    *,
    after: int = 0,
    timeout: float | None = None,
    run_id: str | None = None,
    owner: str | None = None,
    address: str | None = None,
) -> "Revisions":
    """The revisions numbered above `after`: first those stored, then each as it is made.

    Use it under `with`, and iterate with `for` or `async for`. It ends once `timeout` seconds
    have passed, or when any thread closes it.
    """
    return Revisions(DocumentRef.of(name, run_id, owner), after, timeout, address)


class Revisions:
    def __init__(
        self, ref: DocumentRef, after: int, timeout: float | None, address: str | None
    ) -> None:
        self._name = ref.name
        self._after = after
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._unread: deque[Revision] = deque()
        self._client = control.connect(address)
        self._client.subscribe(ref.subscription("document_revised", "start"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._client.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Revision:
        if not self._fill():
            raise StopIteration
        return self._unread.popleft()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Revision:
        try:
            more = bool(self._unread) or await off_loop(self._fill)
            if not more:
                raise StopAsyncIteration
        except BaseException:
            self.close()
            raise
        return self._unread.popleft()

    def _fill(self) -> bool:
        while not self._unread:
            try:
                frames = self._client.frames(self._deadline)
            except Closed:
                return False
            if not frames:
                self.close()
            for record in (record for frame in frames for record in frame.records.records):
                made = record.revision
                if made.document == self._name and made.number > self._after:
                    edits = tuple(map(Edit._from, made.edits))
                    self._unread.append(Revision(made.number, edits, record.worker_id, made.reason))
        return True
