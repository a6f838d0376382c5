import { form, h } from "../lib/dom.js";
import { count, moment, words } from "../lib/format.js";
import { go, here, query, recordLink } from "../lib/router.js";
import { results } from "../parts/results.js";

/** @import { LogRecord, Scope } from "../model/types.js" */

/** @param {Scope} scope @param {AbortSignal} signal */
export function searchView(scope, signal) {
  const label = scope.run ? "Search this run" : "Search every run";
  const input = h("input", { type: "search", placeholder: label, "aria-label": label });
  const hint = h(
    "p",
    "nothing",
    "Finds words in tasks, arguments, results and errors. Put a phrase in double quotes.",
  );
  const list = results("search", found, signal);
  let shown = "";

  function submit() {
    list.forget();
    go(here({ q: input.value.trim(), from: "" }));
  }

  function draw() {
    const text = query("q");
    if (text !== shown) input.value = shown = text;
    hint.hidden = !!text;
    if (text) void list.load({ ...scope, text });
    else list.forget();
  }
  const box = form("line search", submit, input, h("button", "primary", "Search"));
  return { element: h("section", "", box, hint, list.element), draw };
}

/** @param {{records: LogRecord[], unindexed: number}} page */
function found({ records, unindexed }) {
  return [
    unindexed > 0 && h("p", "muted", `Not searched yet: ${count(unindexed, "recent record")}.`),
    records.length
      ? h("ol", "card hits", ...records.map(hit))
      : h("p", "nothing", "Nothing matches."),
  ];
}

/** @param {LogRecord} record */
function hit({ position, type, tool_name, run_id, worker_id, time, preview }) {
  const about = [words(type), [run_id, worker_id].filter(Boolean).join("/"), moment(time)].join(
    " · ",
  );
  const head = h("p", "muted", tool_name && h("span", "name", `${tool_name} `), about);
  const link = h(
    "a",
    { href: recordLink(position), "data-row": "hit" },
    head,
    h("p", "excerpt", ...marked(preview)),
  );
  return h("li", "", link);
}

/** @param {string} text */
function marked(text) {
  const sought = query("q").match(/[\p{L}\p{N}]+/gu);
  const parts = sought ? text.split(new RegExp(`(${sought.join("|")})`, "iu")) : [text];
  return parts.map((part, index) => (index % 2 ? h("mark", "", part) : part));
}
