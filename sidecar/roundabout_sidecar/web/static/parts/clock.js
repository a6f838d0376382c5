// Running clocks. They stop while disconnected, since the calls may have ended.

import { byId, h, setText } from "../lib/dom.js";
import { stopwatch } from "../lib/format.js";

const TICK_MS = 100;

export function clock() {
  return h("span", "figure");
}

/** @param {HTMLElement} element @param {number} since By `performance.now()`. */
export function runClock(element, since) {
  element.dataset.since = String(since);
  if (!element.textContent) tick(element);
}

/** @param {HTMLElement} element @param {string} text */
export function stopClock(element, text) {
  delete element.dataset.since;
  setText(element, text);
}

/** @param {HTMLElement} element */
function tick(element) {
  setText(element, stopwatch(performance.now() - Number(element.dataset.since)));
}

export function startClocks() {
  setInterval(() => {
    if (document.hidden || !byId("offline").hidden) return;
    /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("[data-since]")).forEach(
      tick,
    );
  }, TICK_MS);
}
