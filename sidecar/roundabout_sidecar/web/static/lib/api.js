import { address } from "./router.js";

/** @import { Ref, Report } from "../model/types.js" */
/** @import { Parameters } from "./router.js" */

/** Throws an error whose message can be shown to the user. @param {string} url @param {RequestInit} options */
async function send(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The sidecar cannot be reached.");
  });
  if (response.ok) return response;
  // The page opens with the sign-in form when its session has ended.
  if (response.status === 401) location.reload();
  const refusal = await response.json().catch(() => null);
  throw new Error(
    refusal?.error?.message ?? `The sidecar answered with status ${response.status}.`,
  );
}

/** @param {string} path @param {Parameters} [parameters] @param {AbortSignal} [signal] @returns {Promise<any>} */
export async function get(path, parameters = {}, signal) {
  return (await send(address(`/api/${path}`, parameters), { signal })).json();
}

/** For reading: numbers too long for a float keep every digit. @param {number | string} position */
export async function getRecord(position) {
  const text = await (await send(`/api/records/${encodeURIComponent(position)}`, {})).text();
  const { rawJSON } = /** @type {{rawJSON?: (text: string) => unknown}} */ (JSON);
  /** @param {string} _ @param {unknown} value @param {{source: string}} [context] */
  const keepDigits = (_, value, context) =>
    typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER && rawJSON && context
      ? rawJSON(context.source)
      : value;
  return JSON.parse(text, keepDigits);
}

/** @param {Ref} ref @param {AbortSignal} [signal] @returns {Promise<Report>} */
export function peek({ owner, run_id, worker_id }, signal) {
  const [run, worker] = [run_id, worker_id].map(encodeURIComponent);
  return get(`runs/${run}/workers/${worker}`, { owner }, signal);
}

/**
 * @param {Ref} ref @param {{[field: string]: unknown}} fields
 * @returns {Promise<{command_id: string, workers: Ref[], unable: Ref[], verdict: string | null, warning: string}>}
 */
export async function command({ owner, run_id, worker_id }, fields) {
  const body = JSON.stringify({ owner, run_id, worker_id, ...fields });
  const headers = { "Content-Type": "application/json" };
  return (await send("/api/commands", { method: "POST", headers, body })).json();
}
