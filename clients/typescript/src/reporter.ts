// A worker's internal state: sends its events, and handles what the sidecar sends back.

import { setMaxListeners } from "node:events";
import { create } from "@bufbuild/protobuf";
import { Attempt, type Listener } from "./attempt.js";
import { Notifier } from "./notifier.js";
import type { BodyInit, OnReceipt } from "./entry.js";
import { acting, currentCall } from "./context.js";
import { Cancelled, Interrupted, warnOnce } from "./errors.js";
import { Inbox } from "./inbox.js";
import type { Connection } from "./connection.js";
import type { LiveCall, Stop } from "./live-call.js";
import type { Identity } from "./options.js";
import * as pb from "./proto.js";
import { OpenReceipt } from "./receipt.js";
import { type ChildTerms, type Grants, hasLimit, limitsSpend, narrowest } from "./terms.js";

/**
 * How long a worker waits for a sidecar that is connected but silent: for its start's receipt, for
 * any other, and before it refuses a call that requires a sidecar. The conformance driver raises
 * the first two, so that they do not expire on a busy machine.
 */
export const timeouts = { openMs: 500, replyMs: 2000, requireMs: 2000 };

export class Reporter implements Listener {
  readonly attempt: Attempt;
  readonly notifier = new Notifier();
  readonly inbox = new Inbox();
  /** The callback for each request's answer. */
  readonly awaited = new Map<string, (command: pb.Command, answer: pb.Answer) => void>();
  /** The terms of spawned children that have not ended. */
  readonly spawned = new Map<string, ChildTerms>();
  /** The receipts of spawns that the sidecar does not have yet, by child. */
  readonly unstoredSpawns = new Map<string, OpenReceipt>();
  /** The children that retry() is launching. */
  readonly retrying = new Set<string>();
  readonly openCalls = new Map<string, LiveCall>();
  /** Until Terms arrive, these are the grants given in code. */
  grants: Grants;
  /** Its spend counts against a limit. */
  metered: boolean;
  /** Why the sidecar rejected its start, if it did. */
  rejection?: string;
  cancel?: Cancelled;
  checkpointJson = "";
  readonly #parent?: Reporter;
  #granted?: pb.Terms;
  #countsCalls: boolean;
  #start?: OpenReceipt;
  // Its own signal's and its calls'. What a call has started may outlive it, so they all stay.
  readonly #controllers = new Set<AbortController>();
  #controller?: AbortController;
  #signalUsed = false;
  #unheldTurns = 0;
  #cancelSeen = false;
  #overBudget = false;
  #outages = 0;
  #calls = 0;
  #waits = 0;

