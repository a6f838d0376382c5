// The client's side of the Work stream, with no I/O or clock. Its driver calls connect(), passes
// responses to receive(), sends whatever nextFrame() returns, and calls disconnect() when the
// stream breaks. Times are monotonic milliseconds.

import { create } from "@bufbuild/protobuf";
import type { Attempt } from "./attempt.js";
import { type BodyInit, Entry, isCallStart, isEnding, type OnReceipt, toBody } from "./entry.js";
import { guardedBy } from "./guarded.js";
import { BATCH_EVENTS, Outbox, WINDOW_BATCHES } from "./outbox.js";
import * as pb from "./proto.js";

export const LINGER_MS = 5;
// Sent without lingering, since the caller waits for their receipts.
const URGENT = new Set(["started", "spawned", "request"]);
const RESUME_BYTES = 12 << 20;
const EVENT_BYTES = (16 << 20) - (256 << 10);

export function backoffMs(failures: number): number {
  return Math.min(1000, 50 * 2 ** failures);
}

export class WorkProtocol {
  readonly outbox: Outbox;
  /** Whether policy demands a permit for a tool. */
  guards: (tool: string) => boolean = () => false;
  /** RETRY_LATER rounds since the sidecar last took an event. */
  retries = 0;
  // By run and worker id, since the sidecar may choose the owner.
  readonly #attempts = new Map<string, Set<Attempt>>();
  #welcomed = false;
  #acks: pb.Ack[] = [];
  #batchDueAt = 0;
  // After a RETRY_LATER: how many batches are still to be refused, and when to resend.
  #refusalsDue = 0;
  #retryAt?: number;
  #lastSpend?: { attempt: Attempt; seq: number };

  constructor(
    capacityBytes: number,
    private readonly warnOnce: (message: string) => void,
  ) {
    this.outbox = new Outbox(capacityBytes);
  }

