// Workers as trees, a page at a time.

import { h, setText } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { keyedList } from "../lib/list.js";
import { runLink } from "../lib/router.js";
import { inTreeOrder, runKey } from "../model/trees.js";
import { filterBox } from "./filter.js";
import { pager } from "./pager.js";
import { workerRow } from "./worker-row.js";

/** @import { Worker } from "../model/types.js" */
/** @import { Branch } from "../model/trees.js" */
/** @import { Workers } from "../model/workers.js" */
/** @typedef {Branch & {heading?: boolean}} Entry */

const PAGE = 40;

/** @param {Workers} workers @param {{headings: boolean}} options Whether to name each run. */
export function workerList(workers, { headings }) {
  const [filter, pages] = [filterBox("Filter workers"), pager("page", PAGE)];
  const [list, tally] = [h("ul", "card workers"), h("span", "muted")];
  const none = h("p", "nothing", "No worker matches.");
  const head = h("div", "heading", h("h2", "", "Workers"), tally, pages.element, filter.element);
  const element = h("section", { "aria-label": "Workers" }, head, list, none);
  const show = keyedList(
    list,
    (/** @type {Entry} */ { tracked, heading }) => (heading ? runKey(tracked) : tracked.key),
    ({ tracked: { worker }, heading }) =>
      heading ? runHeading(worker) : workerRow(worker, workers),
  );

  function draw() {
    const all = [...workers.all.values()];
    const matching = filter.apply(
      all,
      ({ key, worker }) => `${key} ${worker.name} ${worker.state} ${worker.task}`,
    );
    const branches = pages.slice(inTreeOrder(matching));
    show(
      branches.flatMap((branch, index) => {
        const opensRun = !index || runKey(branches[index - 1].tracked) !== runKey(branch.tracked);
        return headings && opensRun ? [{ ...branch, heading: true }, branch] : branch;
      }),
    );
    const ended = all.filter(({ worker }) => worker.ending).length;
    setText(tally, `${number(all.length - ended)} live${ended ? ` · ${number(ended)} ended` : ""}`);
    none.hidden = matching.length > 0;
    element.hidden = !all.length && !list.childElementCount;
  }
  return { element, draw };
}

/** @param {Worker} worker */
function runHeading(worker) {
  const owner = worker.owner !== "default" && h("span", "muted", worker.owner);
  const link = h("a", { href: runLink(worker) }, worker.run_id);
  return { element: h("li", "run-heading", h("span", "muted", "Run"), link, owner) };
}
