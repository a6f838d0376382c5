import type { Notifier } from "./notifier.js";
import * as pb from "./proto.js";

export type ReceiptStatus = "pending" | "stored" | "duplicate" | "superseded" | "rejected" | "shed";

const STATUSES: Partial<Record<pb.ReceiptStatus, ReceiptStatus>> = {
  [pb.ReceiptStatus.STORED]: "stored",
  [pb.ReceiptStatus.DUPLICATE]: "duplicate",
  [pb.ReceiptStatus.SUPERSEDED]: "superseded",
};

/** What became of an event. It is safe to ignore. */
export interface Receipt {
  readonly status: ReceiptStatus;
  /** Why it was rejected or shed. */
  readonly reason: string;
  /** The event is on disk. */
  readonly ok: boolean;
  /** Resolves once it is no longer pending, or after that long. */
  wait(options?: { timeoutMs?: number }): Promise<Receipt>;
}

export class OpenReceipt implements Receipt {
  status: ReceiptStatus = "pending";
  reason = "";
  reply?: pb.Receipt;
  readonly #notifier: Notifier;

  constructor(notifier: Notifier) {
    this.#notifier = notifier;
  }

  get ok(): boolean {
    return this.status === "stored" || this.status === "duplicate";
  }

  get settled(): boolean {
    return this.status !== "pending";
  }

  async wait({ timeoutMs = 5000 } = {}): Promise<Receipt> {
    await this.#notifier.until(() => this.settled, timeoutMs);
    return this;
  }

  settle(reply?: pb.Receipt): void {
    this.reply = reply;
    this.status = reply ? (STATUSES[reply.status] ?? "rejected") : "shed";
    this.reason = reply ? (reply.refusal?.message ?? "") : "the buffer was full";
    this.#notifier.notify();
  }

  reject(reason: string): this {
    this.status = "rejected";
    this.reason = reason;
    return this;
  }
}
