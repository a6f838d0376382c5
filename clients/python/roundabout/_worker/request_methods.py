"""The methods by which a worker asks for something."""

from collections.abc import Sequence
from typing import Any

from roundabout._types.feedback import Feedback, Receipt
from roundabout._types.options import check_id, check_names, timeout_ms
from roundabout._types.values import to_name, to_text
from roundabout._worker import requests
from roundabout._worker.reporter import Reporter
from roundabout.v1 import event_pb2


class RequestMethods:
    _reporter: Reporter

    def ask(self, text: str, *, options: Sequence[str] = (), timeout: float | None = None) -> Any:
        """Asks the nearest ancestor or a monitor, and returns the answer.

        Raises Denied if they refuse, and Expired if nobody answers in time.
        """
        request = _question(text, options, timeout)
        return self._reporter.notifier.run(requests.ask(self._reporter, request))

    async def ask_async(
        self, text: str, *, options: Sequence[str] = (), timeout: float | None = None
    ) -> Any:
        request = _question(text, options, timeout)
        return await self._reporter.notifier.run_async(requests.ask(self._reporter, request))

    def ask_for_help(self, text: str, *, timeout: float | None = None) -> Any:
        """Like ask(), for a worker that cannot continue without help."""
        return self._reporter.notifier.run(requests.ask(self._reporter, _help(text, timeout)))

    async def ask_for_help_async(self, text: str, *, timeout: float | None = None) -> Any:
        request = _help(text, timeout)
        return await self._reporter.notifier.run_async(requests.ask(self._reporter, request))

    def propose(
        self, document: str, text: str, *, section: str = "", replace: bool = False
    ) -> Receipt:
        """Suggests an edit to one of the run's documents. The decision comes in messages()."""
        check_id(document, "document")
        edit = event_pb2.Edit(section=to_name(section), text=to_text(text), replace=bool(replace))
        proposal = event_pb2.DocumentProposal(document=document, edit=edit)
        return self._reporter.report_and_check("document_proposal", proposal)

    def feedback(self) -> list[Feedback]:
        """The last 100 receipts, answers, guard decisions and alerts, oldest first."""
        return list(self._reporter.feedback.copy())


def _question(text: str, options: Sequence[str], timeout: float | None) -> event_pb2.Request:
    question = event_pb2.Question(
        text=to_text(text), options=check_names(options, "options", longest=None)
    )
    return event_pb2.Request(question=question, timeout_ms=timeout_ms(timeout) or 0)


def _help(text: str, timeout: float | None) -> event_pb2.Request:
    call = event_pb2.Help(text=to_text(text))
    return event_pb2.Request(help=call, timeout_ms=timeout_ms(timeout) or 0)
