// One attempt's events: their numbering, and the state to send again on a reconnect.

import { create } from "@bufbuild/protobuf";
import {
  type Body,
  type Entry,
  isCallEnd,
  isCallStart,
  isEnding,
  leftRunning,
  tally,
} from "./entry.js";
import { randomId } from "./options.js";
import * as pb from "./proto.js";

// A worker that does not subscribe to its children's endings would otherwise keep every spawn.
const MAX_STANDING_SPAWNS = 10_000;

/** Receives the sidecar's messages for one attempt. It must run none of the user's code. */
export interface Listener {
  /** Called once per command, but an answer may repeat. Returns whether it is now applied. */
  onCommand(command: pb.Command): boolean;
  onTerms(terms: pb.Terms): void;
  onDelivery(record: pb.Record): void;
  /** A stream has broken, or could not be opened. */
  onOutage(): void;
}

export class Attempt {
  readonly id = randomId();
  lastSeq = 0;
  lastReceiptedSeq = 0;
  unreceipted = 0;
  idle = false;
  /** It will emit nothing more, but for the ends of calls that are still running. */
  closed = false;
  endingReplaced = false;
  /** The cursor of the last delivery. */
  cursor = "";
  /** The furthest state acknowledged, by command id. */
  readonly commands = new Map<string, pb.CommandState>();
  /** Unanswered requests, by id. Each has its entry once it is stored. */
  readonly requests = new Map<string, Entry | undefined>();
  /** The calls whose code was reported to go on. */
  readonly stillRunning = new Set<string>();
  readonly #openCalls = new Map<string, Entry>();
  readonly #spawns = new Map<string, Entry>();
  readonly #earlier = create(pb.OmittedSchema);
  #started?: Entry;
  #waiting?: Entry;
  #idle?: Entry;

  constructor(
    readonly ref: pb.WorkerRef,
    readonly listener: Listener,
  ) {}

  get resumable(): boolean {
    return this.#started !== undefined;
  }

  /** It has ended and all its events are receipted. Some calls may still be running. */
  get settled(): boolean {
    return this.closed && !this.unreceipted;
  }

  stopResuming(): void {
    this.#started = undefined;
  }

  /** Notes an event that is about to be queued. Returns false if it comes too late. */
  accept(body: Body): boolean {
    const endsCode = isCallEnd(body) || body.case === "toolExited";
    const wasRunning = endsCode && this.stillRunning.delete(body.value.callId);
    if (this.closed && !wasRunning) return false;
    for (const callId of leftRunning(body)) this.stillRunning.add(callId);
    this.closed ||= isEnding(body);
    if (!wasRunning) this.idle = body.case === "idle";
    if (body.case === "request") this.requests.set(body.value.requestId, undefined);
    return true;
  }

  /** Stops resending a child's spawn. */
  childEnded(childId: string): void {
    if (this.#spawns.delete(childId)) this.#earlier.events++;
  }

  stored(entry: Entry): void {
    const { body } = entry;
    if (this.#idle) tally(this.#earlier, this.#idle);
    this.#idle = undefined;
    if (isCallStart(body)) {
      this.#openCalls.set(body.value.callId, entry);
    } else if (body.case === "started") {
      this.#started = entry;
    } else if (isEnding(body)) {
      this.stopResuming();
    } else if (body.case === "spawned" && this.#spawns.size < MAX_STANDING_SPAWNS) {
      this.childEnded(body.value.childId);
      this.#spawns.set(body.value.childId, entry);
    } else if (body.case === "idle") {
      this.#idle = entry;
    } else if (body.case === "waiting") {
      this.#waiting = body.value.waits ? entry : undefined;
    } else if (body.case === "request" && this.requests.has(body.value.requestId)) {
      this.requests.set(body.value.requestId, entry);
    } else {
      if (isCallEnd(body) && this.#openCalls.delete(body.value.callId)) this.#earlier.events++;
      tally(this.#earlier, entry);
    }
  }

  /** If the events to resend do not fit, drops their payloads, and then the newest calls and spawns. */
  toResumed(roomBytes: number): pb.ResumedWorker {
    let standing = [
      this.#started,
      ...this.#openCalls.values(),
      ...this.requests.values(),
      ...this.#spawns.values(),
      this.#waiting,
      this.#idle,
    ]
      .filter((entry) => entry !== undefined)
      .sort((a, b) => a.seq - b.seq);
    if (standing.reduce((bytes, entry) => bytes + entry.size, 0) > roomBytes) {
      standing = standing
        .map((entry) => entry.withoutPayloads())
        .filter(
          ({ size, body }) =>
            (roomBytes -= size) >= 0 || !(isCallStart(body) || body.case === "spawned"),
        );
    }
    return create(pb.ResumedWorkerSchema, {
      worker: this.ref,
      attempt: this.id,
      standing: standing.map((entry) => entry.toEvent()),
      earlier: this.#earlier,
      cursor: this.cursor,
    });
  }
}
