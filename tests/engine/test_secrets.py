"""Made-up secrets go in through every text field, and are found nowhere afterwards."""

import asyncio
import json
import random
import threading

import pytest

from roundabout.v1 import event_pb2
from roundabout.v1 import service_pb2 as pb
from roundabout_sidecar.intake.intake import Intake
from tests.intake.helpers import MASK, noise, pem_line, shaped_secrets
from tests.support.daemon import PATIENCE
from tests.support.events import Sender

# Ids are never redacted. Any other text field, present or future, gets a secret.
IDS = {"parent_id": "", "child_id": "child", "request_id": "q1", "document": "report"}
FULL = {"verbosity": "VERBOSITY_FULL"}
CONTEXTS = ["{}", "see {} here", "https://h/p?a={}&b=1", 'run --with="{}"\n']
NAMED = ["password={}", "api_key: {}", "pg://me:{}@db/x", "Authorization: Bearer {}"]


class Planter:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.planted = []

    def text(self):
        seed = self.random.getrandbits(32)
        if seed % 2:
            secret, forms = "a1b2" + noise(20, seed=seed), NAMED
        else:
            short = [secret for _, secret in shaped_secrets(seed) if len(secret) < 200]
            secret, forms = self.random.choice(short), CONTEXTS
        self.planted.append(secret[-14:].encode())
        return self.random.choice(forms).format(secret)

    def structure(self):
        value = self.text()
        wrappers = [lambda v: [1, v], lambda v: {"a": v}, lambda v: {self.text(): v}]
        for _ in range(self.random.randrange(4)):
            value = self.random.choice(wrappers)(value)
        return json.dumps(self.random.choice([lambda v: v, json.dumps, repr])(value))

    def fill(self, message):
        message.SetInParent()
        for field in message.DESCRIPTOR.fields:
            name, value = field.name, getattr(message, field.name)
            if field.message_type and field.containing_oneof:
                continue
            if field.message_type and field.message_type.GetOptions().map_entry:
                value[self.text()] = self.text()
            elif field.message_type:
                self.fill(value.add() if hasattr(value, "add") else value)
            elif name in IDS:
                setattr(message, name, IDS[name])
            elif isinstance(value, str):
                setattr(message, name, self.structure() if name.endswith("_json") else self.text())
            elif field.type == field.TYPE_STRING:
                value.append(self.text())


def kinds(descriptor=event_pb2.Event.DESCRIPTOR):
    """The path to each alternative of an event."""
    choices = [f for f in descriptor.fields if f.message_type and f.containing_oneof]
    return [(f.name, *rest) for f in choices for rest in kinds(f.message_type)] or [()]


@pytest.mark.parametrize("seed", range(5))
async def test_no_secret_reaches_the_data_folder_or_a_monitor(start_daemon, tmp_path, seed):
    daemon, planter = await start_daemon(), Planter(seed)
    monitor = await daemon.monitor(filter=FULL)
    for index, path in enumerate(kinds()):
        part = event = Sender(f"w{index}").event(idempotency_key=planter.text())
        for name in path:
            part = getattr(part, name)
            planter.fill(part)
        await daemon.store(event)

    def signed():
        return {"actor": planter.text(), "reason": planter.text()}

    w = Sender("asker")
    await daemon.store(w.started(), w.request(question={"text": "Which?"}))
    answer = {"request_id": "q1", "value_json": planter.structure(), "rule": planter.text()}
    await daemon.command(w, answer=answer, **signed())
    await daemon.command(w, steer={"text": planter.text()}, **signed())
    await daemon.command(w, cancel={"alert_kind": planter.text()}, **signed())
    await daemon.command(w, revoke={}, **signed())
    revision = pb.ReviseDocumentRequest(run_id="r1", document="report", writer="editor")
    revision.reason = planter.text()
    planter.fill(revision.edits.add())
    await daemon.stub.ReviseDocument(revision)

    streamed = b""
    while (record := await monitor.next("records")).type != "document_revised":
        streamed += record.SerializeToString()
    streamed += record.SerializeToString()
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    for place in (streamed, stored):
        assert place.count(MASK.encode()) > 80
        assert [secret for secret in planter.planted if secret in place] == []


async def test_a_cancel_completes_while_a_huge_input_is_being_redacted(daemon, monkeypatch):
    began, cancelled = threading.Event(), threading.Event()
    admit = Intake.admit

    def held_admit(intake, event):
        began.set()
        assert cancelled.wait(PATIENCE)
        return admit(intake, event)

    other, body = Sender("other"), noise(2_000_000)
    await daemon.store(other.started())
    monkeypatch.setattr(Intake, "admit", held_admit)
    storing = asyncio.create_task(daemon.store(Sender().note(f"{pem_line('BEGIN')}\n{body}")))
    assert await asyncio.to_thread(began.wait, PATIENCE)
    assert list((await daemon.cancel(other)).workers) == [other.ref]
    assert not storing.done()
    cancelled.set()
    await storing
    [record] = await daemon.records("worker_note")
    assert record.event.progress.note.text == pem_line("BEGIN") + MASK


async def test_previews_show_only_the_listed_fields(start_daemon):
    daemon, w = await start_daemon('[tools.mail]\npreview = ["to"]'), Sender()
    arguments = {"body": "private", "to": "ann"}
    for index in range(30):
        started = w.tool_started(f"c{index}", "mail", arguments)
        await daemon.store(started, w.tool_failed(f"c{index}"))
    permit = {"tool": "mail", "args_json": json.dumps(arguments), "approval": "APPROVAL_PERSON"}
    await daemon.store(w.tool_started("open", "mail", arguments), w.request(permit=permit))
    alerts = [record.alert.message for record in await daemon.records("alert")]
    assert any('{"to":"ann"}' in message for message in alerts)
    assert "private" not in str(alerts)
    report = await daemon.report(w)
    [call], [request] = report.worker.open_calls, report.worker.open_requests
    assert call.preview == request.text == '{"to":"ann"}'
