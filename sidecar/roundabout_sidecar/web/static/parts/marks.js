import { h } from "../lib/dom.js";
import { words } from "../lib/format.js";

/** @import { Worker } from "../model/types.js" */

const MARKS = {
  ok: ["✓", "completed"],
  failed: ["✕", "failed"],
  open: ["", "running"],
  unfinished: ["–", "unfinished"],
};

/** @param {keyof typeof MARKS} status */
export function mark(status) {
  const [glyph, label] = MARKS[status];
  return h("span", { class: `mark ${status}`, role: "img", "aria-label": label }, glyph);
}

/** A worker's or run's state. @param {string} name */
export function stateBadge(name) {
  return h("span", { class: "state", "data-state": name }, words(name));
}

/** The outcome or the pause where that says more than the state. @param {Worker} worker */
export function stateOf({ ending, paused, state }) {
  if (ending && ending.outcome !== "success") return ending.outcome;
  return paused && state !== "lost" ? "paused" : state;
}
