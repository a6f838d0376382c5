// The buttons that let a worker go on: interrupt, pause, resume and a higher limit; and force.

import { button, h, setText } from "../lib/dom.js";
import { callName } from "../model/history.js";

/** @import { Worker } from "../model/types.js" */
/** @typedef {ReturnType<typeof import("./controls.js").controls>} Controls */
/** @typedef {{element: HTMLElement, update: (worker: Worker) => void}} Action */

/** By an alert's rule: the limit's field, its unit, and how many of the field make one of those. @type {{[rule: string]: [string, string, number]}} */
const LIMITS = {
  cost: ["cost_micro_usd", "dollars", 1e6],
  tokens: ["tokens", "tokens", 1],
  turns: ["turns", "model calls", 1],
  calls: ["calls", "tool calls", 1],
  timeout: ["timeout_ms", "minutes", 60_000],
};

/** Ends the oldest stuck call, by its id, so that a late click ends no other. @param {Controls} commands @returns {Action} */
export function interruptAction({ send }) {
  let call_id = "";
  const element = button("Interrupt", () => send({ command: "interrupt", call_id }), { "data-key": "i" });
  return {
    element,
    update({ alerts, open_calls }) {
      const stuck = alerts.filter(({ kind, rule }) => kind === "stuck" && rule !== "silence");
      const call = open_calls.find((each) => stuck.some(({ tool_name }) => tool_name === each.tool_name));
      element.hidden = !call;
      element.title = call ? `End ${callName(call)} with an error, and let the worker go on` : "";
      call_id = call?.call_id ?? "";
    },
  };
}

/** @param {Controls} commands @param {{resumeOnly?: boolean}} [options] @returns {Action} */
export function pauseAction({ send }, { resumeOnly = false } = {}) {
  let fields = { command: "pause", worker_id: "" };
  const element = button("Pause", () => send(fields), { "data-key": "p" });
  return {
    element,
    update({ worker_id, paused, commands, ending, alerts }) {
      const standing = paused || commands.some(({ command }) => command === "pause");
      const atLimit = alerts.some((each) => limitOf(each) && each.action === "pause");
      fields = { command: standing ? "resume" : "pause", worker_id: paused?.worker_id ?? worker_id };
      setText(element, standing ? "Resume" : "Pause");
      element.hidden = !!ending || atLimit || (resumeOnly && !standing);
    },
  };
}

/** @param {{kind: string, rule: string}} alert */
function limitOf({ kind, rule }) {
  if (kind !== "budget" && kind !== "deadline") return undefined;
  return LIMITS[rule.replace(/^near_/, "")];
}

/** One button for each limit that an alert is about. @param {Controls} commands @returns {Action[]} */
export function limitActions({ send, opener }) {
  return Object.values(LIMITS).map((limit) => {
    const [field, unit, scale] = limit;
    const confirm = h("button", "primary", "Set limit");
    const element = opener("Raise limit", `The new limit, in ${unit} in all`, confirm, (text) => {
      const amount = /^\s*\$?\d*\.?\d+\s*$/.test(text) && Number(text.replace("$", ""));
      if (amount === false) return refuse(`Type a number of ${unit}, such as 5.`, confirm);
      return send({ command: "limit", limits: { [field]: Math.round(amount * scale) } });
    });
    element.title = `In ${unit}`;
    return {
      element,
      update({ alerts, limits }) {
        // A permit that did not fit may have met any of the limits on spend.
        const next = field !== "timeout_ms" && alerts.some(({ rule }) => rule === "next_call");
        const named = alerts.some((each) => limitOf(each) === limit);
        element.hidden = !named && !(next && typeof limits?.[field] === "number");
      },
    };
  });
}

/** @param {string} message @param {HTMLElement} confirm @returns {false} */
function refuse(message, confirm) {
  const input = confirm.parentElement?.querySelector("input");
  input?.setCustomValidity(message);
  input?.reportValidity();
  input?.addEventListener("input", () => input.setCustomValidity(""), { once: true });
  return false;
}

/** For a worker that a plain cancel has not stopped. @param {Controls} commands @returns {Action} */
export function forceAction({ send }) {
  const element = button("Force", () => send({ command: "cancel", force: true }), {
    class: "danger",
    title: "Interrupt its open calls",
  });
  return {
    element,
    update({ commands, ending, still_running }) {
      const overdue = commands.some((each) => each.command === "cancel" && each.overdue);
      element.hidden = ending ? !still_running.length : !overdue;
    },
  };
}
