import { h } from "../lib/dom.js";
import { cost, dollars } from "../lib/format.js";

/** @import { History } from "../model/history.js" */
/** @import { Axis } from "./waterfall.js" */

const [WIDTH, HEIGHT] = [1000, 100];

/** @param {string} tag @param {{[name: string]: string}} attributes @param {Element[]} children */
function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** The running total, as steps. @param {History} history @param {Axis} axis */
export function costChart({ costs, spent }, axis) {
  const total = costs.at(-1)?.total;
  if (!total) return h("p", "muted", "No call has reported a cost.");
  // Summed by column: workers' clocks need not agree with the order of the log.
  const columns = new Array(WIDTH + 1).fill(0);
  costs.forEach((point, index) => {
    columns[Math.round(axis.share(point) * WIDTH)] += point.total - (costs[index - 1]?.total ?? 0);
  });
  let sum = 0;
  const steps = columns.map((spent, x) =>
    spent ? `H${x}V${(HEIGHT * (1 - (sum += spent) / total)).toFixed(1)}` : "",
  );
  const line = `M0 ${HEIGHT}${steps.join("")}H${WIDTH}`;
  const plot = svg(
    "svg",
    {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `Cost rises to ${cost(spent)}`,
    },
    svg("path", { class: "area", d: `${line}V${HEIGHT}Z` }),
    svg("path", { class: "edge", d: line }),
  );
  const amounts = h("div", "amounts", h("span", "", cost(spent)), h("span", "", dollars(0)));
  return h(
    "div",
    "card chart",
    amounts,
    plot,
    h("div", "scale", ...axis.labels.map((label) => h("span", "", label))),
  );
}
