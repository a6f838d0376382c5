import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { Server, ServerCredentials, type sendUnaryData } from "@grpc/grpc-js";
import { create } from "@bufbuild/protobuf";
import { limit, peek, renderOutcomes } from "../src/index.js";
import * as pb from "../src/proto.js";
import { toCheckIn } from "../src/supervisor/checkin.js";
import { patience } from "../src/supervisor/client.js";
import { Outcome } from "../src/supervisor/outcome.js";

const refOf = (workerId: string) => ({ owner: "default", runId: "r", workerId });

function seen(workerId: string) {
  const worker = {
    ref: refOf(workerId),
    alerts: [
      { kind: "budget", rule: "near_cost", message: "nearly spent", action: "notify" },
      { kind: "stuck", message: "ssh has run\nfor 60s", action: "notify" },
    ],
    commands: [{ kind: "cancel", actor: "ann", overdue: true }],
    paused: { workerId: "top", actor: "bob", reason: "review" },
    stillRunning: [{ tool: "curl", ageUs: 3_000_000n }],
  };
  return toCheckIn(refOf(workerId), create(pb.ReportSchema, { worker }), "peek", {});
}

test("a check-in names each problem, and only some are trouble", () => {
  const checkIn = seen("w");
  const trouble = checkIn.problems.filter((each) => each.trouble).map((each) => each.kind);
  assert.deepEqual(trouble, ["stuck", "overdue"]);
  assert.match(
    checkIn.render(),
    /ssh has run for 60s\nOverdue: .*cancel by ann\nPaused: by bob on top: review\nStill running: curl/,
  );
});

test("problems come before results, and the text keeps to its length", () => {
  const done = Array.from({ length: 18 }, (_, n) =>
    Object.assign(new Outcome(refOf(`ok${n}`), "success"), { value: "x".repeat(5000) }),
  );
  const hung = ["a", "b"].map((id) =>
    Object.assign(new Outcome(refOf(id), "timed_out"), { problems: seen(id).problems }),
  );
  const lines = renderOutcomes([...done, ...hung]).split("\n");
  assert.deepEqual(lines.slice(1, 5), [
    "r/a: stuck: ssh has run for 60s",
    "r/a: overdue: it has not acted on the cancel by ann",
    "r/b: stuck: ssh has run for 60s",
    "r/b: overdue: it has not acted on the cancel by ann",
  ]);
  for (let most = 0; most < 900; most += 7) {
    assert.ok(renderOutcomes([...done, ...hung], most).length <= most);
    assert.ok(hung.every((each) => each.render(most).length <= most));
  }
});

test("a slow sidecar is waited for, and one that refuses the connection is not", async () => {
  patience.refusedMs = 300;
  const server = new Server();
  const answerLate = (_: unknown, reply: sendUnaryData<Buffer>) =>
    void sleep(2 * patience.refusedMs).then(() => reply(null, Buffer.alloc(0)));
  const same = (bytes: Buffer) => bytes;
  server.register("/roundabout.v1.EventService/Peek", answerLate, same, same, "unary");
  const bind = promisify(server.bindAsync.bind(server));
  const address = `127.0.0.1:${await bind("127.0.0.1:0", ServerCredentials.createInsecure())}`;
  try {
    assert.equal((await peek("r/w", { address })).state, "not_started");
  } finally {
    server.forceShutdown();
  }
  await assert.rejects(peek("r/w", { address }), /Cannot reach a sidecar/);
});

test("limit needs a limit, and a spawned process may not give one outside a worker", async () => {
  await assert.rejects(limit("r/w", {}), /at least one limit/);
  process.env.ROUNDABOUT_PARENT_ID = "top";
  await assert.rejects(limit("r/w", { budgetUsd: 9 }), { code: "forbidden" });
});
