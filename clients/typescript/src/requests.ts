// Questions and permits: sending one, and waiting for its one answer.

import { Denied, Expired } from "./errors.js";
import { duration } from "./format.js";
import { randomId } from "./options.js";
import * as pb from "./proto.js";
import type { OpenReceipt } from "./receipt.js";
import type { Reporter } from "./reporter.js";
import { fromJson } from "./values.js";

// After a timeout, wait this long for the sidecar's verdict, which may still be an answer.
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
    request.close();
  }
  if (!request.isOver()) throw new Expired(`nobody answered within ${duration(Number(timeoutMs))}`);
  return fromJson(request.accepted("the question").valueJson);
}

export function callName(tool: string): string {
  return tool ? `the call of ${tool}` : "the model call";
}

export function hasEnded(tool: string): Denied {
  return new Denied(`${callName(tool)} was denied: the worker has ended`, "finished");
}

/** Resolves to true if the permit is granted, or false if it must be asked again after a pause. */
export async function obtain(reporter: Reporter, permit: pb.Permit): Promise<boolean> {
  const request = new Pending(reporter, { case: "permit", value: permit });
  try {
    await reporter.untilReply(() => request.isOver() || request.receipt.ok);
    // The request is stored, so it will be answered even if the sidecar restarts.
    if (request.receipt.ok) await reporter.until(request.isOver);
    request.accepted(callName(permit.tool));
    if (permit.tool && reporter.terms.ceiling?.includes(permit.tool) === false) {
      throw new Denied(`${callName(permit.tool)} was denied: its spawn did not grant it`, "grant");
    }
    // A pause may have come while it waited for approval. The grant is kept.
    await reporter.hold();
    if (reporter.paused) throw hasEnded(permit.tool);
  } catch (error) {
    request.close();
    if (error instanceof Denied && error.rule === "paused") return false;
    throw error;
  }
  request.close({ used: true });
  return true;
}

class Pending {
  readonly receipt: OpenReceipt;
  readonly #id = randomId("q-");
  #reply?: { command: pb.Command; answer: pb.Answer };

  constructor(
    private readonly reporter: Reporter,
    kind: pb.Request["kind"],
    timeoutMs?: bigint,
  ) {
    reporter.throwIfStopped();
    reporter.awaited.set(this.#id, (command, answer) => {
      this.#reply = { command, answer };
    });
    this.receipt = reporter.report({
      case: "request",
      value: { requestId: this.#id, timeoutMs, kind },
    });
  }

  readonly isOver = (): boolean =>
    Boolean(this.#reply) || this.#refused || this.reporter.attempt.closed;

  get #refused(): boolean {
    return this.receipt.settled && !this.receipt.ok;
  }

  /** Withdraws it if it may still be answered, or if its grant will not be used. */
  close({ used = false } = {}): void {
    const { connection, attempt, awaited } = this.reporter;
    awaited.delete(this.#id);
    const neverSent = connection.protocol.withdraw(attempt, this.#id);
    const stands = !this.#reply || this.#reply.answer.verdict === pb.Verdict.GRANTED;
    if (stands && !(used || neverSent || this.#refused))
      this.reporter.emit({ case: "withdrawn", value: { requestId: this.#id } });
  }

  /** Returns the answer. Throws Denied or Expired if there is none to use. */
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
