// Commands to one worker: the buttons, the text input, and the command's status.

import { command } from "../lib/api.js";
import { button, form, h, setText } from "../lib/dom.js";
import { count } from "../lib/format.js";

/** @import { Worker } from "../model/types.js" */
/** @import { Workers } from "../model/workers.js" */

// Keeps a row on the page long enough to read the command's outcome.
const OUTCOME_MS = 4000;
/** @type {{[command: string]: string}} */
const NOUNS = {
  cancel: "Cancel",
  steer: "Steer",
  answer: "Answer",
  approve: "Approval",
  deny: "Denial",
  interrupt: "Interrupt",
  pause: "Pause",
  resume: "Resume",
  limit: "New limit",
};
/** @type {{[state: string]: string}} */
const STATES = {
  issued: "issued, not yet applied",
  delivered: "delivered, not yet applied",
  overdue: "overdue: the worker has not stopped",
  unable: "cannot be obeyed",
  applied: "applied",
};
// These take effect in the sidecar, so no worker acknowledges them.
const APPLIED_AT_ONCE = ["pause", "resume", "limit"];

/** @param {Worker} worker @param {Workers} workers */
export function controls(worker, workers) {
  const status = h("p", { class: "outcome", role: "status" });
  const panel = h("div", "panel", status);
  /** @type {{noun: string, state?: string, id?: string, remark?: string, refusal?: string, warning?: string} | undefined} */
  let latest;
  let busy = false;
  let settledAt = -Infinity;

  function draw() {
    if (!latest) return;
    const { noun, id, remark = "", refusal, warning } = latest;
    const state = latest.state ?? (id ? workers.commandState(worker, id) : "");
    status.dataset.state = refusal ? "refused" : state;
    const waiting = warning && (latest.state || state === "issued") ? `; ${warning}` : "";
    setText(
      status,
      refusal ? `${noun} failed: ${refusal}` : `${noun} ${STATES[state] ?? "being sent…"}${remark}${waiting}`,
    );
  }

  /** @param {{command: string, [field: string]: unknown}} fields @returns {Promise<boolean>} */
  async function send(fields) {
    if (busy) return false;
    busy = true;
    latest = { noun: NOUNS[fields.command] };
    draw();
    try {
      const reply = await command(worker, fields);
      const { command_id, verdict, workers: reached, unable, warning } = reply;
      if (unable.length) latest.state = "unable";
      else if (APPLIED_AT_ONCE.includes(fields.command)) latest.state = "applied";
      latest.id = command_id;
      latest.warning = warning;
      if (reached.length > 1) latest.remark = ` (sent to ${count(reached.length, "worker")})`;
      if (!reached.length && fields.command === "cancel")
        latest.refusal = "it is cancelled already";
      if (fields.command === "approve" && verdict === "denied")
        latest.refusal = "a guard denied the call";
    } catch (error) {
      latest.refusal = /** @type {Error} */ (error).message;
    }
    [busy, settledAt] = [false, performance.now()];
    draw();
    return !latest.refusal;
  }

  /**
   * A text input that keeps its text until the sidecar has accepted it.
   * @param {string} label @param {HTMLElement[]} buttons
   * @param {(text: string) => Promise<boolean> | false} submit
   */
  function line(label, buttons, submit) {
    const input = h("input", { type: "text", placeholder: label, "aria-label": label });
    const sent = async () => {
      const text = input.value;
      if ((await submit(text)) && input.value === text) input.value = "";
    };
    const element = form("line", sent, input, ...buttons);
    status.before(element);
    return { element, input };
  }

  /**
   * A button that opens a text input.
   * @param {string} name @param {string} label @param {HTMLElement} confirm
   * @param {(text: string) => Promise<boolean> | false} submit
   */
  function opener(name, label, confirm, submit) {
    /** @type {ReturnType<typeof line> | undefined} */
    let opened;
    function close() {
      if (opened?.element.contains(document.activeElement)) element.focus();
      opened?.element.remove();
      opened = undefined;
      element.ariaExpanded = "false";
    }
    function open() {
      opened ??= line(label, [confirm, button("Close", close, "quiet")], (text) => {
        const sending = submit(text);
        return (
          sending &&
          sending.then((taken) => (taken && opened?.input.value === text && close(), taken))
        );
      });
      opened.element.onkeydown = ({ key }) => void (key === "Escape" && close());
      opened.input.focus();
      element.ariaExpanded = "true";
    }
    const element = button(name, open, {
      "data-key": name[0].toLowerCase(),
      "aria-expanded": "false",
    });
    return element;
  }

  return {
    panel,
    send,
    line,
    opener,
    draw,
    steerButton: () =>
      opener(
        "Steer",
        "A message for the worker’s next turn",
        h("button", "primary", "Send"),
        (text) => (text.trim() ? send({ command: "steer", text }) : false),
      ),
    cancelButton: () =>
      opener(
        "Cancel",
        "Reason (optional). Its children stop too.",
        h("button", "danger", "Cancel worker"),
        (reason) => send({ command: "cancel", reason }),
      ),
    /** Whether it is in use, and so must stay on the page. */
    inUse: () =>
      busy ||
      performance.now() - settledAt < OUTCOME_MS ||
      [...panel.querySelectorAll("input")].some((input) => input.value),
  };
}
