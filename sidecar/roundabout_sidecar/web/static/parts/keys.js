// Keyboard shortcuts. Rows opt in with `data-row`, and their controls with `data-key`.

import { byId } from "../lib/dom.js";
import { go } from "../lib/router.js";

/** @type {{[key: string]: string}} */
const PLACES = { l: "/", r: "/runs" };

/** @param {string} selector @param {ParentNode} [within] */
function shown(selector, within = document) {
  const found = /** @type {NodeListOf<HTMLElement>} */ (within.querySelectorAll(selector));
  return [...found].filter((element) => element.checkVisibility());
}

/** @param {number} step */
function moveFocus(step) {
  const rows = shown("[data-row]");
  const index = rows.findIndex((row) => row.contains(document.activeElement));
  rows[index < 0 ? 0 : index + step]?.focus();
}

function focusSearch() {
  if (!shown("[type=search]").length) go("/search");
  shown("[type=search]")[0]?.focus();
}

export function listenForKeys() {
  const help = /** @type {HTMLDialogElement} */ (byId("keys"));
  byId("show-keys").addEventListener("click", () => help.showModal());
  help.addEventListener("click", () => help.close());
  let previous = "";

  /** @param {string} key @param {Element} target */
  function actionFor(key, target) {
    if (previous === "g" && PLACES[key]) return () => go(PLACES[key]);
    if (key === "j" || key === "k") return () => moveFocus(key === "j" ? 1 : -1);
    if (key === "/") return focusSearch;
    if (key === "?") return () => help.showModal();
    const row = target.closest("[data-row]");
    const control = row && shown("[data-key]", row).find(({ dataset }) => dataset.key === key);
    return control && (() => control.click());
  }

  addEventListener("keydown", (event) => {
    const target = /** @type {Element} */ (event.target);
    if (event.metaKey || event.ctrlKey || event.altKey || target.closest("input, dialog")) return;
    const act = actionFor(event.key, target);
    previous = event.key;
    if (!act) return;
    event.preventDefault();
    act();
  });
}
