// A worker's internal state: sends its events, and handles what the sidecar sends back.

import { AsyncLocalStorage } from "node:async_hooks";
import { setMaxListeners } from "node:events";
import { create } from "@bufbuild/protobuf";
import { Attempt, type Listener } from "./attempt.js";
import { Notifier } from "./notifier.js";
import type { BodyInit, OnReceipt } from "./entry.js";
import { Cancelled } from "./errors.js";
import { Inbox } from "./inbox.js";
import type { Connection } from "./connection.js";
import type { Identity } from "./options.js";
import * as pb from "./proto.js";
import { OpenReceipt } from "./receipt.js";

/**
 * How long a start, and a permit or a spawn, wait for a sidecar that is connected but silent.
 * The conformance driver changes them, so that they do not expire on a busy machine.
 */
export const timeouts = { openMs: 500, replyMs: 2000 };

/** Names of tools. Undefined means any tool. */
export type Grants = readonly string[] | undefined;

export function narrowest(one: Grants, other: Grants): Grants {
  return one && other ? one.filter((tool) => other.includes(tool)) : (one ?? other);
}

/** The innermost worker that this code is running in. */
export const acting = new AsyncLocalStorage<Reporter | undefined>();

export class Reporter implements Listener {
  readonly attempt: Attempt;
  readonly notifier = new Notifier();
  readonly inbox = new Inbox();
  /** The callback for each request's answer. */
  readonly awaited = new Map<string, (command: pb.Command, answer: pb.Answer) => void>();
  /** The grants of spawned children that have not ended. */
  readonly spawned = new Map<string, Grants>();
  cancel?: Cancelled;
  checkpointJson = "";
  #permitAll = false;
  #controller?: AbortController;
  #cancelSeen = false;
  #outages = 0;
  #calls = 0;
  #waits = 0;

  constructor(
    readonly connection: Connection,
    readonly identity: Identity,
    /** Until Terms arrive, these are the grants given in code. */
    public grants: Grants,
  ) {
    const { owner, runId, workerId } = identity;
    this.attempt = new Attempt(create(pb.WorkerRefSchema, { owner, runId, workerId }), this);
  }

  /** Waits briefly for the receipt, which brings any pending cancel and the last checkpoint. */
  async open(started: BodyInit): Promise<void> {
    const { connection } = this;
    const receipt = this.report(started);
    await connection.notifier.until(() => connection.ready, timeouts.replyMs);
    if (
      !(await connection.notifier.until(
        () => receipt.settled || !connection.responsive,
        timeouts.openMs,
      ))
    ) {
      connection.responsive = false;
    }
  }

  emit(body: BodyInit, onReceipt?: OnReceipt): void {
    this.connection.emit(this.attempt, body, onReceipt);
  }

  report(body: BodyInit, onReceipt?: OnReceipt): OpenReceipt {
    const receipt = new OpenReceipt(this.notifier);
    if (this.attempt.closed) return receipt.reject("the worker has ended");
    this.emit(body, (reply) => {
      receipt.settle(reply);
      onReceipt?.(reply);
    });
    return receipt;
  }

  release(): void {
    this.connection.protocol.close(this.attempt);
    this.notifier.notify();
  }

  /** Tells the sidecar that a wait has begun or ended. */
  countWait(change: number, reason = ""): void {
    this.emit({ case: "waiting", value: { waits: (this.#waits += change), reason } });
  }

  newCallId(): string {
    return `${this.attempt.id.slice(0, 8)}-${++this.#calls}`;
  }

  /** An empty name means a model call. */
  needsPermit(tool: string): boolean {
    if (this.#permitAll || !tool) return this.#permitAll;
    return this.connection.protocol.guarded.has(tool) || this.grants?.includes(tool) === false;
  }

  get signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController();
      // Every fetch and timer in the worker may listen to it.
      setMaxListeners(0, this.#controller.signal);
    }
    this.connection.poll();
    this.#abort();
    return this.#controller.signal;
  }

  throwIfCancelled(): void {
    if (!this.cancel) return;
    this.#cancelSeen = true;
    throw this.cancel;
  }

  /** A wait that ends early on a cancel or on the worker's ending. */
  async until(done: () => unknown, timeoutMs?: number): Promise<void> {
    await this.notifier.until(() => this.cancel ?? (this.attempt.closed || done()), timeoutMs);
    this.throwIfCancelled();
  }

  /** Waits for a reply until the next outage, or at most for the reply timeout. */
  untilReply(done: () => unknown): Promise<void> {
    const outages = this.#outages;
    this.connection.redial();
    return this.until(() => done() || this.#outages > outages, timeouts.replyMs);
  }

  onCommand(command: pb.Command): boolean {
    const { kind } = command;
    this.notifier.notify();
    switch (kind.case) {
      case "cancel":
        if (!this.cancel) this.#stop(new Cancelled(command.reason, command.actor));
        return false;
      case "revoke":
        if (!this.#cancelSeen && !this.cancel?.superseded) this.cancel = undefined;
        return !this.cancel;
      case "steer":
        this.inbox.steers.push(command);
        return false;
      case "answer":
        this.awaited.get(kind.value.requestId)?.(command, kind.value);
        return true;
      default:
        return false;
    }
  }

  onTerms(terms: pb.Terms): void {
    if (terms.superseded) {
      this.#stop(new Cancelled("a newer attempt has taken over", "sidecar", true));
      return;
    }
    this.checkpointJson ||= terms.checkpointJson;
    this.grants = terms.grants?.names;
    this.#permitAll = terms.permitAll;
  }

  onDelivery(record: pb.Record): void {
    const { body } = record;
    const me = this.identity.workerId;
    if (record.ending) this.spawned.delete(record.workerId);
    // Skip the worker's own commands, and refused calls that it has seen as Denied.
    if (body.case === "command" && record.actor === me) return;
    if (body.case === "guard" && record.workerId === me && body.value.refused && body.value.callId)
      return;
    this.inbox.add(record);
    this.notifier.notify();
  }

  onOutage(): void {
    this.#outages++;
    this.notifier.notify();
  }

  #stop(cancel: Cancelled): void {
    if (this.attempt.closed) return;
    this.cancel = cancel;
    this.notifier.notify();
    // The signal's listeners are the user's code, which must not run in the middle of a frame.
    queueMicrotask(() => acting.run(this, () => this.#abort()));
  }

  #abort(): void {
    if (!this.cancel || !this.#controller) return;
    this.#cancelSeen = true;
    this.#controller.abort(this.cancel);
  }
}
