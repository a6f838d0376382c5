import { button, h } from "../lib/dom.js";
import { cost, moment, number, tokenCount } from "../lib/format.js";
import { go, here, query, runLink } from "../lib/router.js";
import { stateBadge } from "../parts/marks.js";
import { results } from "../parts/results.js";

/** @import { Run } from "../model/types.js" */

const STATUSES = {
  "": "All",
  open: "Open",
  closed: "Closed",
  orphaned: "Orphaned",
  abandoned: "Abandoned",
};
const ORDERS = { "": "Latest", cost: "Cost", calls: "Calls", tokens: "Tokens" };

/** @param {string} parameter @param {string} label @param {{[value: string]: string}} titles */
function choices(parameter, label, titles) {
  const buttons = Object.entries(titles).map(([value, title]) =>
    button(title, () => go(here({ [parameter]: value, from: "" })), { value }),
  );
  return {
    element: h("div", { class: "choices", role: "group", "aria-label": label }, ...buttons),
    draw: () =>
      buttons.forEach((each) => (each.ariaPressed = String(each.value === query(parameter)))),
  };
}

/** @param {AbortSignal} signal */
export function runsView(signal) {
  const [status, order] = [
    choices("status", "Status", STATUSES),
    choices("order", "Sort by", ORDERS),
  ];
  const list = results(
    "runs",
    ({ runs }) => [runs.length ? table(runs) : h("p", "nothing", "No runs.")],
    signal,
  );
  const head = h("div", "heading", h("h1", "", "Runs"), status.element, order.element);

  function draw() {
    status.draw();
    order.draw();
    void list.load({
      status: query("status"),
      order: query("order"),
      owner: query("owner"),
      page_size: 50,
    });
  }
  return { element: h("section", "", head, list.element), draw };
}

/** @param {Run[]} runs */
function table(runs) {
  const titles = ["Run", "Status", "Workers", "Calls", "Tokens", "Cost", "Last active"];
  const head = h(
    "thead",
    "",
    h("tr", "", ...titles.map((title) => h("th", { scope: "col" }, title))),
  );
  return h("div", "card", h("table", "runs", head, h("tbody", "", ...runs.map(row))));
}

/** @param {Run} run */
function row(run) {
  const failed = (/** @type {number} */ amount) =>
    amount > 0 && h("small", "bad", `${number(amount)} failed`);
  const link = h("a", { href: runLink(run), "data-row": "run" }, run.run_id);
  return h(
    "tr",
    "",
    h(
      "td",
      "",
      link,
      run.owner !== "default" && h("span", "muted", ` ${run.owner}`),
      h("small", "muted", run.task),
    ),
    h("td", "", stateBadge(run.status)),
    h("td", "", number(run.workers), failed(run.failed_workers)),
    h("td", "", number(run.totals.calls), failed(run.totals.failed_calls)),
    h("td", "", tokenCount(run.totals)),
    h("td", "", cost(run.totals)),
    h("td", "muted", moment(run.active_at)),
  );
}
