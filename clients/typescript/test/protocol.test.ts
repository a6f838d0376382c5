import assert from "node:assert/strict";
import { test } from "node:test";
import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { Attempt } from "../src/attempt.js";
import type { BodyInit } from "../src/entry.js";
import * as pb from "../src/proto.js";
import { WorkProtocol } from "../src/protocol.js";

const { STORED, REJECTED, RETRY_LATER } = pb.ReceiptStatus;
const NOTE = { case: "note", value: { text: "working" } } as const;
const LATER = 10_000;

/** A connected protocol with one worker, whose start is stored. */
function started(capacityBytes = 1 << 20) {
  const protocol = new WorkProtocol(capacityBytes, () => undefined);
  const commands: string[] = [];
  const worker = create(pb.WorkerRefSchema, { owner: "default", runId: "r", workerId: "w" });
  const attempt = new Attempt(worker, {
    onCommand: ({ commandId }) => !commands.push(commandId),
    onTerms: () => undefined,
    onDelivery: () => undefined,
    onOutage: () => undefined,
  });
  const emit = (body: BodyInit) => protocol.emit(attempt, body, 0, 0);
  const hear = (response: MessageInitShape<typeof pb.WorkResponseSchema>) =>
    protocol.receive(create(pb.WorkResponseSchema, response), 0);
  const receipt = (...statuses: pb.ReceiptStatus[]) =>
    hear({ receipts: [{ receipts: statuses.map((status) => ({ status })) }] });
  const send = (now = LATER) => protocol.nextFrame(now)?.events.map(({ seq }) => Number(seq));
  hear({ welcome: {} });
  emit({ case: "started", value: {} });
  send();
  receipt(STORED);
  return { protocol, worker, commands, emit, hear, receipt, send };
}

test("notes linger to fill a batch, but a call's start does not", () => {
  const { emit, send } = started();
  emit(NOTE);
  assert.equal(send(1), undefined);
  emit({ case: "toolStarted", value: { callId: "c" } });
  assert.deepEqual(send(1), [2, 3]);
});

test("after RETRY_LATER it waits for all receipts, backs off, and resends in order", () => {
  const { protocol, emit, send, receipt } = started();
  emit(NOTE);
  emit(NOTE);
  send();
  emit(NOTE);
  send();
  receipt(STORED, RETRY_LATER);
  emit(NOTE);
  assert.equal(send(), undefined);
  receipt(RETRY_LATER);
  assert.equal(send(10), undefined);
  const frame = protocol.nextFrame(LATER);
  assert.deepEqual([frame?.retry, frame?.events.map(({ seq }) => seq)], [true, [3n, 4n, 5n]]);
});

test("a new stream resumes with what stands and the cursor, then resends the rest", () => {
  const { protocol, worker, emit, send, receipt, hear } = started();
  emit({ case: "toolStarted", value: { callId: "done" } });
  emit({ case: "toolCompleted", value: { callId: "done" } });
  emit({ case: "toolStarted", value: { callId: "open" } });
  send();
  receipt(STORED, STORED, STORED);
  hear({ deliveries: [{ recipient: worker, record: {}, cursor: "here" }] });
  emit(NOTE);
  send();
  protocol.disconnect();
  const resumed = protocol.connect().resume?.workers[0];
  assert.ok(resumed);
  assert.deepEqual(
    resumed.standing.map(({ seq }) => seq),
    [1n, 4n],
  );
  assert.deepEqual(
    [resumed.cursor, resumed.earlier?.events, resumed.earlier?.calls],
    ["here", 2n, 1n],
  );
  hear({ welcome: {} });
  assert.deepEqual(send(), [5]);
});

test("a repeated command is acknowledged again but acted on once", () => {
  const { protocol, worker, hear, commands } = started();
  const command = { commandId: "c", worker, kind: { case: "steer", value: {} } } as const;
  hear({ commands: [command, command] });
  assert.deepEqual(commands, ["c"]);
  assert.equal(protocol.nextFrame(0)?.acks.length, 2);
});

test("a rejected ending is replaced once", () => {
  const { protocol, emit, send, receipt } = started();
  emit({ case: "result", value: {} });
  send();
  receipt(REJECTED);
  assert.equal(protocol.nextFrame(LATER)?.events[0]?.kind.case, "failed");
  receipt(REJECTED);
  assert.equal(protocol.hasWork, false);
});

test("a full buffer stays under its cap, and keeps totals, open calls and the last checkpoint", () => {
  const { protocol, emit } = started(20_000);
  emit({ case: "toolStarted", value: { callId: "open" } });
  emit({ case: "note", value: { checkpointJson: "1" } });
  for (let turn = 0; turn < 1000; turn++) {
    emit({ case: "modelEnded", value: { usage: { costMicroUsd: 3n } } });
    assert.ok(protocol.outbox.size <= 20_000);
  }
  const bodies = protocol.outbox.queued.map(({ body }) => body);
  assert.deepEqual(
    bodies.slice(0, 3).map((body) => body.case),
    ["toolStarted", "note", "omitted"],
  );
  const costs = bodies
    .flatMap((body) =>
      body.case === "omitted" || body.case === "modelEnded" ? (body.value.usage ?? []) : [],
    )
    .map((usage) => Number(usage.costMicroUsd));
  assert.equal(
    costs.reduce((sum, cost) => sum + cost),
    3000,
  );
  assert.equal(protocol.outbox.unsent, 1002);
});

test("a spawn stands until its child has ended", () => {
  const { protocol, worker, emit, send, receipt, hear } = started();
  for (const childId of ["ended", "live"]) emit({ case: "spawned", value: { childId } });
  send();
  receipt(STORED, STORED);
  hear({ deliveries: [{ recipient: worker, record: { workerId: "ended", ending: {} } }] });
  const standing = protocol.connect().resume?.workers[0]?.standing;
  assert.deepEqual(
    standing?.map(({ seq }) => seq),
    [1n, 3n],
  );
});

test("usage is summed apart wherever its price would differ, or it is unmeasured", () => {
  const { protocol, emit, send, receipt } = started();
  const used = { model: "m", cacheWriteTokens: 5n, cacheWrite1hTokens: 2n };
  const usages = [
    used,
    used,
    { ...used, provider: "aws" },
    { ...used, serviceTier: "flex" },
    { ...used, estimated: true },
    { model: "m" },
  ];
  for (const usage of usages) emit({ case: "modelEnded", value: { usage } });
  emit({ case: "modelEnded", value: { usage: { model: "m" }, error: "refused" } });
  receipt(...(send() ?? []).map(() => STORED));
  const sums = protocol.connect().resume?.workers[0]?.earlier?.usage;
  assert.deepEqual(
    sums?.map((sum) => `${sum.turns} ${sum.cacheWrite1hTokens}`),
    ["2 4", "1 2", "1 2", "1 2", "1 0"],
  );
});