  /** Those that are live, or have events without a receipt or calls that are still running. */
  get attempts(): Attempt[] {
    return [...this.#attempts.values()].flatMap((candidates) => [...candidates]);
  }

  get hasWork(): boolean {
    return this.#attempts.size > 0;
  }

  emit(attempt: Attempt, init: BodyInit, timeMs: number, now: number, onReceipt?: OnReceipt): void {
    const { outbox } = this;
    const body = toBody(init);
    if (!attempt.accept(body)) return;
    if (!attempt.lastSeq) {
      const key = keyOf(attempt.ref);
      this.#attempts.set(key, (this.#attempts.get(key) ?? new Set<Attempt>()).add(attempt));
    }
    const entry = new Entry(attempt, ++attempt.lastSeq, timeMs, body, onReceipt);
    // Each field fits in a message, but several together might not, and would block the stream.
    outbox.add(entry.size <= EVENT_BYTES ? entry : entry.withoutPayloads());

    // A call may block the event loop, so its start does not linger unless the stream is busy.
    const mayBlock = isCallStart(body) && outbox.inFlight.length < WINDOW_BATCHES / 2;
    if (mayBlock || URGENT.has(body.case) || outbox.queued.length === BATCH_EVENTS)
      this.skipLinger();
    else if (outbox.queued.length === 1) this.#batchDueAt = now + LINGER_MS;
    if (outbox.overfull) this.#shed();
  }

  skipLinger(): void {
    this.#batchDueAt = 0;
  }

  /** Notes that the attempt's last event counts against a limit. */
  markSpend(attempt: Attempt): void {
    this.#lastSpend = { attempt, seq: attempt.lastSeq };
  }

  /** A test of whether all spend so far has its receipt. Workers of one process may share a limit. */
  spendGoal(): () => boolean {
    const last = this.#lastSpend;
    return () => !last?.attempt.unreceipted || last.attempt.lastReceiptedSeq >= last.seq;
  }

  applied(attempt: Attempt, commandId: string): void {
    const state = pb.CommandState.APPLIED;
    attempt.commands.set(commandId, state);
    this.#acks.push(create(pb.AckSchema, { worker: attempt.ref, commandId, state }));
  }

  /** Stops resending a request. Returns true if it was removed before it was ever sent. */
  withdraw(attempt: Attempt, requestId: string): boolean {
    const unsent = !attempt.requests.get(requestId) && this.outbox.withdraw(requestId);
    attempt.requests.delete(requestId);
    this.#forgetIfDone(attempt);
    return unsent;
  }

  /** Closes an attempt without sending an ending. */
  close(attempt: Attempt): void {
    attempt.closed = true;
    this.#forgetIfDone(attempt);
  }

  /** The first frame of a new stream. */
  connect(): pb.WorkRequest {
    const resumable = this.attempts.filter((attempt) => attempt.resumable);
    const workers = resumable.map((attempt) => attempt.toResumed(RESUME_BYTES / resumable.length));
    return create(pb.WorkRequestSchema, { resume: { workers } });
  }

  disconnect(): void {
    this.outbox.rewind();
    this.#welcomed = false;
    this.#refusalsDue = 0;
    this.#retryAt = undefined;
    // The commands will come again, and be acknowledged again.
    this.#acks = [];
  }

  get nextFrameAt(): number {
    if (!this.#welcomed) return Infinity;
    return this.#acks.length ? 0 : this.#nextBatchAt;
  }

  get #nextBatchAt(): number {
    if (this.#refusalsDue || !this.outbox.canSend) return Infinity;
    return this.#retryAt ?? this.#batchDueAt;
  }

  nextFrame(now: number): pb.WorkRequest | undefined {
    if (now < this.nextFrameAt) return undefined;
    const frame = create(pb.WorkRequestSchema, { acks: this.#acks.splice(0) });
    if (now >= this.#nextBatchAt) {
      frame.retry = this.#retryAt !== undefined;
      frame.events = this.outbox.takeBatch().map((entry) => entry.toEvent());
      this.#retryAt = undefined;
    }
    return frame;
  }

  receive(response: pb.WorkResponse, now: number): void {
    if (response.welcome) {
      this.#welcomed = true;
      this.guards = guardedBy(response.welcome);
    }
    for (const command of response.commands) this.#onCommand(command);
    for (const terms of response.terms) {
      for (const attempt of this.#addressed(terms.worker)) {
        if (terms.attempt === attempt.id) this.#onTerms(attempt, terms);
      }
    }
    for (const { receipts } of response.receipts) this.#onReceipts(receipts, now);
    for (const { recipient, record, cursor } of response.deliveries) {
      for (const attempt of this.#addressed(recipient)) {
        if (!record || !attempt.resumable || attempt.closed) continue;
        attempt.cursor = cursor;
        if (record.ending) attempt.childEnded(record.workerId);
        attempt.listener.onDelivery(record);
      }
    }
  }

  #addressed(ref?: pb.WorkerRef): Attempt[] {
    if (!ref) return [];
    const candidates = [...(this.#attempts.get(keyOf(ref)) ?? [])];
    const exact = candidates.filter((each) => (each.ref.owner || "default") === ref.owner);
    return exact.length ? exact : candidates.filter((each) => !each.ref.owner);
  }

  #onCommand(command: pb.Command): void {
    const { worker, commandId } = command;
    for (const attempt of this.#addressed(worker)) {
      // Only a forced cancel concerns the calls that outlast an attempt.
      if (attempt.settled && command.kind.case !== "cancel") continue;
      const state =
        attempt.commands.get(commandId) ??
        (attempt.listener.onCommand(command) ? pb.CommandState.APPLIED : pb.CommandState.DELIVERED);
      // Answers are not remembered: there may be one per call, and repeats are harmless.
      if (command.kind.case !== "answer") attempt.commands.set(commandId, state);
      this.#acks.push(create(pb.AckSchema, { worker, commandId, state }));
    }
  }

  #onTerms(attempt: Attempt, terms: pb.Terms): void {
    if (terms.superseded) attempt.stopResuming();
    attempt.listener.onTerms(terms);
  }

  #onReceipts(receipts: pb.Receipt[], now: number): void {
    if (this.#refusalsDue) {
      this.#refusalsDue--;
    } else {
      const refused = receipts.findIndex(({ status }) => status === pb.ReceiptStatus.RETRY_LATER);
      const settled = this.outbox.popReceipted(refused < 0 ? receipts.length : refused);
      if (settled.length) this.retries = 0;
      receipts.forEach((receipt, index) => {
        if (settled[index]) this.#onReceipt(settled[index], receipt, now);
      });
      for (const { attempt } of settled) this.#forgetIfDone(attempt);
      if (refused < 0) return;
      this.#refusalsDue = this.outbox.inFlight.length - 1;
    }
    if (!this.#refusalsDue) {
      this.outbox.rewind();
      this.#retryAt = now + backoffMs(this.retries++);
    }
  }

  #onReceipt(entry: Entry, receipt: pb.Receipt, now: number): void {
    const { attempt } = entry;
    attempt.lastReceiptedSeq = entry.seq;
    if (receipt.warning) this.warnOnce(receipt.warning);
    if (receipt.status === pb.ReceiptStatus.SUPERSEDED) {
      this.#onTerms(attempt, create(pb.TermsSchema, { superseded: true }));
    } else if (receipt.status === pb.ReceiptStatus.REJECTED) {
      this.#onRejected(entry, receipt.refusal, now);
    } else {
      attempt.stored(entry);
    }
    if (entry.body.case === "started" && receipt.terms) this.#onTerms(attempt, receipt.terms);
    entry.onReceipt?.(receipt);
  }

  #onRejected(
    { attempt, body, timeMs }: Entry,
    refusal: pb.Refusal | undefined,
    now: number,
  ): void {
    const message = [refusal?.field, refusal?.message].filter(Boolean).join(": ");
    this.warnOnce(
      `The sidecar rejected the ${body.case} event of ${attempt.ref.workerId}: ${message}`,
    );
    if (!isEnding(body) || !attempt.resumable || attempt.endingReplaced) return;
    if (refusal?.code === pb.RefusalCode.FINISHED) return;
    // Otherwise the worker would seem to run for ever.
    attempt.closed = false;
    attempt.endingReplaced = true;
    const cancelled = body.case === "failed" && body.value.cancelled;
    const value = { errorType: "EndingRejected", message, cancelled };
    this.emit(attempt, { case: "failed", value }, timeMs, now);
  }

  #forgetIfDone(attempt: Attempt): void {
    if (!attempt.settled || attempt.stillRunning.size) return;
    const candidates = this.#attempts.get(keyOf(attempt.ref));
    candidates?.delete(attempt);
    if (!candidates?.size) this.#attempts.delete(keyOf(attempt.ref));
  }

  #shed(): void {
    this.outbox.shed();
    for (const attempt of this.attempts) this.#forgetIfDone(attempt);
    this.warnOnce("The event buffer is full; dropping the oldest detail");
  }
}

function keyOf(ref: pb.WorkerRef): string {
  return `${ref.runId}/${ref.workerId}`;
}
