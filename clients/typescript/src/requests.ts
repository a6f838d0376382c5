// Questions and permits: sending one, and waiting for its one answer.

import { Denied, Expired } from "./errors.js";
import { randomId } from "./options.js";
import * as pb from "./proto.js";
import type { OpenReceipt } from "./receipt.js";
import type { Reporter } from "./reporter.js";
import { fromJson } from "./values.js";

// The sidecar's own verdict, which may be a last-moment answer, gets this long to arrive.
const VERDICT_MS = 500;

export async function ask(
  reporter: Reporter,
  kind: pb.Request["kind"],
  timeoutMs?: bigint,
): Promise<unknown> {
  const request = new Pending(reporter, kind, timeoutMs);
  try {
    await reporter.until(request.isOver, Number(timeoutMs ?? Infinity));
    if (request.receipt.ok) await reporter.until(request.isOver, VERDICT_MS);
  } finally {
    request.withdraw();
  }
  if (!request.isOver()) throw new Expired(`nobody answered within ${Number(timeoutMs)} ms`);
  return fromJson(request.accepted("the question").valueJson);
}

/** Resolves only if the permit is granted. */
export async function obtain(reporter: Reporter, permit: pb.Permit): Promise<void> {
  const request = new Pending(reporter, { case: "permit", value: permit });
  try {
    await reporter.untilHeard(() => request.isOver() || request.receipt.ok);
    // It is on the sidecar's disk, so its answer will come, if only after a restart.
    if (request.receipt.ok) await reporter.until(request.isOver);
    request.accepted(permit.tool ? `the call of ${permit.tool}` : "the model call");
  } catch (error) {
    request.withdraw(() => release(reporter, permit));
    throw error;
  }
  request.withdraw();
}

/** Only the call's end frees a reservation that was granted after the worker gave up. */
function release(reporter: Reporter, { callId, tool }: pb.Permit): void {
  const message = "its permit came too late";
  reporter.emit(
    tool
      ? { case: "toolFailed", value: { callId, tool, errorType: "NotRun", message } }
      : {
          case: "modelEnded",
          value: { callId, usage: { costMicroUsd: 0n }, error: `NotRun: ${message}` },
        },
  );
}

class Pending {
  readonly receipt: OpenReceipt;
  readonly #id = randomId("q-");
  #reply?: { command: pb.Command; answer: pb.Answer };
  #ifGranted?: () => void;

  constructor(
    private readonly reporter: Reporter,
    kind: pb.Request["kind"],
    timeoutMs?: bigint,
  ) {
    reporter.throwIfCancelled();
    reporter.awaited.set(this.#id, (command, answer) => {
      reporter.awaited.delete(this.#id);
      this.#reply = { command, answer };
      if (answer.verdict === pb.Verdict.GRANTED) this.#ifGranted?.();
    });
    this.receipt = reporter.report({
      case: "request",
      value: { requestId: this.#id, timeoutMs, kind },
    });
  }

  readonly isOver = (): boolean =>
    Boolean(this.#reply) ||
    (this.receipt.settled && !this.receipt.ok) ||
    this.reporter.attempt.closed;

  withdraw(ifGranted?: () => void): void {
    const { link, attempt, awaited } = this.reporter;
    const unheard = link.protocol.withdraw(attempt, this.#id);
    if (this.#reply?.answer.verdict === pb.Verdict.GRANTED) ifGranted?.();
    else if (ifGranted && !unheard && !this.isOver()) this.#ifGranted = ifGranted;
    else awaited.delete(this.#id);
  }

  /** The answer, unless it is a no. */
  accepted(what: string): pb.Answer {
    const denied = (why: string, rule: string, actor?: string) =>
      new Denied(`${what} was denied: ${why}`, rule, actor);
    if (!this.#reply) {
      if (this.reporter.attempt.closed) throw denied("the worker has ended", "finished");
      if (this.receipt.settled) throw denied(this.receipt.reason, this.receipt.status);
      throw denied("it needs a permit, and the sidecar does not answer", "unavailable");
    }
    const { answer, command } = this.#reply;
    const { actor, reason } = command;
    if (answer.verdict === pb.Verdict.ANSWERED || answer.verdict === pb.Verdict.GRANTED)
      return answer;
    if (answer.verdict !== pb.Verdict.DENIED) throw new Expired(`nobody answered ${what} in time`);
    throw denied(
      answer.rule ? reason : `${actor} said no${reason && ": "}${reason}`,
      answer.rule,
      actor,
    );
  }
}
