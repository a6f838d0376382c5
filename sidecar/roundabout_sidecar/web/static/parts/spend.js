import { h } from "../lib/dom.js";
import {
  NOT_MEASURED,
  compact,
  cost,
  count,
  dollars,
  number,
  tokenCount,
  tokens,
} from "../lib/format.js";

/** @import { Worker } from "../model/types.js" */

const REMEDY =
  "No model call's usage has been seen. Use your framework's integration, or report each call and its usage.";

/** @param {Worker} worker */
function budgets({ subtree_totals: used, limits }) {
  const noUsage = !tokens(used) && used.turns === used.unmeasured_turns;
  /** @type {[number, number | null | undefined, string, (limit: number) => string, boolean][]} */
  const all = [
    [
      used.cost_micro_usd,
      limits?.cost_micro_usd,
      used.cost_micro_usd || used.unpriced_turns ? cost(used) : dollars(0),
      dollars,
      noUsage && !used.cost_micro_usd,
    ],
    [tokens(used), limits?.tokens, tokenCount(used), (n) => `${compact(n)} tokens`, noUsage],
    [used.turns, limits?.turns, number(used.turns), (n) => count(n, "turn"), !used.turns],
    [used.calls, limits?.calls, number(used.calls), (n) => count(n, "call"), false],
  ];
  return all.flatMap(([amount, limit, spent, say, unmeasured]) => {
    if (limit == null) return [];
    const text = unmeasured ? `${NOT_MEASURED} (limit ${say(limit)})` : `${spent} of ${say(limit)}`;
    return { share: limit ? amount / limit : 1, text, unmeasured };
  });
}

/** Whether a limit waits for usage that has not been seen. @param {Worker} worker */
export function isUnmeasured(worker) {
  return budgets(worker).some((each) => each.unmeasured);
}

/** Every limit, for the worker's details. @param {Worker} worker */
export function budgetText(worker) {
  const all = budgets(worker);
  const text = all.map((each) => each.text).join(", ");
  return isUnmeasured(worker) ? `${text}. ${REMEDY}` : text;
}

/** What a worker and its descendants have used, against the limit that is nearest. @param {Worker} worker */
export function spend(worker) {
  const used = worker.subtree_totals;
  const [nearest] = budgets(worker).sort((a, b) => b.share - a.share);
  if (!nearest)
    return [used.cost_micro_usd + used.unpriced_turns > 0 && h("span", "figure", cost(used))];
  if (nearest.unmeasured) return [h("span", { class: "figure", title: REMEDY }, nearest.text)];
  const level = h("span", nearest.share >= 1 ? "over" : nearest.share >= 0.8 ? "near" : "");
  level.style.width = `${Math.min(1, nearest.share) * 100}%`;
  return [h("span", "figure", nearest.text), h("span", "meter", level)];
}
