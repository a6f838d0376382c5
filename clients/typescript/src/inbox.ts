import { approximateBytes } from "./entry.js";
import type * as pb from "./proto.js";

const MAX_RECORDS = 10_000;
const MAX_BYTES = 32 << 20;

/** Unread records. When full, it drops endings and requests last, and never drops steers. */
export class Inbox {
  readonly steers: pb.Command[] = [];
  dropped = 0;
  readonly #important: pb.Record[] = [];
  readonly #other: pb.Record[] = [];
  // The outcomes that the sidecar inferred, by worker. A real ending that agrees is skipped.
  readonly #inferred = new Map<string, pb.Outcome>();
  #bytes = 0;

  get size(): number {
    return this.steers.length + this.#important.length + this.#other.length;
  }

  add(record: pb.Record): void {
    if (this.#repeatsAnEnding(record)) return;
    const important =
      record.ending ?? ["worker_request", "request_forwarded"].includes(record.type);
    (important ? this.#important : this.#other).push(record);
    this.#bytes += approximateBytes(record);
    while (this.size - this.steers.length > MAX_RECORDS || this.#bytes > MAX_BYTES) {
      this.#bytes -= approximateBytes(this.#other.shift() ?? this.#important.shift());
      this.dropped++;
    }
  }

  /** The oldest record. */
  shift(): pb.Record | undefined {
    const [important, other] = [this.#important[0], this.#other[0]];
    const importantFirst = important && (!other || important.position < other.position);
    const record = (importantFirst ? this.#important : this.#other).shift();
    this.#bytes -= approximateBytes(record);
    return record;
  }

  #repeatsAnEnding({ type, workerId, ending }: pb.Record): boolean {
    if (!ending && type !== "worker_started" && type !== "worker_revived") return false;
    const inferred = this.#inferred.get(workerId);
    this.#inferred.delete(workerId);
    if (ending?.inferred && this.#inferred.size < MAX_RECORDS)
      this.#inferred.set(workerId, ending.outcome);
    return Boolean(ending?.corrects) && inferred === ending?.outcome;
  }
}
