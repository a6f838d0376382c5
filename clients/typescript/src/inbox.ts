import { weigh } from "./entry.js";
import type * as pb from "./proto.js";

const MAX_RECORDS = 10_000;
const MAX_BYTES = 32 << 20;

/** What is unread. When it is full, endings and requests are the last to go; steers never do. */
export class Inbox {
  readonly steers: pb.Command[] = [];
  dropped = 0;
  readonly #vital: pb.Record[] = [];
  readonly #other: pb.Record[] = [];
  // The outcomes that the sidecar inferred, by worker. A real ending that agrees is no news.
  readonly #inferred = new Map<string, pb.Outcome>();
  #bytes = 0;

  get size(): number {
    return this.steers.length + this.#vital.length + this.#other.length;
  }

  add(record: pb.Record): void {
    if (this.#repeatsAnEnding(record)) return;
    const vital = record.ending ?? ["worker_request", "request_forwarded"].includes(record.type);
    (vital ? this.#vital : this.#other).push(record);
    this.#bytes += weigh(record);
    while (this.size - this.steers.length > MAX_RECORDS || this.#bytes > MAX_BYTES) {
      this.#bytes -= weigh(this.#other.shift() ?? this.#vital.shift());
      this.dropped++;
    }
  }

  /** The oldest record. */
  shift(): pb.Record | undefined {
    const [vital, other] = [this.#vital[0], this.#other[0]];
    const vitalFirst = vital && (!other || vital.position < other.position);
    const record = (vitalFirst ? this.#vital : this.#other).shift();
    this.#bytes -= weigh(record);
    return record;
  }

  #repeatsAnEnding({ type, workerId, ending }: pb.Record): boolean {
    if (!ending && type !== "worker_started" && type !== "worker_revived") return false;
    const told = this.#inferred.get(workerId);
    this.#inferred.delete(workerId);
    if (ending?.inferred && this.#inferred.size < MAX_RECORDS)
      this.#inferred.set(workerId, ending.outcome);
    return Boolean(ending?.corrects) && told === ending?.outcome;
  }
}
