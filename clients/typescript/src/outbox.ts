// Holds events, in order and within a cap, from when they happen until they are receipted.

import type { Entry } from "./entry.js";
import { countEvents, shed, sizeOf } from "./shedding.js";

export const BATCH_EVENTS = 256;
export const WINDOW_BATCHES = 8;
const BATCH_BYTES = 1 << 20;
const WINDOW_BYTES = 8 << 20;

export class Outbox {
  queued: Entry[] = [];
  inFlight: Entry[][] = [];
  size = 0;
  #inFlightBytes = 0;
  #lost = 0;
  #shedAbove: number;

  constructor(private readonly capacityBytes: number) {
    this.#shedAbove = capacityBytes;
  }

  get oldest(): Entry | undefined {
    return this.inFlight[0]?.[0] ?? this.queued[0];
  }

  /** Events that have no receipt, or were dropped without being summed in an Omitted. */
  get unsent(): number {
    return countEvents(this.inFlight.flat()) + countEvents(this.queued) + this.#lost;
  }

  get overfull(): boolean {
    return this.size > this.#shedAbove;
  }

  get canSend(): boolean {
    const hasRoom = this.inFlight.length < WINDOW_BATCHES && this.#inFlightBytes < WINDOW_BYTES;
    return hasRoom && this.queued.length > 0;
  }

  add(entry: Entry): void {
    this.queued.push(entry);
    this.size += entry.size;
    entry.attempt.unreceipted++;
  }

  /** An event that is larger than a batch is sent alone. */
  takeBatch(): Entry[] {
    let count = 0;
    let bytes = 0;
    for (const entry of this.queued) {
      if (count === BATCH_EVENTS || (count && bytes + entry.size > BATCH_BYTES)) break;
      entry.sent = true;
      bytes += entry.size;
      count++;
    }
    const batch = this.queued.splice(0, count);
    this.inFlight.push(batch);
    this.#inFlightBytes += bytes;
    return batch;
  }

  /** Removes the first events of the oldest batch in flight, and returns them. */
  popReceipted(count: number): Entry[] {
    const receipted = this.inFlight[0]?.splice(0, count) ?? [];
    if (!this.inFlight[0]?.length) this.inFlight.shift();
    this.#inFlightBytes -= sizeOf(receipted);
    this.#release(receipted);
    if (this.size <= this.capacityBytes) this.#shedAbove = this.capacityBytes;
    return receipted;
  }

  /** Removes a request, if it was never sent. */
  withdraw(requestId: string): boolean {
    const index = this.queued.findLastIndex(
      ({ body, sent }) => !sent && body.case === "request" && body.value.requestId === requestId,
    );
    if (index >= 0) this.#release(this.queued.splice(index, 1));
    return index >= 0;
  }

  /** Puts everything in flight back at the head of the queue. */
  rewind(): void {
    this.queued = this.inFlight.flat().concat(this.queued);
    this.inFlight = [];
    this.#inFlightBytes = 0;
  }

  /** Sheds down to 75% of the cap, since each pass reads the whole queue. */
  shed(): void {
    const { queued, capacityBytes } = this;
    const { kept, lost } = shed(queued, this.size - capacityBytes * 0.75);
    this.#release(queued);
    this.queued = [];
    for (const entry of kept) this.add(entry);
    this.#lost += lost;
    // Events that cannot be shed may exceed the cap. Avoid scanning them on every emit.
    this.#shedAbove = this.size > capacityBytes ? this.size + capacityBytes / 4 : capacityBytes;
    const stillDue = new Set(kept.map((entry) => entry.onReceipt));
    for (const { onReceipt } of queued) if (!stillDue.has(onReceipt)) onReceipt?.();
  }

  #release(entries: Entry[]): void {
    this.size -= sizeOf(entries);
    for (const entry of entries) entry.attempt.unreceipted--;
  }
}
