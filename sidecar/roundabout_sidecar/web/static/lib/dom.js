// Building the page. Every string goes through `visible`, and none is ever parsed as markup.

/** @typedef {Node | string | false | null | undefined} Child */

// Controls other than tab and line feed, and the characters that reorder the text around them.
const UNSEEN = /(?![\t\n])[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu;

/** @param {string} text */
function visible(text) {
  return text
    .replaceAll("\r\n", "\n")
    .replace(UNSEEN, (found) => `\\u${found.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | {[name: string]: string}} [attributes] A string is the class.
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  const pairs = typeof attributes === "string" ? { class: attributes } : attributes;
  for (const [name, value] of Object.entries(pairs)) {
    if (value) element.setAttribute(name, name === "href" ? value : visible(value));
  }
  return fill(element, ...children);
}

/** @template {Element} E @param {E} element @param {Child[]} children */
export function fill(element, ...children) {
  element.replaceChildren(
    ...children.flatMap((child) => (typeof child === "string" ? visible(child) : child || [])),
  );
  return element;
}

/** Leaves unchanged text alone, so that a selection lasts. @param {Element} element @param {string} text */
export function setText(element, text) {
  const shown = visible(text);
  if (element.textContent !== shown) element.textContent = shown;
}

/** @type {WeakMap<Element, string>} */
const drawnFrom = new WeakMap();

/**
 * Rebuilds an element's children only when what they show has changed.
 * @param {Element} element @param {unknown} inputs @param {() => Child[]} build
 */
export function redraw(element, inputs, build) {
  const signature = JSON.stringify(inputs);
  if (drawnFrom.get(element) === signature) return;
  drawnFrom.set(element, signature);
  fill(element, ...build());
}

/** @param {string} label @param {() => void} act @param {string | {[name: string]: string}} [attributes] */
export function button(label, act, attributes) {
  const element = h("button", attributes, label);
  element.type = "button";
  element.addEventListener("click", act);
  return element;
}

/** @param {string} className @param {() => void} submit @param {Child[]} children */
export function form(className, submit, ...children) {
  const element = h("form", className, ...children);
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    submit();
  });
  return element;
}

/** Pairs with no value are left out. @param {[string, Child][]} pairs */
export function facts(pairs) {
  const rows = pairs.flatMap(([name, value]) =>
    value ? [h("dt", "", name), h("dd", "", value)] : [],
  );
  return h("dl", "facts", ...rows);
}

/** @param {unknown} error */
export function problem(error) {
  const message = error instanceof Error ? error.message : String(error);
  return h("p", { class: "problem", role: "alert" }, message);
}

/** @param {Element} nav @param {(link: HTMLAnchorElement) => boolean} isCurrent */
export function markCurrent(nav, isCurrent) {
  for (const link of nav.querySelectorAll("a")) link.ariaCurrent = isCurrent(link) ? "page" : null;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

const REDRAW_MS = 80;

/** Batches any number of calls into one draw in a later animation frame. @param {() => void} draw @param {AbortSignal} signal */
export function batched(draw, signal) {
  let due = false;
  const run = () => {
    due = false;
    if (!signal.aborted) draw();
  };
  return () => {
    if (!due) setTimeout(() => requestAnimationFrame(run), REDRAW_MS);
    due = true;
  };
}
