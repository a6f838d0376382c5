import { get } from "../lib/api.js";
import { button, fill, h, problem } from "../lib/dom.js";
import { go, here, query } from "../lib/router.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Parameters } from "../lib/router.js" */

/**
 * A list that the sidecar gives a page at a time. It is read again when what is asked for changes.
 * @param {string} path @param {(page: any) => Child[]} build @param {AbortSignal} signal
 */
export function results(path, build, signal) {
  const element = h("div");
  let asked = "";

  /** @param {Parameters} parameters */
  async function load(parameters) {
    const page_token = query("from");
    const mine = JSON.stringify([parameters, page_token]);
    if (mine === asked) return;
    asked = mine;
    try {
      const page = await get(path, { ...parameters, page_token }, signal);
      const first = page_token && button("First page", () => go(here({ from: "" })));
      const next =
        page.next_page_token && button("Next page", () => go(here({ from: page.next_page_token })));
      if (mine === asked) fill(element, ...build(page), h("div", "pager below", first, next));
    } catch (error) {
      const again = () => (forget(), load(parameters));
      if (mine === asked) fill(element, problem(error), button("Try again", again));
    }
  }

  function forget() {
    asked = "";
    fill(element);
  }
  return { element, load, forget };
}
