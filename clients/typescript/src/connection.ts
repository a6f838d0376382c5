// Drives the protocol over one Work stream to one address.

import {
  MessageChannel,
  type MessagePort,
  receiveMessageOnPort,
  Worker,
} from "node:worker_threads";
import { fromBinary, toBinary } from "@bufbuild/protobuf";
import type { Attempt } from "./attempt.js";
import { Notifier } from "./notifier.js";
import { type Endpoint, readEndpoint } from "./endpoint.js";
import type { BodyInit, OnReceipt } from "./entry.js";
import { warn, warnOnce } from "./errors.js";
import type { FromPipe, PipeData, ToPipe } from "./pipe.js";
import * as pb from "./proto.js";
import { backoffMs, LINGER_MS, WorkProtocol } from "./protocol.js";

const HANG_UP_MS = 250;
// A sidecar restart causes about this many failed connects. Warn only after that.
const RESTART_FAILURES = 10;

export class Connection {
  readonly protocol: WorkProtocol;
  /** Notified on each response from the sidecar, and on each outage. */
  readonly notifier = new Notifier();
  /** The pipe's thread has loaded, or has failed to. */
  ready = false;
  /** False while a start should not wait: the sidecar is down or full, or was slow with one. */
  responsive = true;
  /** The last stream broke or could not be opened, and no other has been answered. */
  down = false;
  /** A wait for a receipt has timed out, and the sidecar has taken no event since. */
  silent = false;
  /** Counts the empty frames by which the sidecar says that receipts are still to come. */
  keepalives = 0;
  readonly #port: MessagePort;
  readonly #posted = new Int32Array(new SharedArrayBuffer(4));
  #endpoint: Endpoint;
  #stream: "none" | "open" | "impossible" = "none";
  #everReached = false;
  #failures = 0;
  #redialAt = 0;
  #pumping = false;
  #pumpedAt = 0;
  #timer?: NodeJS.Timeout;
  #timerAt = Infinity;
  #holds = 0;

  constructor(
    readonly address: string,
    capacityBytes: number,
  ) {
    this.#endpoint = readEndpoint(address);
    this.protocol = new WorkProtocol(capacityBytes, warnOnce);
    const { port1, port2 } = new MessageChannel();
    this.#port = port1.on("message", (message: FromPipe) => this.#pump(message));
    this.#port.unref();
    this.#startPipe({ port: port2, posted: this.#posted });
  }

