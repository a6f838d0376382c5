// A run's documents, read again whenever a record says that one has changed.

import { get } from "../lib/api.js";
import { fill, h, problem } from "../lib/dom.js";
import { keyedList } from "../lib/list.js";
import { recordLink } from "../lib/router.js";

/** @import { History } from "../model/history.js" */
/** @import { LogRecord, Scope } from "../model/types.js" */

/** @param {Scope} scope @param {() => History} current @param {AbortSignal} signal */
export function documentsView({ run, owner }, current, signal) {
  const [list, none] = [
    h("div"),
    h("p", "nothing", "No worker of this run has proposed a document."),
  ];

  /** @param {[string, number]} entry */
  function article([name]) {
    const element = h("article", "card document");
    let [shown, busy] = [0, false];
    /** @param {[string, number]} entry */
    async function update([, position]) {
      if (busy || position === shown) return;
      busy = true;
      try {
        fill(element, ...contents(await get(`runs/${run}/documents/${name}`, { owner }, signal)));
        shown = position;
      } catch (error) {
        if (!element.childElementCount) fill(element, problem(error));
      }
      busy = false;
    }
    return { element, update };
  }

  const show = keyedList(list, ([name]) => name, article);
  function draw() {
    const { documents, loaded } = current();
    show([...documents]);
    none.hidden = !loaded || documents.size > 0;
  }
  return { element: h("section", "", list, none), draw };
}

/**
 * @param {{name: string, revision: number, writer: string,
 *   sections: {heading: string, text: string}[], proposals: LogRecord[]}} document
 */
function contents({ name, revision, writer, sections, proposals }) {
  const about = revision ? `Revision ${revision}, by ${writer}` : "No revision yet";
  return [
    h("div", "heading", h("h2", "", name), h("span", "muted", about)),
    ...sections.flatMap(({ heading, text }) => [
      heading && h("h3", "", heading),
      h("p", "prose", text),
    ]),
    proposals.length > 0 &&
      h("div", "proposals", h("h3", "", "Waiting for the writer"), ...proposals.map(proposal)),
  ];
}

/** @param {LogRecord} record */
function proposal({ position, worker_id, edit = {} }) {
  const text = [edit.section, edit.text].filter(Boolean).join(": ");
  return h(
    "a",
    { class: "call", href: recordLink(position) },
    h("span", "name", worker_id),
    h("span", "preview", text),
  );
}
