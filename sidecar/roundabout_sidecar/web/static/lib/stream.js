// The page's one event stream, which resumes from its cursor.

import { checkSession } from "../parts/session.js";
import { byId } from "./dom.js";
import { address } from "./router.js";

/** @import { LogRecord, Report, Scope } from "../model/types.js" */

/**
 * @typedef {object} Listener
 * @property {(reports: Report[]) => void} picture Replaces everything known so far.
 * @property {(reports: Report[]) => void} checkIn
 * @property {(record: LogRecord) => void} record
 * @property {() => void} resumed
 */

const RECORD_TYPES = `
  worker_started worker_spawned worker_note worker_idle worker_tool_selected worker_tool_started
  worker_tool_completed worker_tool_failed worker_model_started worker_model_ended worker_omitted
  worker_waiting worker_withdrawn
  worker_request worker_complete worker_failed worker_revived alert alert_escalated alert_cleared
  guard command answer command_delivered command_applied command_overdue command_unable worker_tool_exited
  document_proposed
  document_revised document_rejected run_opened run_updated run_closed run_abandoned run_reopened
`
  .trim()
  .split(/\s+/);
const CHECK_IN_MS = 500;
const RETRY_MS = 1000;
// Check-ins are periodic, so this much silence means that the connection is dead.
const SILENCE_MS = 15_000;
// After longer in the background, a new picture is cheaper than all that was missed.
const CATCH_UP_MS = 60_000;

/** @param {Scope} scope @param {Listener} listener @param {AbortSignal} signal */
export function follow(scope, listener, signal) {
  /** @type {EventSource | undefined} */
  let source;
  let cursor = "";
  let heardAt = 0;
  let retry = 0;

  function close() {
    source?.close();
    source = undefined;
    clearTimeout(retry);
  }

  function reconnect() {
    close();
    byId("offline").hidden = false;
    retry = setTimeout(open, RETRY_MS);
  }

  /** @param {string} name @param {(data: any) => void} handle */
  function on(name, handle) {
    source?.addEventListener(name, (event) => {
      heardAt = Date.now();
      cursor = event.lastEventId || cursor;
      handle(JSON.parse(event.data));
    });
  }

  function open() {
    close();
    heardAt = Date.now();
    source = new EventSource(
      address("/api/events", { ...scope, cursor, check_in_ms: CHECK_IN_MS }),
    );
    source.onerror = () => {
      reconnect();
      checkSession();
    };
    source.onopen = () => {
      byId("offline").hidden = true;
      if (cursor) listener.resumed();
    };
    /** @type {Report[]} */
    let pictured = [];
    on("gap", () => (cursor = ""));
    on("picture", ({ reports, complete }) => {
      pictured = pictured.concat(reports);
      if (complete) listener.picture(pictured.splice(0));
      else cursor = "";
    });
    on("check_in", ({ reports }) => listener.checkIn(reports));
    for (const type of RECORD_TYPES) on(type, listener.record);
  }

  // A browser allows six connections to a host, so background tabs close theirs.
  function followVisibility() {
    if (document.hidden) return close();
    if (Date.now() - heardAt > CATCH_UP_MS) cursor = "";
    open();
  }

  const watchdog = setInterval(
    () => source && Date.now() - heardAt > SILENCE_MS && reconnect(),
    RETRY_MS,
  );
  document.addEventListener("visibilitychange", followVisibility, { signal });
  signal.addEventListener("abort", () => {
    close();
    clearInterval(watchdog);
    byId("offline").hidden = true;
  });
  followVisibility();
}
