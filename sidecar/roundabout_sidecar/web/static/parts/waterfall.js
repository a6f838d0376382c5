// A run's calls as bars. Only the visible rows are rendered.

import { h, redraw, setText } from "../lib/dom.js";
import { duration, number } from "../lib/format.js";
import { keyedList } from "../lib/list.js";
import { recordLink } from "../lib/router.js";
import { mark } from "./marks.js";

/** @import { Call, Point } from "../model/history.js" */

/**
 * @typedef {object} Axis
 * @property {boolean} timed Whether calls have durations worth showing.
 * @property {(point?: Point) => number} share How far along a point is, from 0 to 1. None is the end.
 * @property {string[]} labels For the start, the middle and the end.
 */

const ROW_PX = 28;
const ROWS_DRAWN = 50;
const ROWS_ABOVE = 10;

export function waterfall() {
  const [rows, scale] = [h("div", "rows"), h("div", "scale")];
  const scroller = h(
    "div",
    { class: "scroller", tabindex: "0", role: "group", "aria-label": "Calls" },
    rows,
  );
  const head = h(
    "div",
    "fall-row fall-head",
    h("span"),
    h("span", "", "Call"),
    h("span", "who", "Worker"),
    scale,
  );
  const element = h("div", "card waterfall", head, scroller);
  const show = keyedList(rows, (/** @type {Placed} */ { call }) => call.position, row);
  let place = () => {};
  scroller.addEventListener("scroll", () => place());

  /** @param {Call[]} calls @param {Axis} axis */
  function draw(calls, axis) {
    redraw(scale, axis.labels, () => axis.labels.map((label) => h("span", "", label)));
    rows.style.height = `${calls.length * ROW_PX}px`;
    place = () => {
      const first = Math.max(0, Math.floor(scroller.scrollTop / ROW_PX) - ROWS_ABOVE);
      show(
        calls
          .slice(first, first + ROWS_DRAWN)
          .map((call, offset) => ({ call, axis, index: first + offset })),
      );
    };
    place();
  }
  return { element, draw };
}

/** @typedef {{call: Call, axis: Axis, index: number}} Placed */

/** @param {Placed} placed */
function row({ call: { name, preview, worker, model } }) {
  const [status, bar, took] = [h("span"), h("span"), h("span", "figure")];
  const label = h(
    "span",
    "label",
    h("span", "name", name),
    h("span", "preview", preview === name ? "" : preview?.replace(`${name}: `, "")),
  );
  const cells = [status, label, h("span", "who", worker), h("span", "track", bar), took];
  const element = h("a", { class: "fall-row", "data-row": "call" }, ...cells);
  element.style.height = `${ROW_PX}px`;
  return {
    element,
    update(/** @type {Placed} */ { call, axis, index }) {
      element.href = recordLink(call.latest);
      element.style.top = `${index * ROW_PX}px`;
      redraw(status, call.status, () => [mark(call.status)]);
      bar.className = `span ${call.status}${model ? " model" : ""}`;
      bar.style.left = `${axis.share(call.from) * 100}%`;
      bar.style.width = `${(axis.share(call.to) - axis.share(call.from)) * 100}%`;
      const ms = (call.to?.time ?? Date.now()) - call.from.time;
      setText(took, axis.timed ? duration(ms) : `#${number(index + 1)}`);
    },
  };
}
