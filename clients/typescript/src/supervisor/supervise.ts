// One wait on some workers, from the subscription to their outcomes.

import { create } from "@bufbuild/protobuf";
import { Notifier } from "../notifier.js";
import { Unreachable } from "../errors.js";
import { duration } from "../format.js";
import { checkDuration, checkWait, invalid } from "../options.js";
import * as pb from "../proto.js";
import { toText } from "../values.js";
import { type CheckIn, toCheckIn } from "./checkin.js";
import { type CommandOptions, callerOf } from "./commands.js";
import { connected, type SupervisorClient, unlessGone } from "./client.js";
import { Outcome, type Status } from "./outcome.js";
import { OpenRequest } from "./request.js";
import { label, names, type Ref, type Target, toRef } from "./targets.js";

/** To exit is to stop waiting. The worker is then cancelled, unless it is kept. */
export type Decision =
  | "wait"
  | "peek"
  | "cancel"
  | "exit"
  | { steer: string }
  | { cancel: string }
  | { exit: string; keep?: boolean };

export interface SuperviseOptions extends CommandOptions {
  /** By default there is no limit. 0 reads the current state once. */
  timeoutMs?: number;
  cancelOnTimeout?: boolean;
  /** Called for each worker on a timer, and at once on an alert. Returning nothing means "wait". */
  onCheckIn?:
    | ((checkIn: CheckIn) => Decision | undefined | Promise<Decision | undefined>)
    | ((checkIn: CheckIn) => void);
  /** By default, policy's interval. */
  checkInMs?: number;
  /** Ids of requests to leave to someone else. */
  skip?: readonly string[];
  /** Ends the wait, and leaves the workers alone. */
  signal?: AbortSignal;
}

// Requests bypass the depth limit, so depth 0 still delivers those of descendants.
const TYPES = [
  "worker_complete",
  "worker_failed",
  "worker_started",
  "worker_revived",
  "worker_request",
  "request_forwarded",
  "alert",
  "alert_escalated",
  "command_overdue",
];
const FINAL_PEEK_MS = 1000;

/** Waits until each target has ended, or one of them or its descendants asks something. */
export function supervise(target: Target, options?: SuperviseOptions): Promise<Outcome>;
export function supervise(
  targets: readonly Target[],
  options?: SuperviseOptions,
): Promise<Outcome[]>;
export async function supervise(
  given: Target | readonly Target[],
  options: SuperviseOptions = {},
): Promise<Outcome | Outcome[] | undefined> {
  const refs = [given].flat().map((target) => toRef(target, options.owner));
  if (!refs.length) return [];
  const outcomes = await connected(callerOf(options), (client) =>
    new Watch(client, options).run(refs),
  );
  return Array.isArray(given) ? outcomes : outcomes[0];
}

interface Watched {
  ref: Ref;
  report?: pb.Report;
  outcome?: Outcome;
  checkInDue?: CheckIn["reason"];
  cancelledByUs?: boolean;
}

class Watch {
  readonly #all: Watched[] = [];
  readonly #askers: Ref[] = [];
  readonly #deadline: number;
  #hasPicture = false;
  #unreachable = false;

  constructor(
    private readonly client: SupervisorClient,
    private readonly options: SuperviseOptions,
  ) {
    this.#deadline = performance.now() + checkWait(options.timeoutMs ?? Infinity);
  }

  async run(refs: Ref[]): Promise<Outcome[]> {
    const { me } = this.client;
    const { signal } = this.options;
    for (const given of refs) {
      const ref = toRef(await this.client.resolve(given));
      if (me && names(ref, me.identity))
        throw new TypeError(`${label(ref)} cannot wait for itself`);
      this.#all.push({ ref });
    }
    // The worker's own notifier fires when it is cancelled.
    const notifier = me?.notifier ?? new Notifier();
    const frames: pb.MonitorResponse[] = [];
    const failures: unknown[] = [];
    const into =
      <T>(queue: T[]) =>
      (item: T) => {
        queue.push(item);
        notifier.notify();
      };
    this.client.monitor(this.#subscription(), into(frames)).catch(into(failures));
    signal?.addEventListener("abort", notifier.notify);
    me?.countWait(1, toText(`for ${refs.map(label).join(", ")}`));
    try {
      while (this.#waiting.length) {
        // Wait for the first picture even if the timeout is 0.
        await notifier.until(
          () => frames.length || failures.length || signal?.aborted || me?.stopped,
          this.#hasPicture ? this.#deadline - performance.now() : Infinity,
        );
        me?.throwIfStopped();
        signal?.throwIfAborted();
        if (failures.length && !frames.length) throw failures[0];
        for (const frame of frames.splice(0)) await this.#take(frame);
        if (this.#hasPicture) await this.#decide();
      }
    } finally {
      signal?.removeEventListener("abort", notifier.notify);
      me?.countWait(-1);
    }
    return this.#all.flatMap((each) => each.outcome ?? []);
  }

  #subscription(): pb.Subscribe {
    const { onCheckIn, checkInMs } = this.options;
    return create(pb.SubscribeSchema, {
      scope: { workers: this.#all.map((each) => each.ref) },
      filter: { depth: 0, includeTypes: TYPES },
      checkInMs: onCheckIn ? checkDuration(checkInMs, "checkInMs") : -1n,
    });
  }

  get #waiting(): Watched[] {
    return this.#all.filter((each) => !each.outcome);
  }

  #named(ref?: Ref): Watched[] {
    if (!ref) return [];
    const found = this.#waiting.filter((each) => names(each.ref, ref));
    // Pin a bare id to this worker, so that a match in another run is ignored.
    for (const each of found) each.ref = toRef(ref);
    return found;
  }

