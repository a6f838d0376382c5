// Running a child again after it has failed.

import { setTimeout as sleep } from "node:timers/promises";
import { type Child, respawnOf } from "./children.js";
import { Refused, Unreachable } from "./errors.js";
import { checkDuration, checkWait, invalid } from "./options.js";
import * as pb from "./proto.js";
import type { Reporter } from "./reporter.js";
import { connected, type SupervisorClient } from "./supervisor/client.js";
import type { Outcome } from "./supervisor/outcome.js";
import { supervise, type SuperviseOptions } from "./supervisor/supervise.js";
import { label, toRef } from "./supervisor/targets.js";

// How long the process of an attempt that has just ended gets to exit.
const EXIT_MS = 5000;
const POLL_MS = 100;
const RETRIED = [pb.WorkerState.FAILED, pb.WorkerState.CANCELLED, pb.WorkerState.LOST];

export async function retry(
  me: Reporter,
  child: Child,
  launch: (child: Child) => unknown,
  options: SuperviseOptions,
): Promise<Outcome> {
  const respawn = respawnOf(me, child);
  // A mistake must show before the child is launched.
  if (typeof launch !== "function") throw invalid("launch", "a function", launch);
  checkWait(options.timeoutMs ?? 0);
  checkDuration(options.checkInMs, "checkInMs");
  // Two callers that both saw the failure must not both launch it.
  if (me.retrying.has(child.workerId))
    throw new Refused(`${label(child)} is being run again already`, "invalid");
  me.retrying.add(child.workerId);
  try {
    await connected({ me }, async (client) => {
      await makeReady(client, child);
      await launchOrCancel(client, await respawn(), launch);
    });
  } finally {
    me.retrying.delete(child.workerId);
  }
  return await supervise(child, options);
}

/** Revokes its standing cancel. Rejects if it cannot run again, or may still be running. */
async function makeReady(client: SupervisorClient, child: Child): Promise<void> {
  const ref = toRef(child);
  const refused = (why: string, code = "invalid") => new Refused(`${label(ref)} ${why}`, code);
  const giveUpAt = performance.now() + EXIT_MS;
  for (;;) {
    const worker = (await client.peek(ref)).report?.worker;
    if (worker?.state === pb.WorkerState.SUCCEEDED)
      throw refused("has succeeded, so it is not run again", "finished");
    if (!worker || !RETRIED.includes(worker.state))
      throw refused("has not ended; wait for it or cancel it");
    const calls = worker.stillRunning.map(({ tool }) => tool || "a model call");
    if (!calls.length) {
      if (worker.commands.some(({ kind }) => kind === "cancel"))
        await client.command(ref, { case: "revoke", value: {} }, "it is being run again", true);
      return;
    }
    if (performance.now() >= giveUpAt)
      throw refused(`is still running ${calls.join(", ")}; end its process`);
    await sleep(POLL_MS);
  }
}

async function launchOrCancel(
  client: SupervisorClient,
  child: Child,
  launch: (child: Child) => unknown,
): Promise<void> {
  try {
    await launch(child);
  } catch (error) {
    // Otherwise its budget would stay reserved until its start deadline.
    await client
      .command(toRef(child), { case: "cancel", value: {} }, "it could not be launched")
      .catch((problem: unknown) => {
        if (!(problem instanceof Refused || problem instanceof Unreachable)) throw problem;
      });
    throw error;
  }
}
