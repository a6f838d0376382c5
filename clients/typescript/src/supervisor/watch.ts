// One wait on some workers, from the subscription to their outcomes.

import { create } from "@bufbuild/protobuf";
import { Unreachable } from "../errors.js";
import { duration } from "../format.js";
import { Notifier } from "../notifier.js";
import { checkDuration, checkFlag, checkWait } from "../options.js";
import * as pb from "../proto.js";
import { toText } from "../values.js";
import { type CheckIn, toCheckIn } from "./checkin.js";
import { type SupervisorClient, unlessGone } from "./client.js";
import { commandFor, spelledOut } from "./decisions.js";
import { Outcome, type Status } from "./outcome.js";
import { OpenRequest } from "./request.js";
import { Subtrees } from "./subtrees.js";
import type { SuperviseOptions } from "./supervise.js";
import { label, names, type Ref, type Target, toRef } from "./targets.js";

const TYPES = [
  "worker_complete",
  "worker_failed",
  "worker_started",
  "worker_revived",
  "worker_request",
  "request_forwarded",
  "alert",
  "alert_escalated",
  "command",
  "command_overdue",
  "command_unable",
];
const FINAL_PEEK_MS = 1000;
// However short the timeout, a slow sidecar gets this long to send its first picture.
const FIRST_PICTURE_MS = 10_000;

// By Child or Outcome, the ids of the trouble that waits on it have reported.
const told = new WeakMap<Ref, ReadonlySet<string>>();

interface Watched {
  readonly target: Target;
  /** The ids of the trouble that the caller knows of. */
  readonly known: Set<string>;
  ref: Ref;
  report?: pb.Report;
  outcome?: Outcome;
  checkInDue?: CheckIn["reason"];
  cancelledByUs?: boolean;
}

export class Watch {
  readonly #all: Watched[] = [];
  readonly #askers: Ref[] = [];
  readonly #subtrees = new Subtrees();
  readonly #deadline: number;
  readonly #pictureDue: number;
  #hasPicture = false;
  #unreachable = false;

  constructor(
    private readonly client: SupervisorClient,
    private readonly options: SuperviseOptions,
  ) {
    this.#deadline = performance.now() + checkWait(options.timeoutMs ?? Infinity);
    this.#pictureDue = Math.max(this.#deadline, performance.now() + FIRST_PICTURE_MS);
    checkFlag(options.wakeOnTrouble, "wakeOnTrouble");
  }

