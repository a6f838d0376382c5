// One run's calls, costs and documents: its stored records, then live ones.

import { get } from "../lib/api.js";

/** @import { LogRecord, Scope } from "./types.js" */

/**
 * A place on both axes: the sender's clock, and the count of starts and ends so far.
 * @typedef {{time: number, order: number}} Point
 *
 * @typedef {object} Call
 * @property {number} position Of its first record.
 * @property {number} latest The position of its end, once there is one.
 * @property {string} worker
 * @property {string} [attempt]
 * @property {string} name
 * @property {string} preview
 * @property {boolean} model
 * @property {"open" | "ok" | "failed" | "unfinished"} status
 * @property {Point} from
 * @property {Point} [to]
 */

/** The outcome of the call that this record ends, if it ends one. @param {LogRecord} record */
export function callOutcome({ type, error }) {
  if (type === "worker_tool_completed") return "ok";
  if (type === "worker_tool_failed") return "failed";
  if (type === "worker_model_ended") return error ? "failed" : "ok";
  return undefined;
}

/** @param {LogRecord} record */
export function startsCall({ type }) {
  return type === "worker_tool_started" || type === "worker_model_started";
}

/** @param {{tool_name?: string, model?: string, [key: string]: any}} call */
export function callName(call) {
  return call.tool_name || call.model || "call";
}

const TOKEN_CLASSES = ["input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"];

/**
 * What the usage of so many model calls adds to a run's cost.
 * @param {{[key: string]: any}} usage @param {number} turns
 * @returns {import("../lib/format.js").Cost}
 */
export function costOf(usage, turns, failed = false) {
  const used = TOKEN_CLASSES.some((name) => usage[name]);
  const unpriced = usage.cost_micro_usd == null && (used || !failed) ? turns : 0;
  return {
    cost_micro_usd: usage.cost_micro_usd ?? 0,
    unpriced_turns: unpriced,
    unmeasured_turns: used ? 0 : unpriced,
    estimated_turns: usage.estimated ? turns : 0,
  };
}

export class History {
  /** @type {Call[]} */
  calls = [];
  /** The running total. @type {(Point & {total: number})[]} */
  costs = [];
  spent = costOf({}, 0);
  /** Each document's latest record. @type {Map<string, number>} */
  documents = new Map();
  first = { time: Infinity, order: 0 };
  last = { time: -Infinity, order: 0 };
  position = 0;
  /** @type {unknown} */
  error;
  /** Live records wait here until the stored ones have loaded. @type {LogRecord[] | undefined} */
  #waiting = [];
  /** By worker, then by position. @type {Map<string, Map<number, Call>>} */
  #open = new Map();
  #timedCalls = 0;

  get loaded() {
    return !this.#waiting;
  }

  /** Imported calls often come without times, so their durations are all zero. */
  get timed() {
    return this.#timedCalls * 10 >= this.calls.length;
  }

  /** @param {Scope} scope @param {() => void} changed @param {AbortSignal} signal */
  async load({ run, owner }, changed, signal) {
    this.error = undefined;
    try {
      for (let page = { records: [], cursor: "", more: true }; page.more; changed()) {
        page = await get(`runs/${run}/records`, { owner, cursor: page.cursor }, signal);
        for (const record of page.records) this.#add(record);
      }
      for (const record of this.#waiting ?? []) this.#add(record);
      this.#waiting = undefined;
    } catch (error) {
      this.error = error;
    }
    changed();
  }

  /** @param {LogRecord} record */
  record(record) {
    if (this.#waiting) this.#waiting.push(record);
    else this.#add(record);
  }

  /** @param {LogRecord} record */
  #add(record) {
    if (record.position <= this.position) return;
    this.position = record.position;
    if (record.document) this.documents.set(record.document, record.position);
    const open = this.#open.get(record.worker_id) ?? new Map();
    this.#open.set(record.worker_id, open);
    const outcome = callOutcome(record);
    if (startsCall(record)) {
      open.set(record.position, this.#begin(record, this.#advance(record)));
      this.#timedCalls++;
    } else if (outcome) {
      this.#end(record, outcome, open);
    } else if (record.type === "worker_omitted") {
      for (const usage of record.usage ?? [])
        this.#spend(costOf(usage, usage.turns ?? 0), this.#advance(record));
    } else if (/^worker_(started|complete|failed)$/.test(record.type)) {
      for (const call of open.values()) {
        // A start ends only the calls of earlier attempts.
        if (record.type === "worker_started" && record.attempt === call.attempt) continue;
        Object.assign(call, { status: "unfinished", to: this.#advance(record) });
        open.delete(call.position);
      }
    }
  }

  /** @param {LogRecord} record @param {"ok" | "failed"} status @param {Map<number, Call>} open */
  #end(record, status, open) {
    const [to, ms] = [this.#advance(record), (record.duration_us ?? 0) / 1000];
    const call =
      open.get(record.cause) ?? this.#begin(record, { time: to.time - ms, order: to.order - 1 });
    if (open.delete(record.cause)) this.#timedCalls--;
    if (ms >= 1) this.#timedCalls++;
    Object.assign(call, {
      status,
      latest: record.position,
      to: { ...to, time: call.from.time + ms },
    });
    this.last.time = Math.max(this.last.time, call.from.time + ms);
    this.#spend(costOf(record, Number(call.model), status === "failed"), to);
  }

  /** @param {LogRecord} record @param {Point} from */
  #begin(record, from) {
    const { position, worker_id: worker, attempt, preview } = record;
    const [name, model] = [callName(record), record.type.startsWith("worker_model_")];
    /** @type {Call} */
    const call = {
      position,
      latest: position,
      worker,
      attempt,
      name,
      model,
      preview,
      status: "open",
      from,
    };
    this.first.time = Math.min(this.first.time, from.time);
    this.calls.push(call);
    return call;
  }

  /** @param {LogRecord} record */
  #advance(record) {
    const time = Date.parse(record.time ?? record.received_at);
    this.first.time = Math.min(this.first.time, time);
    this.last = { time: Math.max(this.last.time, time), order: this.last.order + 1 };
    return { time, order: this.last.order };
  }

  /** @param {import("../lib/format.js").Cost} added @param {Point} at */
  #spend(added, at) {
    this.spent.cost_micro_usd += added.cost_micro_usd;
    this.spent.unpriced_turns += added.unpriced_turns;
    this.spent.unmeasured_turns += added.unmeasured_turns;
    this.spent.estimated_turns += added.estimated_turns;
    if (added.cost_micro_usd) this.costs.push({ ...at, total: this.spent.cost_micro_usd });
  }
}
