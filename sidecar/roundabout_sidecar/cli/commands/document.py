"""`roundabout document`."""

from typing import Annotated

import typer

from roundabout.v1 import service_pb2
from roundabout_sidecar.cli import options
from roundabout_sidecar.cli.client import CALL_SECONDS, connect
from roundabout_sidecar.errors import SetupError
from roundabout_sidecar.records.json_codec import json_line, plain
from roundabout_sidecar.terminal import complain, say, write_lines


def document(
    run: Annotated[str, typer.Argument(callback=options.checked_text, help="The run's id.")],
    name: Annotated[str, typer.Argument(callback=options.checked_text, help="The document's.")],
    owner: options.Owner = "",
    as_json: options.AsJson = False,
    address: options.Address = "",
) -> None:
    """Print a run's live document as it stands."""
    request = service_pb2.GetDocumentRequest(owner=owner, run_id=run, document=name)
    with connect(address) as sidecar:
        found = sidecar.GetDocument(request, timeout=CALL_SECONDS).document
    if not (found.writer or found.proposals):
        raise SetupError(f"run {run} has no document {name}")
    if as_json:
        write_lines([json_line(plain(found))])
        return
    blocks = []
    for section in found.sections:
        if section.heading:
            blocks.append(f"## {section.heading}")
        blocks.append(section.text.replace("\r\n", "\n").rstrip("\n").expandtabs(4))
    if blocks:
        say(*"\n\n".join(blocks).split("\n"))
    if found.proposals:
        complain(f"revision {found.revision}; proposals are waiting for the document's writer")
