// What only this client does with an interrupt or a pause. The conformance suite covers the rest.

import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";
import { create } from "@bufbuild/protobuf";
import * as pb from "../src/proto.js";
import { detailOf, serve } from "./server.js";

const PRELUDE = `const { setTimeout: sleep } = await import("node:timers/promises");
  const show = (error) => console.log(error.name, error.message);
  let letGo;
  const stuck = new Promise((resolve) => (letGo = resolve));`;

/** Runs a program in which a note interrupts the oldest open call, or forces a cancel. */
async function interrupting(t: TestContext, body: string) {
  const open: pb.Event[] = [];
  const idOf = (event?: pb.Event) => {
    const value = event && detailOf(event)?.value;
    return value && "callId" in value ? value.callId : undefined;
  };
  const { run, received, events } = await serve(t, {
    receipt: (event, call) => {
      const detail = detailOf(event);
      if (detail?.case === "toolStarted" || detail?.case === "modelStarted") open.push(event);
      if (detail?.case !== "note") return undefined;
      const { runId, workerId } = open[0] ?? event;
      const kind: pb.Command["kind"] =
        detail.value.text === "force"
          ? { case: "cancel", value: create(pb.CancelSchema, { force: true }) }
          : {
              case: "interrupt",
              value: create(pb.InterruptSchema, { callId: idOf(open.shift()) }),
            };
      const worker = { owner: "default", runId, workerId };
      const commands = [{ commandId: `${workerId}${event.seq}`, worker, reason: "hung", kind }];
      call.write(create(pb.WorkResponseSchema, { commands }));
      return undefined;
    },
  });
  const { stdout } = await run(PRELUDE + body);
  return { printed: stdout.trim().split("\n"), details: received.map(detailOf), events: events() };
}

test("a call that ignores its signal is left behind, and its late spend counts once", async (t) => {
  const { printed, details } = await interrupting(
    t,
    `await w.toolCall("deaf", {}, async (call) => {
      w.progress("now");
      await stuck;
      call.costUsd = 2;
      await tool("more", () => console.log("ran"))().catch(show);
    }).catch(show);
    await w.modelCall("m", async (call) => {
      call.usage({ inputTokens: 10, outputTokens: 1 });
      w.progress("now");
      await stuck;
      call.usage({ inputTokens: 10, outputTokens: 8 });
    }).catch(show);
    letGo();
    await sleep(0);
    console.log(w.signal.aborted);`,
  );
  assert.deepEqual(printed, [...Array<string>(3).fill("Interrupted hung"), "false"]);
  const ends = details.flatMap((detail): unknown[] => {
    if (detail?.case === "toolFailed") return [[detail.value.errorType, detail.value.stillRunning]];
    if (detail?.case === "modelEnded")
      return [[detail.value.error, detail.value.usage?.outputTokens]];
    if (detail?.case === "toolExited" || detail?.case === "toolCompleted") return [detail.case];
    if (detail?.case !== "omitted") return [];
    return detail.value.usage.map((late) => [
      late.inputTokens,
      late.outputTokens,
      late.costMicroUsd,
    ]);
  });
  assert.deepEqual(ends, [
    ["Interrupted", true],
    ["Interrupted: hung", 1n],
    [0n, 7n, undefined],
    [0n, 0n, 2_000_000n],
    "toolExited",
  ]);
});

test("an interrupt reaches the calls, waits and workers inside the call", async (t) => {
  const { printed, events } = await interrupting(
    t,
    `const hang = tool("hang", () => sleep(60_000, 0, { signal: current().signal }));
    await tool("outer", async () => {
      const asked = w.ask("go on?").catch(show);
      const inner = hang().catch(show);
      await worker("child", (child) => Promise.all([hang(), child.progress("now")])).catch(show);
      await Promise.all([asked, inner]);
      return "swallowed";
    })().catch(show);`,
  );
  assert.deepEqual(printed.sort(), [
    "Cancelled hung",
    ...Array<string>(3).fill("Interrupted hung"),
  ]);
  assert.ok(events.includes("withdrawn") && !events.includes("toolExited"));
  assert.equal(events.at(-1), "result");
});

test("an interrupt frees the reader of a stream, which is closed", async (t) => {
  const { printed, events } = await interrupting(
    t,
    `const stream = await tool("stream", async function* () {
      try { yield 1; await stuck; yield 2; } finally { console.log("closed"); }
    })();
    try { for await (const item of stream) w.progress("now"); } catch (error) { show(error); }
    letGo();
    await sleep(0);`,
  );
  assert.deepEqual(printed, ["Interrupted hung", "closed"]);
  assert.deepEqual(events.slice(-3), ["toolFailed", "toolExited", "result"]);
});

test("a signal that outlives its call still aborts on a cancel", async (t) => {
  const { printed, events } = await interrupting(
    t,
    `await worker("t", async (inner) => {
      const kept = await tool("start", () => inner.signal)();
      await tool("deaf", () => (inner.progress("force"), stuck))().catch(show);
      console.log(kept.aborted);
    }).catch(show);
    letGo();
    await sleep(0);`,
  );
  assert.deepEqual(printed, ["Cancelled hung", "true", "Cancelled hung"]);
  assert.deepEqual(events.slice(-4), ["toolFailed", "Cancelled", "toolExited", "result"]);
});

test("a child that has no terms yet is held by its parent's pause", async (t) => {
  let starts = 0;
  const { run } = await serve(t, {
    receipt: (event) =>
      detailOf(event)?.case === "started" && !starts++
        ? { status: pb.ReceiptStatus.STORED, terms: { paused: true } }
        : undefined,
  });
  const { stdout, stderr } = await run(`await w.progress("settle").wait({ timeoutMs: 25_000 });
    w.usage({ costUsd: 1 });
    w.usage({ costUsd: 1 });
    let held;
    await worker("child", async (child) => {
      held = tool("read", () => "ran")().catch((error) => error.rule);
      await child.progress("held").wait({ timeoutMs: 25_000 });
    });
    console.log(await held);`);
  assert.equal(stdout, "finished\n");
  assert.match(
    stderr,
    /is paused, but a model call that is reported with usage\(\) cannot be held/,
  );
});