  constructor(
    readonly connection: Connection,
    readonly identity: Identity,
    /** Its own options, within what its parent gave it. */
    readonly terms: ChildTerms,
    readonly enclosing?: Reporter,
  ) {
    const parent = (this.#parent = identity.parentId ? enclosing : undefined);
    this.grants = narrowest(terms.held, parent?.grants);
    this.metered = limitsSpend(terms.limits) || Boolean(parent?.metered);
    this.#countsCalls = terms.limits.calls !== undefined || Boolean(parent && parent.#countsCalls);
    const { owner, runId, workerId } = identity;
    this.attempt = new Attempt(create(pb.WorkerRefSchema, { owner, runId, workerId }), this);
  }

  /** Waits briefly for the receipt, which brings any pending cancel and the last checkpoint. */
  async open(started: BodyInit): Promise<void> {
    const { connection } = this;
    const receipt = (this.#start = this.report(started, (reply) => {
      if (reply?.status !== pb.ReceiptStatus.REJECTED) return;
      this.rejection = `the sidecar rejected the worker's start (${reply.refusal?.message ?? ""})`;
      this.warnIfUnenforced();
    }));
    await connection.notifier.until(() => connection.ready, timeouts.replyMs);
    if (
      !(await connection.notifier.until(
        () => receipt.settled || !connection.responsive,
        timeouts.openMs,
      ))
    ) {
      connection.responsive = false;
    }
    this.warnIfUnenforced();
  }

  warnIfUnenforced(): void {
    const { down, silent, address } = this.connection;
    if (!(down || silent || this.rejection) || this.terms.requireSidecar) return;
    if (!this.metered && !hasLimit(this.terms.limits)) return;
    warnOnce(
      `A limit is not being enforced: ${this.rejection ?? `no sidecar answers at ${address}`}. ` +
        "To refuse calls instead, set requireSidecar or ROUNDABOUT_REQUIRE_SIDECAR=1.",
    );
  }

  /** A test of whether the start, and all spend so far, have their receipts. */
  spendGoal(): () => boolean {
    const receipted = this.connection.protocol.spendGoal();
    return () => Boolean(this.#start?.settled) && receipted();
  }

  emit(body: BodyInit, onReceipt?: OnReceipt): void {
    this.connection.emit(this.attempt, body, onReceipt);
    if (!this.attempt.closed && this.#isSpend(body))
      this.connection.protocol.markSpend(this.attempt);
  }

  #isSpend(body: BodyInit): boolean {
    if (body.case !== "toolCompleted" && body.case !== "toolFailed")
      return body.case === "modelEnded" || body.case === "omitted";
    // Where a sidecar is required, the receipt of each call shows that it still answers.
    return this.#countsCalls || this.terms.requireSidecar || body.value.costMicroUsd !== undefined;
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
    if (this.paused) this.wake();
    else this.notifier.notify();
  }

  /** Has each of its waits look again at whether it must stop. */
  wake(): void {
    this.notifier.notify();
    this.connection.notifier.notify();
  }

  /** Its terms, if they pause it. Until it has any, its parent's. */
  get paused(): pb.Terms | undefined {
    if (!this.#granted) return this.#parent?.paused;
    return this.#granted.paused ? this.#granted : undefined;
  }

  /** Waits, if it is paused, until it is resumed. An outage does not end the wait. */
  async hold(): Promise<void> {
    if (!this.paused || this.attempt.closed) return;
    this.countWait(1, ["paused", this.paused.pauseReason].filter(Boolean).join(": "));
    try {
      await this.until(() => !this.paused, Infinity, this.connection.notifier);
    } finally {
      this.countWait(-1);
    }
  }

  /** Notes a model call that was reported after the fact, which a pause cannot hold. */
  countUnheldTurn(): void {
    // The first may have been under way when the pause came.
    if (!this.paused || !this.#unheldTurns++) return;
    warnOnce(
      `${this.identity.workerId} is paused, but a model call that is reported with usage() ` +
        "cannot be held. Use modelCall().",
    );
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
    const permitAll = Boolean(this.#granted?.permitAll && !this.#granted.permitAllForRules);
    if (permitAll || !tool) return permitAll;
    return this.connection.protocol.guards(tool) || this.grants?.includes(tool) === false;
  }

  get signal(): AbortSignal {
    this.#controller ??= this.newController();
    this.updateSignals();
    return this.#controller.signal;
  }

  /** One that a cancel aborts. */
  newController(): AbortController {
    const controller = new AbortController();
    // Every fetch and timer in the worker may listen to it.
    setMaxListeners(0, controller.signal);
    this.#controllers.add(controller);
    this.#signalUsed = true;
    return controller;
  }

  /** Lets code that blocks the event loop see a cancel in its signal. */
  updateSignals(): void {
    this.connection.poll();
    this.#abort();
  }

  /** Why the running code must stop: the worker's cancel, or its call's interrupt. */
  get stopped(): Stop | undefined {
    return this.cancel ?? currentCall()?.stopped;
  }

  throwIfStopped(): void {
    const { stopped } = this;
    this.#cancelSeen ||= Boolean(this.cancel);
    if (stopped) throw stopped;
  }

  /** For a loop that makes no call that could be refused, and has no signal to stop it. */
  throwIfOverBudget(): void {
    if (this.#overBudget && !this.#signalUsed && !this.attempt.closed) this.throwIfStopped();
  }

  /** A wait that ends early on a cancel, an interrupt or the worker's ending. */
  async until(done: () => unknown, timeoutMs?: number, notifier = this.notifier): Promise<void> {
    await notifier.until(() => this.stopped ?? (this.attempt.closed || done()), timeoutMs);
    this.throwIfStopped();
  }

  /** The same, repeated for as long as the sidecar sends keepalives. */
  async untilSilent(done: () => unknown, timeoutMs: number, notifier?: Notifier): Promise<void> {
    let keepalives;
    do {
      keepalives = this.connection.keepalives;
      await this.until(done, timeoutMs, notifier);
    } while (!done() && !this.attempt.closed && this.connection.keepalives > keepalives);
  }

  /** Waits for a reply until the next outage, or at most for the reply timeout. */
  async untilReply(done: () => unknown): Promise<void> {
    const outages = this.#outages;
    const over = (): boolean => Boolean(done()) || this.#outages > outages;
    this.connection.redial();
    await this.untilSilent(over, timeouts.replyMs);
    if (!over() && !this.attempt.closed) this.connection.silent = true;
  }

  onCommand(command: pb.Command): boolean {
    const { kind } = command;
    this.notifier.notify();
    switch (kind.case) {
      case "cancel":
        this.#overBudget = kind.value.alertKind === "budget";
        this.stop(new Cancelled(command.reason, command.actor), kind.value);
        return false;
      case "interrupt":
        this.openCalls.get(kind.value.callId)?.stop(new Interrupted(command.reason, command.actor));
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
      this.stop(new Cancelled("a newer attempt has taken over", "sidecar", true));
      return;
    }
    this.checkpointJson ||= terms.checkpointJson;
    this.grants = narrowest(terms.grants?.names, this.terms.ceiling);
    this.#granted = terms;
    if (!terms.paused) this.#unheldTurns = 0;
    this.metered = terms.metered;
    this.#countsCalls = terms.limits?.calls !== undefined;
  }

  onDelivery(record: pb.Record): void {
    const { body } = record;
    const me = this.identity.workerId;
    // A child whose ending was inferred from silence may yet start, or come back.
    if (record.ending?.inferred === false) this.spawned.delete(record.workerId);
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

  /** Cancels the worker. With `force`, its open calls end too. */
  stop(cancel: Cancelled, { force = false } = {}): void {
    if (this.attempt.closed && !force) return;
    if (!this.cancel || cancel.superseded) this.cancel = cancel;
    for (const call of force ? this.openCalls.values() : []) {
      this.#cancelSeen = true;
      call.stop(this.cancel);
    }
    this.notifier.notify();
    // The signal's listeners are the user's code, which must not run in the middle of a frame.
    queueMicrotask(() => acting.run(this, () => this.#abort()));
  }

  #abort(): void {
    if (!this.cancel || !this.#signalUsed) return;
    this.#cancelSeen = true;
    for (const controller of this.#controllers) {
      this.#controllers.delete(controller);
      controller.abort(this.cancel);
    }
  }
}
