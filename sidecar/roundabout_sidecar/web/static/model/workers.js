// The workers in scope: their state from pictures and check-ins, their latest calls from records.

import { get, peek } from "../lib/api.js";

/** @import { LogRecord, Ref, Report, Scope, Worker } from "./types.js" */

/**
 * @typedef {object} Tracked
 * @property {string} key
 * @property {Worker} worker
 * @property {number} reportedAt When `worker` arrived, by `performance.now()`. Its ages count from then.
 * @property {boolean} [peeked]
 */

const RECORDS_KEPT = 24;
const COMMANDS_KEPT = 5000;
const PEEKS_AT_ONCE = 2;
const SUBTREE_COMMANDS = ["pause", "resume", "limit"];
const SHOWN_IN_ROWS = /^worker_(tool_(started|completed|failed)|model_|request|complete|failed)/;

/** @param {Ref} ref */
export function keyOf({ owner, run_id, worker_id }) {
  return `${owner}/${run_id}/${worker_id}`;
}

export class Workers {
  /** @type {Map<string, Tracked>} */
  all = new Map();
  loaded = false;
  /** @type {Map<string, LogRecord[]>} */
  #records = new Map();
  /** @type {Map<string, string>} */
  #commands = new Map();
  /** Workers whose ending record has arrived, but not their final report. @type {Map<string, Ref>} */
  #ending = new Map();
  #peeks = 0;
  #stale = false;
  #scope;
  #changed;
  #signal;

  /** @param {Scope} scope @param {() => void} changed @param {AbortSignal} signal */
  constructor(scope, changed, signal) {
    this.#scope = scope;
    this.#changed = changed;
    this.#signal = signal;
  }

  /** @param {Report[]} reports */
  picture = (reports) => {
    for (const known of [this.all, this.#records, this.#ending]) known.clear();
    this.loaded = true;
    this.#stale = false;
    this.checkIn(reports);
  };

  /** @param {Report[]} reports */
  checkIn = (reports) => {
    for (const { worker } of reports) this.#report(worker);
    if (this.#stale) void this.#refresh();
    else for (const ref of this.#ending.values()) void this.#peek(ref);
    this.#changed();
  };

  /** @param {LogRecord} record */
  record = (record) => {
    const key = keyOf(record);
    if (record.type.startsWith("command_")) {
      this.#commands.set(`${key} ${record.command_id}`, record.type.replace("command_", ""));
      if (this.#commands.size > COMMANDS_KEPT)
        this.#commands.delete(this.#commands.keys().next().value ?? "");
    }
    // These change descendants too, which get no record of their own.
    if (record.type === "command" && SUBTREE_COMMANDS.includes(record.command)) this.#stale = true;
    if (/^worker_(complete|failed)$/.test(record.type) && !this.all.get(key)?.worker.ending) {
      this.#ending.set(key, record);
    }
    this.#keep(record);
    this.#changed();
  };

  // Check-ins cover only changes since the stream opened, so fetch the rest.
  resumed = () => {
    this.#stale = true;
  };

  /** The latest records that a row may show, oldest first. @param {Tracked} tracked */
  recordsOf(tracked) {
    if (!tracked.peeked) void this.#peek(tracked.worker);
    return this.#records.get(tracked.key) ?? [];
  }

  /** @param {Ref} ref @param {string} commandId */
  commandState(ref, commandId) {
    return this.#commands.get(`${keyOf(ref)} ${commandId}`) ?? "issued";
  }

  /** @param {number} ms */
  forgetEndedFor(ms) {
    const before = performance.now() - ms;
    for (const { key, worker, reportedAt } of this.all.values()) {
      if (worker.ending && !worker.still_running.length && reportedAt < before) this.#forget(key);
    }
  }

  /** @param {string} key */
  #forget(key) {
    for (const known of [this.all, this.#records, this.#ending]) known.delete(key);
  }

  /** @param {Worker} worker @param {number} [askedAt] A report that arrived after this time is kept. */
  #report(worker, askedAt = Infinity) {
    const key = keyOf(worker);
    const before = this.all.get(key);
    if (worker.ending) this.#ending.delete(key);
    if (before && before.reportedAt > askedAt) return;
    this.all.set(key, { ...before, key, worker, reportedAt: performance.now() });
  }

  /** @param {LogRecord} record */
  #keep(record) {
    if (!SHOWN_IN_ROWS.test(record.type)) return;
    const kept = this.#records.get(keyOf(record)) ?? [];
    this.#records.set(keyOf(record), kept);
    const before = kept.findLastIndex(({ position }) => position <= record.position);
    if (kept[before]?.position !== record.position) kept.splice(before + 1, 0, record);
    if (kept.length > RECORDS_KEPT) kept.shift();
  }

  /** Does nothing while other requests are in flight: the next draw or check-in asks again. @param {Ref} ref */
  async #peek(ref) {
    if (this.#peeks >= PEEKS_AT_ONCE) return;
    const [tracked, askedAt] = [this.all.get(keyOf(ref)), performance.now()];
    if (tracked) tracked.peeked = true;
    this.#ending.delete(keyOf(ref));
    this.#peeks++;
    try {
      const { worker, activity } = await peek(ref, this.#signal);
      this.#report(worker, askedAt);
      for (const record of activity) this.#keep(record);
    } catch {
      // Show the row without earlier calls. After an outage, resuming fetches them again.
    } finally {
      this.#peeks--;
      this.#changed();
    }
  }

  async #refresh() {
    this.#stale = false;
    const askedAt = performance.now();
    try {
      let page_token = "";
      do {
        const asked = { ...this.#scope, finished: this.#scope.run && "1", page_token };
        const page = await get("workers", asked, this.#signal);
        for (const worker of page.workers) this.#report(worker, askedAt);
        page_token = page.next_page_token;
      } while (page_token);
    } catch {
      this.#stale = true;
      return;
    }
    for (const tracked of this.all.values()) {
      tracked.peeked = false;
      if (tracked.reportedAt < askedAt && !tracked.worker.ending)
        this.#ending.set(tracked.key, tracked.worker);
    }
    this.#changed();
  }
}
