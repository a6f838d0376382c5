// One run: a summary, and tabs that share one stream.

import { get } from "../lib/api.js";
import { batched, h, markCurrent, problem, redraw } from "../lib/dom.js";
import { cost, duration, labelled, moment, number, tokenCount } from "../lib/format.js";
import { address, pathParts } from "../lib/router.js";
import { follow } from "../lib/stream.js";
import { History } from "../model/history.js";
import { Workers } from "../model/workers.js";
import { attention } from "../parts/attention.js";
import { stateBadge } from "../parts/marks.js";
import { workerList } from "../parts/worker-list.js";
import { callsView } from "./calls.js";
import { documentsView } from "./documents.js";
import { searchView } from "./search.js";

/** @import { Run, Totals, View, Worker } from "../model/types.js" */

/** @param {{run: string, owner: string}} scope @param {AbortSignal} signal */
export function runView(scope, signal) {
  const changed = batched(draw, signal);
  const workers = new Workers(scope, changed, signal);
  let history = new History();
  /** @type {{run?: Run, error?: Error}} */
  let summary = {};
  // Reading a run scans it, so that is done again only when its status may have changed.
  let [readFor, runRecord, streams] = ["", 0, 0];

  /** @type {[string, string, View][]} */
  const tabs = [
    ["", "Workers", workerList(workers, { headings: false })],
    ["calls", "Calls", callsView(() => history)],
    ["documents", "Documents", documentsView(scope, () => history, signal)],
    ["search", "Search", searchView(scope, signal)],
  ];
  const links = tabs.map(([path, title]) =>
    h(
      "a",
      { href: address(`/runs/${scope.run}${path && "/"}${path}`, { owner: scope.owner }) },
      title,
    ),
  );
  const [header, figures, concerns] = [
    h("header", "run-header"),
    h("dl", "card figures"),
    attention(workers),
  ];
  const nav = h("nav", { class: "tabs ruled", "aria-label": "This run" }, ...links);
  const panes = tabs.map(([, , view]) => h("div", "", view.element));
  const body = h("div", "", figures, concerns.element, nav, ...panes);

  follow(
    scope,
    {
      checkIn: workers.checkIn,
      picture(reports) {
        workers.picture(reports);
        history = new History();
        void history.load(scope, changed, signal);
        streams++;
      },
      record(record) {
        workers.record(record);
        history.record(record);
        if (record.type.startsWith("run_")) runRecord = record.position;
      },
      resumed() {
        workers.resumed();
        if (history.error) void history.load(scope, changed, signal);
        streams++;
      },
    },
    signal,
  );

  /** @param {string} reason */
  async function readRun(reason) {
    readFor = reason;
    const read = await get(`runs/${scope.run}`, { owner: scope.owner }, signal).catch((error) => ({
      error,
    }));
    if (readFor === reason) summary = { run: read.run ?? summary.run, error: read.error };
    changed();
  }

  function draw() {
    const all = [...workers.all.values()].map(({ worker }) => worker);
    const reason = String([streams, runRecord, all.length > 0, all.some(({ ending }) => !ending)]);
    if (reason !== readFor) void readRun(reason);
    const { run, error } = summary;
    redraw(header, [run, error?.message], () =>
      run ? heading(run) : [h("h1", "", scope.run), error && problem(error)],
    );
    body.hidden = !run && (!!error || !all.length);
    const shown = figuresOf(all);
    redraw(figures, shown, () => shown.map(figure));
    concerns.draw();
    const chosen = Math.max(
      0,
      tabs.findIndex(([path]) => path === pathParts()[2]),
    );
    markCurrent(nav, (link) => link === links[chosen]);
    panes.forEach((pane, index) => (pane.hidden = index !== chosen));
    tabs[chosen][2].draw();
  }
  return { element: h("div", "", header, body), draw };
}

/** @param {Run} run */
function heading(run) {
  const about = [
    `Opened ${moment(run.opened_at)}`,
    run.owner !== "default" && run.owner,
    labelled(run.labels),
  ];
  return [
    h("div", "heading", h("h1", "", run.run_id), stateBadge(run.status)),
    h("p", "task", run.task),
    h("p", "muted", about.filter(Boolean).join(" · ")),
  ];
}

/** @param {Worker[]} workers @returns {string[][]} Each is a name, a value and a remark. */
function figuresOf(workers) {
  const totals = /** @type {Totals} */ ({});
  let [from, to] = [Infinity, -Infinity];
  for (const worker of workers) {
    for (const key of /** @type {(keyof Totals)[]} */ (Object.keys(worker.totals))) {
      totals[key] = (totals[key] ?? 0) + worker.totals[key];
    }
    if (!worker.started_at) continue;
    const start = Date.parse(worker.started_at);
    from = Math.min(from, start);
    to = Math.max(to, worker.ending ? start + worker.elapsed_us / 1000 : Date.now());
  }
  const some = (/** @type {number} */ amount, /** @type {string} */ what) =>
    amount ? `${number(amount)} ${what}` : "";
  const live = some(workers.filter(({ ending }) => !ending).length, "live");
  const failed = some(workers.filter(({ state }) => state === "failed").length, "failed");
  return [
    ["Workers", number(workers.length), [live, failed].filter(Boolean).join(", ")],
    ["Tool calls", number(totals.calls ?? 0), some(totals.failed_calls, "failed")],
    ["Tokens", tokenCount(totals), some(totals.turns, totals.turns === 1 ? "turn" : "turns")],
    ["Cost", cost(totals), ""],
    ["Duration", to >= from ? duration(to - from) : "–", ""],
  ];
}

/** @param {string[]} figure */
function figure([name, value, remark]) {
  return h(
    "div",
    "",
    h("dt", "", name),
    h("dd", "", value, " ", remark && h("small", "", `(${remark})`)),
  );
}