  async run(targets: Target[]): Promise<Outcome[]> {
    const { me } = this.client;
    const { signal } = this.options;
    for (const target of targets) {
      const ref = toRef(await this.client.resolve(toRef(target, this.options.owner)));
      if (me && names(ref, me.identity))
        throw new TypeError(`${label(ref)} cannot wait for itself`);
      const known = new Set(typeof target === "string" ? [] : told.get(target));
      this.#all.push({ target, ref, known });
    }
    const refs = this.#all.map((each) => each.ref);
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
    const subscription = this.#subscription();
    this.client
      .awaitSpawns(refs)
      .then(() => this.client.monitor(subscription, into(frames)))
      .catch(into(failures));
    signal?.addEventListener("abort", notifier.notify);
    me?.countWait(1, toText(`for ${refs.map(label).join(", ")}`));
    try {
      while (this.#waiting.length) {
        await notifier.until(
          () => frames.length || failures.length || signal?.aborted || me?.stopped,
          (this.#hasPicture ? this.#deadline : this.#pictureDue) - performance.now(),
        );
        me?.throwIfStopped();
        signal?.throwIfAborted();
        if (failures.length && !frames.length) throw failures[0];
        for (const frame of frames.splice(0)) await this.#take(frame);
        this.#unreachable ||= !this.#hasPicture && performance.now() >= this.#pictureDue;
        if (this.#hasPicture || this.#unreachable) await this.#decide();
      }
      for (const ref of this.#subtrees.doubtful) await this.#peekBriefly(ref);
    } finally {
      signal?.removeEventListener("abort", notifier.notify);
      me?.countWait(-1);
    }
    return this.#all.flatMap((each) => (each.outcome ? this.#conclude(each, each.outcome) : []));
  }

  #conclude({ target, ref, known }: Watched, outcome: Outcome): Outcome {
    if (outcome.status !== "trouble")
      Object.assign(outcome, { problems: this.#subtrees.problems(ref) });
    // Trouble that came too late to set the status still wakes the next wait.
    if (outcome.finished) for (const id of this.#subtrees.troubleIds(ref)) known.add(id);
    told.set(outcome, known);
    if (typeof target !== "string") told.set(target, known);
    return outcome;
  }

  #subscription(): pb.Subscribe {
    const { onCheckIn, checkInMs, wakeOnTrouble } = this.options;
    return create(pb.SubscribeSchema, {
      scope: { workers: this.#all.map((each) => each.ref) },
      filter: { depth: -1, includeTypes: TYPES },
      // No record of a target says that a pause from above it has begun.
      checkInMs: onCheckIn || wakeOnTrouble ? checkDuration(checkInMs, "checkInMs") : -1n,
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
        this.#subtrees.takeReport(worker);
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
        this.#takeReport(report);
      }
    } else if (frame.case === "records") {
      for (const record of frame.value.records) await this.#takeRecord(record);
    }
  }

  async #takeRecord(record: pb.Record): Promise<void> {
    const { type } = record;
    this.#subtrees.takeRecord(record);
    if (type === "worker_request" || type === "request_forwarded") this.#askers.push(toRef(record));
    if (type === "worker_revived") {
      for (const each of this.#all) {
        if (each.outcome?.finished && names(each.ref, record)) each.outcome = undefined;
      }
    }
    for (const each of this.#named(record)) {
      if (record.ending) each.outcome = Outcome.fromRecord(record);
      else if (type === "command_overdue") await this.#refresh(each.ref);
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
    } else if (
      each.cancelledByUs &&
      commands.some(({ kind, overdue }) => overdue && kind === "cancel")
    ) {
      each.outcome = new Outcome(each.ref, "cancelled", "it has not stopped yet");
    }
  }

  #takeReport(report: pb.Report): void {
    this.#subtrees.takeReport(report.worker);
    for (const each of this.#named(report.worker?.ref)) this.#update(each, report);
  }

  async #refresh(ref: Ref, timeoutMs?: number): Promise<void> {
    const seen = await unlessGone(this.client.peek(ref, timeoutMs));
    if (seen?.report) this.#takeReport(seen.report);
    else this.#subtrees.forget(ref);
  }

  /** After one failed peek, skips the rest, so that an outage costs only one timeout. */
  async #peekBriefly(ref: Ref): Promise<void> {
    try {
      if (!this.#unreachable) await this.#refresh(ref, FINAL_PEEK_MS);
    } catch (error) {
      if (!(error instanceof Unreachable)) throw error;
      this.#unreachable = true;
    }
  }

  async #decide(): Promise<void> {
    const { timeoutMs = 0, cancelOnTimeout = false } = this.options;
    for (const asker of this.#askers.splice(0)) await unlessGone(this.#findRequest(asker));
    const asked = this.#all.some((each) => each.outcome?.request);
    const troubled = this.options.wakeOnTrouble && (await this.#findTrouble());
    for (const each of this.#waiting) {
      if (asked || troubled) {
        const why = `another worker ${asked ? "has a question" : "is in trouble"}`;
        await this.#leave(each, "left_early", why, false);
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

  /** Whether the caller has yet to hear of some trouble. Ends the wait on those in it. */
  async #findTrouble(): Promise<boolean> {
    for (const ref of this.#subtrees.changed) await this.#refresh(ref);
    let found = false;
    for (const each of this.#all) {
      const ids = this.#subtrees.troubleIds(each.ref);
      if (ids.every((id) => each.known.has(id) || this.options.skip?.includes(id))) continue;
      found = true;
      const problems = this.#subtrees.problems(each.ref);
      if (!each.outcome && each.checkInDue === "alert") await this.#checkIn(each, "alert");
      if (each.outcome) continue;
      each.outcome = Object.assign(new Outcome(each.ref, "trouble"), { problems });
      for (const id of ids) each.known.add(id);
    }
    return found;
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
    if (reason !== "timer") await this.#refresh(each.ref);
    if (each.outcome) return;
    const seen = toCheckIn(each.ref, each.report, reason, client);
    const decision = (await options.onCheckIn(seen)) ?? "wait";
    const kind = spelledOut(decision);
    if ("peek" in kind) {
      if (reason !== "peek") await this.#checkIn(each, "peek");
    } else if ("cancel" in kind) {
      await this.#cancel(each, kind.cancel || "the supervisor cancelled it", kind.force);
      await this.#refresh(each.ref);
    } else if ("exit" in kind) {
      const why = kind.exit || "the supervisor stopped waiting";
      await this.#leave(each, "left_early", why, !kind.keep);
    } else {
      const command = commandFor(decision, seen);
      if (command) await unlessGone(client.command(each.ref, ...command));
    }
  }

  async #leave(each: Watched, status: Status, why: string, cancel: boolean): Promise<void> {
    await this.#peekBriefly(each.ref);
    // If the cancel reached no worker, it may have just finished.
    if (cancel && !each.outcome && !(await this.#cancel(each, why))) await this.#refresh(each.ref);
    const fate = each.cancelledByUs ? "has been told to stop" : "was left as it is";
    each.outcome ??= new Outcome(each.ref, status, `${why}. The worker ${fate}.`);
  }

  async #cancel(each: Watched, why: string, force = false): Promise<boolean> {
    const done = await unlessGone(
      this.client.command(each.ref, { case: "cancel", value: { force } }, why),
    );
    each.cancelledByUs ||= Boolean(done);
    return Boolean(done);
  }
}