  async #take({ frame }: pb.MonitorResponse): Promise<void> {
    if (frame.case === "picture") {
      for (const report of frame.value.reports) {
        const { worker } = report;
        if (worker?.ref && worker.openRequests.length) this.#askers.push(worker.ref);
        for (const each of this.#named(worker?.ref)) {
          this.#update(each, report);
          if (worker?.alerts.length) each.checkInDue = "alert";
        }
      }
      this.#hasPicture ||= frame.value.complete;
    } else if (frame.case === "checkIn") {
      for (const each of this.#all) each.checkInDue ??= "timer";
      for (const report of frame.value.reports) {
        for (const each of this.#named(report.worker?.ref)) this.#update(each, report);
      }
    } else if (frame.case === "records") {
      for (const record of frame.value.records) await this.#takeRecord(record);
    }
  }

  async #takeRecord(record: pb.Record): Promise<void> {
    const { type } = record;
    if (type === "worker_request" || type === "request_forwarded") this.#askers.push(toRef(record));
    if (type === "worker_revived") {
      for (const each of this.#all) {
        if (each.outcome?.finished && names(each.ref, record)) each.outcome = undefined;
      }
    }
    for (const each of this.#named(record)) {
      if (record.ending) each.outcome = Outcome.fromRecord(record);
      else if (type === "command_overdue") await this.#refresh(each);
      else if (record.body.case === "alert") each.checkInDue = "alert";
    }
  }

  #update(each: Watched, report: pb.Report): void {
    const { ending, commands = [] } = report.worker ?? {};
    each.report = report;
    if (ending) {
      // The record is missing once the log has been trimmed.
      each.outcome = Outcome.fromRecord(
        report.ending ?? create(pb.RecordSchema, { ...each.ref, ending }),
      );
    } else if (each.cancelledByUs && commands.some((command) => command.overdue)) {
      each.outcome = new Outcome(each.ref, "cancelled", "it has not stopped yet");
    }
  }

  async #refresh(each: Watched, timeoutMs?: number): Promise<void> {
    const seen = await unlessGone(this.client.peek(each.ref, timeoutMs));
    if (seen?.report) this.#update(each, seen.report);
  }

  async #decide(): Promise<void> {
    const { timeoutMs = 0, cancelOnTimeout = false } = this.options;
    for (const asker of this.#askers.splice(0)) await unlessGone(this.#findRequest(asker));
    const asked = this.#all.some((each) => each.outcome?.request);
    for (const each of this.#waiting) {
      if (asked) {
        await this.#leave(each, "left_early", "another worker has a question", false);
      } else if (performance.now() >= this.#deadline) {
        await this.#leave(
          each,
          "timed_out",
          `the supervisor stopped waiting after ${duration(timeoutMs)}`,
          cancelOnTimeout,
        );
      } else if (each.checkInDue) {
        await this.#checkIn(each, each.checkInDue);
      }
    }
  }

  /** Peeks at the asker, since its request may have been settled meanwhile. */
  async #findRequest(asker: Ref): Promise<void> {
    const { client, options } = this;
    if (client.me && names(client.me.identity, asker)) return;
    const { report, ancestors } = await client.peek(asker);
    const asked = report?.worker?.openRequests;
    const open = asked?.find(({ requestId }) => !options.skip?.includes(requestId));
    if (!open) return;
    let nearest = this.#named(asker);
    for (const workerId of ancestors) {
      if (!nearest.length) nearest = this.#named({ ...toRef(asker), workerId });
    }
    for (const each of nearest) {
      each.outcome = new Outcome(each.ref, "question", "", new OpenRequest(asker, open, client));
    }
  }

  async #checkIn(each: Watched, reason: CheckIn["reason"]): Promise<void> {
    const { client, options } = this;
    each.checkInDue = undefined;
    if (!options.onCheckIn) return;
    if (reason !== "timer") await this.#refresh(each);
    if (each.outcome) return;
    const decision =
      (await options.onCheckIn(toCheckIn(each.ref, each.report, reason, client))) ?? "wait";
    const kind = typeof decision === "string" ? { [decision]: "" } : decision;
    if ("peek" in kind) {
      if (reason !== "peek") await this.#checkIn(each, "peek");
    } else if ("steer" in kind) {
      await unlessGone(
        client.command(each.ref, { case: "steer", value: { text: toText(kind.steer) } }),
      );
    } else if ("cancel" in kind) {
      await this.#cancel(each, kind.cancel || "the supervisor cancelled it");
      await this.#refresh(each);
    } else if ("exit" in kind) {
      await this.#leave(
        each,
        "left_early",
        kind.exit || "the supervisor stopped waiting",
        !kind.keep,
      );
    } else if (decision !== "wait") {
      throw invalid(
        "a decision",
        '"wait", "peek", "cancel", "exit", {steer}, {cancel} or {exit}',
        decision,
      );
    }
  }

  async #leave(each: Watched, status: Status, why: string, cancel: boolean): Promise<void> {
    try {
      // After one failed peek, skip the rest, so that an outage costs only one timeout.
      if (!this.#unreachable) await this.#refresh(each, FINAL_PEEK_MS);
    } catch (error) {
      if (!(error instanceof Unreachable)) throw error;
      this.#unreachable = true;
    }
    // If the cancel reached no worker, it may have just finished.
    if (cancel && !each.outcome && !(await this.#cancel(each, why))) await this.#refresh(each);
    const fate = each.cancelledByUs ? "has been told to stop" : "was left as it is";
    each.outcome ??= new Outcome(each.ref, status, `${why}. The worker ${fate}.`);
  }

  async #cancel(each: Watched, why: string): Promise<boolean> {
    const done = await unlessGone(
      this.client.command(each.ref, { case: "cancel", value: {} }, why),
    );
    each.cancelledByUs ||= Boolean(done);
    return Boolean(done);
  }
}
