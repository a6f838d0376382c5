// Short text for a model's context.

import { invalid } from "../options.js";
import { toWholeJson } from "../values.js";

export const RENDER_CHARS = 2000;

/** Keeps a worker's text on one line, so that it cannot imitate a line of the report. */
export function inline(value: unknown): string {
  return (typeof value === "string" ? value : toWholeJson(value)).replace(
    /[\p{Cc}\u2028\u2029]+/gu,
    " ",
  );
}

/** Joins lines within `maxChars`. Short ones stay whole, and long ones share what is left. */
export function fit(lines: string[], maxChars: number): string {
  if (!(maxChars >= 0)) throw invalid("maxChars", "0 or more", maxChars);
  let room = maxChars - (lines.length - 1);
  let share = Infinity;
  for (const [index, length] of lines
    .map((line) => line.length)
    .sort((a, b) => a - b)
    .entries()) {
    share = Math.floor(room / (lines.length - index));
    if (length > share) break;
    room -= length;
  }
  return clip(lines.map((line) => clip(line, Math.max(share, 20))).join("\n"), maxChars);
}

function clip(text: string, maxChars: number): string {
  if (text.length <= maxChars) return text;
  return maxChars < 1 ? "" : `${text.slice(0, maxChars - 1).toWellFormed()}…`;
}
