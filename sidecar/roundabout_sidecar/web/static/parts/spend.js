import { h } from "../lib/dom.js";
import { compact, cost, count, dollars, number, tokens } from "../lib/format.js";

/** @import { Worker } from "../model/types.js" */

/** What a worker and its descendants have used, against the limit that is nearest. @param {Worker} worker */
export function spend({ subtree_totals: used, limits }) {
  /** @type {[number, number | null | undefined, (limit: number) => string][]} */
  const budgets = [
    [
      used.cost_micro_usd,
      limits?.cost_micro_usd,
      (limit) =>
        `${used.cost_micro_usd || used.unpriced_turns ? cost(used) : dollars(0)} of ${dollars(limit)}`,
    ],
    [
      tokens(used),
      limits?.tokens,
      (limit) => `${compact(tokens(used))} of ${compact(limit)} tokens`,
    ],
    [used.turns, limits?.turns, (limit) => `${number(used.turns)} of ${count(limit, "turn")}`],
    [used.calls, limits?.calls, (limit) => `${number(used.calls)} of ${count(limit, "call")}`],
  ];
  const [nearest] = budgets
    .flatMap(([amount, limit, say]) =>
      limit == null ? [] : { share: limit ? amount / limit : 1, text: say(limit) },
    )
    .sort((a, b) => b.share - a.share);
  if (!nearest) return [used.cost_micro_usd > 0 && h("span", "figure", cost(used))];
  const level = h("span", nearest.share >= 1 ? "over" : nearest.share >= 0.8 ? "near" : "");
  level.style.width = `${Math.min(1, nearest.share) * 100}%`;
  return [h("span", "figure", nearest.text), h("span", "meter", level)];
}
