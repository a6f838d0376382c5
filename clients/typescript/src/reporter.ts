// A worker's two-way line to the sidecar, beneath the methods that users call.

import { AsyncLocalStorage } from "node:async_hooks";
import { setMaxListeners } from "node:events";
import { create } from "@bufbuild/protobuf";
import { Attempt, type Listener } from "./attempt.js";
import { Bell } from "./bell.js";
import type { BodyInit, OnReceipt } from "./entry.js";
import { Cancelled } from "./errors.js";
import { Inbox } from "./inbox.js";
import type { Link } from "./link.js";
import type { Identity } from "./options.js";
import * as pb from "./proto.js";
import { OpenReceipt } from "./receipt.js";

/**
 * How long a start, and a permit or a spawn, wait for a sidecar that is connected but silent.
 * The conformance driver changes them, so as not to take a busy machine for a silent sidecar.
 */
export const patience = { openMs: 500, replyMs: 2000 };

/** Names of tools. Undefined means any tool. */
export type Grants = readonly string[] | undefined;

export function narrowest(one: Grants, other: Grants): Grants {
  return one && other ? one.filter((tool) => other.includes(tool)) : (one ?? other);
}

/** The innermost worker that this code is running in. */
export const acting = new AsyncLocalStorage<Reporter | undefined>();

export class Reporter implements Listener {
  readonly attempt: Attempt;
  readonly bell = new Bell();
  readonly inbox = new Inbox();
  /** Who wants the answer to each request. */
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
    readonly link: Link,
    readonly identity: Identity,
    /** Until Terms arrive, these are what code has named. */
    public grants: Grants,
  ) {
    const { owner, runId, workerId } = identity;
    this.attempt = new Attempt(create(pb.WorkerRefSchema, { owner, runId, workerId }), this);
  }

  /** Waits briefly for the receipt, which brings a standing cancel and the last checkpoint. */
  async open(started: BodyInit): Promise<void> {
    const { link } = this;
    const receipt = this.report(started);
    await link.bell.until(() => link.ready, patience.replyMs);
    if (!(await link.bell.until(() => receipt.settled || !link.responsive, patience.openMs))) {
      link.responsive = false;
    }
  }

  emit(body: BodyInit, onReceipt?: OnReceipt): void {
    this.link.emit(this.attempt, body, onReceipt);
  }

  report(body: BodyInit, onReceipt?: OnReceipt): OpenReceipt {
    const receipt = new OpenReceipt(this.bell);
    if (this.attempt.closed) return receipt.reject("the worker has ended");
    this.emit(body, (reply) => {
      receipt.settle(reply);
      onReceipt?.(reply);
    });
    return receipt;
  }

  release(): void {
    this.link.protocol.close(this.attempt);
    this.bell.ring();
  }

  /** Tells the sidecar that a wait has begun or ended. */
  countWait(change: number, reason = ""): void {
    this.emit({ case: "waiting", value: { waits: (this.#waits += change), reason } });
  }

  newCallId(): string {
    return `${this.attempt.id.slice(0, 8)}-${++this.#calls}`;
  }

  /** An empty name stands for a model call. */
  needsPermit(tool: string): boolean {
    if (this.#permitAll || !tool) return this.#permitAll;
    return this.link.protocol.guarded.has(tool) || this.grants?.includes(tool) === false;
  }

  get signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController();
      // Every fetch and timer in the worker may listen to it.
      setMaxListeners(0, this.#controller.signal);
    }
    this.link.poll();
    this.#abort();
    return this.#controller.signal;
  }

  throwIfCancelled(): void {
    if (!this.cancel) return;
    this.#cancelSeen = true;
    throw this.cancel;
  }

  /** A wait that a cancel interrupts, and the worker's ending too. */
  async until(done: () => unknown, timeoutMs?: number): Promise<void> {
    await this.bell.until(() => this.cancel ?? (this.attempt.closed || done()), timeoutMs);
    this.throwIfCancelled();
  }

  /** Gives up as soon as the sidecar proves to be down, and shortly if it is silent. */
  untilHeard(done: () => unknown): Promise<void> {
    const outages = this.#outages;
    this.link.redial();
    return this.until(() => done() || this.#outages > outages, patience.replyMs);
  }

  onCommand(command: pb.Command): boolean {
    const { kind } = command;
    this.bell.ring();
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
    // The worker knows of its own commands, and a Denied has told it of its refused calls.
    if (body.case === "command" && record.actor === me) return;
    if (body.case === "guard" && record.workerId === me && body.value.refused && body.value.callId)
      return;
    this.inbox.add(record);
    this.bell.ring();
  }

  onOutage(): void {
    this.#outages++;
    this.bell.ring();
  }

  #stop(cancel: Cancelled): void {
    if (this.attempt.closed) return;
    this.cancel = cancel;
    this.bell.ring();
    // The signal's listeners are the user's code, which must not run in the middle of a frame.
    queueMicrotask(() => acting.run(this, () => this.#abort()));
  }

  #abort(): void {
    if (!this.cancel || !this.#controller) return;
    this.#cancelSeen = true;
    this.#controller.abort(this.cancel);
  }
}