  /** Keeps the process alive until the function that it returns is called. */
  hold(): () => void {
    if (!this.#holds++) this.#port.ref();
    return () => {
      if (!--this.#holds) this.#port.unref();
    };
  }

  emit(attempt: Attempt, body: BodyInit, onReceipt?: OnReceipt): void {
    this.protocol.emit(attempt, body, Date.now(), performance.now(), onReceipt);
    this.poll();
  }

  /** Sends what is due without waiting for the event loop, which busy code may be blocking. */
  poll(): void {
    if (performance.now() >= Math.min(this.#dueAt, this.#pumpedAt + LINGER_MS)) this.#pump();
    else this.#arm();
  }

  redial(): void {
    this.#redialAt = 0;
    if (this.#stream === "impossible") this.#onOutage();
    this.#pump();
  }

  /** Sends without lingering, and dials if there is no stream. */
  sendNow(): void {
    this.protocol.skipLinger();
    this.redial();
  }

  /** Waits for the receipts of all events so far. */
  flush(timeoutMs: number): Promise<boolean> {
    const flushed = this.#flushGoal();
    this.#pump();
    return this.notifier.until(flushed, timeoutMs);
  }

  /** Flushes and disconnects, blocking the thread. Returns how many events went unsent. */
  closeSync(deadline: number): number {
    const flushed = this.#flushGoal();
    // Wait for a sidecar that may be restarting. If none was ever reached, try only once.
    this.#pump();
    const failures = this.#failures;
    this.#redialAt = 0;
    this.#block(() => flushed() || (!this.#everReached && this.#failures > failures), deadline);
    this.#post({ kind: "hangUp" });
    if (flushed()) this.#block(() => this.#stream !== "open", performance.now() + HANG_UP_MS);
    return this.protocol.outbox.unsent;
  }

  #flushGoal(): () => boolean {
    const goals = new Map(this.protocol.attempts.map((attempt) => [attempt, attempt.lastSeq]));
    this.protocol.skipLinger();
    return () => {
      // Events are receipted in order, so only the oldest remaining one needs checking.
      const { oldest } = this.protocol.outbox;
      if (!oldest) return true;
      return oldest.seq > (goals.get(oldest.attempt) ?? 0) && !oldest.attempt.endingReplaced;
    };
  }

  #block(done: () => boolean, deadline: number): void {
    while (this.#stream !== "impossible") {
      const seen = Atomics.load(this.#posted, 0);
      this.#pump();
      const now = performance.now();
      if (done() || now >= deadline) return;
      Atomics.wait(this.#posted, 0, seen, Math.min(deadline, this.#dueAt) - now);
    }
  }

  #startPipe(workerData: PipeData): void {
    const fail = (error: unknown) => {
      warn(`Cannot run the stream's thread, so nothing is reported: ${String(error)}`);
      this.#stream = "impossible";
      this.ready = true;
      this.#onOutage();
    };
    try {
      // The program's own flags, such as --import or --input-type, are not meant for this thread.
      const options = { workerData, transferList: [workerData.port], execArgv: [] };
      new Worker(new URL("./pipe.js", import.meta.url), options).on("error", fail).unref();
    } catch (error) {
      fail(error);
    }
  }

  get #dueAt(): number {
    const mustDial = this.#stream === "none" && this.protocol.hasWork;
    return mustDial ? this.#redialAt : this.protocol.nextFrameAt;
  }

  /** Handles the pipe's messages, and sends it the frames that are due. */
  #pump(first?: FromPipe): void {
    // A listener may emit.
    if (this.#pumping) return;
    this.#pumping = true;
    try {
      const next = () => receiveMessageOnPort(this.#port)?.message as FromPipe | undefined;
      for (let message = first ?? next(); message; message = next()) this.#onMessage(message);
      const now = (this.#pumpedAt = performance.now());
      if (this.#stream === "none" && now >= this.#dueAt) this.#dial();
      for (let frame; (frame = this.protocol.nextFrame(now));) this.#send(frame);
    } finally {
      this.#pumping = false;
    }
    this.#arm();
  }

  #arm(): void {
    const dueAt = this.#dueAt;
    if (dueAt >= this.#timerAt) return;
    clearTimeout(this.#timer);
    this.#timerAt = dueAt;
    const fire = () => {
      this.#timerAt = Infinity;
      this.#pump();
    };
    this.#timer = setTimeout(fire, Math.max(1, dueAt - performance.now())).unref();
  }

  #dial(): void {
    try {
      this.#endpoint = readEndpoint(this.address);
    } catch {
      // Certificates are being rotated. Use the last ones that could be read.
    }
    this.#stream = "open";
    this.#post({ kind: "dial", endpoint: this.#endpoint });
    this.#send(this.protocol.connect());
  }

  #send(frame: pb.WorkRequest): void {
    this.#post({ kind: "frame", bytes: toBinary(pb.WorkRequestSchema, frame) });
  }

  #post(message: ToPipe): void {
    this.#port.postMessage(message);
  }

  #onMessage(message: FromPipe): void {
    if (message.kind === "ready") this.ready = true;
    else if (message.kind === "frame") this.#onFrame(message.bytes);
    else this.#onClosed(message.problem);
    this.notifier.notify();
  }

  #onFrame(bytes: Uint8Array): void {
    const { protocol } = this;
    const response = fromBinary(pb.WorkResponseSchema, bytes);
    if (response.welcome) {
      this.#post({ kind: "heartbeat", everyMs: Number(response.welcome.heartbeatMs) });
    }
    protocol.receive(response, performance.now());
    if (!bytes.length) this.keepalives++;
    this.#everReached = true;
    this.responsive = !protocol.retries;
    this.down = false;
    // Not reset on a welcome alone: the sidecar may disconnect on each batch.
    if (response.receipts.length || !protocol.outbox.size) {
      this.#failures = 0;
      this.silent &&= !this.responsive;
    }
  }

  #onClosed(problem: string): void {
    this.#stream = "none";
    if (this.#failures === (this.#everReached ? RESTART_FAILURES : 0) && this.protocol.hasWork) {
      warn(`Cannot reach a sidecar at ${this.address} (${problem}); buffering events`);
    }
    this.#redialAt = performance.now() + backoffMs(this.#failures++) * (0.5 + Math.random() / 2);
    this.#onOutage();
  }

  #onOutage(): void {
    this.protocol.disconnect();
    // With nothing to send there is no redial, so the next worker must try the sidecar again.
    this.responsive = this.#stream === "none" && !this.protocol.hasWork;
    if (this.responsive) this.#redialAt = 0;
    this.down = !this.responsive;
    for (const attempt of this.protocol.attempts) attempt.listener.onOutage();
    this.notifier.notify();
  }
}
