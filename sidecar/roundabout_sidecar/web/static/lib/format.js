/** @import { Totals } from "../model/types.js" */

export { duration, stopwatch } from "../ticker/duration.js";

const whole = new Intl.NumberFormat("en-US");
const short = new Intl.NumberFormat("en-US", { notation: "compact", maximumFractionDigits: 1 });
const calendar = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const number = whole.format;
export const compact = short.format;

/** @param {number} amount @param {string} noun */
export function count(amount, noun) {
  return `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/** Small amounts get more digits, so that they never show as zero. @param {number} microUsd */
export function dollars(microUsd) {
  const digits = microUsd < 100 ? 6 : microUsd < 100_000 ? 4 : 2;
  const options = { minimumFractionDigits: 2, maximumFractionDigits: digits };
  return `$${(microUsd / 1e6).toLocaleString("en-US", options)}`;
}

/** A plus marks a lower bound: some model calls had no price. @param {Totals} totals */
export function cost(totals) {
  if (!totals.cost_micro_usd) return totals.unpriced_turns ? "unpriced" : "–";
  return dollars(totals.cost_micro_usd) + (totals.unpriced_turns ? "+" : "");
}

/** @param {Totals} totals */
export function tokens(totals) {
  return (
    totals.input_tokens +
    totals.cache_read_tokens +
    totals.cache_write_tokens +
    totals.output_tokens
  );
}

/** @param {string | null | undefined} time */
export function moment(time) {
  return time ? calendar.format(new Date(time)) : "";
}

/** "worker_tool_failed" as "tool failed". @param {string} name */
export function words(name) {
  return name.replace(/^worker_/, "").replaceAll("_", " ");
}

/** @param {{[key: string]: string}} labels */
export function labelled(labels) {
  return Object.entries(labels)
    .map(([name, value]) => `${name}=${value}`)
    .join(" · ");
}
