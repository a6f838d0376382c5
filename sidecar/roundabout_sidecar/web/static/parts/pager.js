import { button, h, setText } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { go, here, query } from "../lib/router.js";

/** Shows a long list a page at a time. @param {string} parameter Holds the page in the address. @param {number} size */
export function pager(parameter, size) {
  let page = 1;
  const turn = (/** @type {number} */ step) =>
    go(here({ [parameter]: page + step > 1 ? page + step : "" }));
  const [back, forth] = [button("Previous", () => turn(-1)), button("Next", () => turn(1))];
  const range = h("span", "muted");
  const element = h("div", "pager", range, back, forth);

  /** @template Item @param {Item[]} items */
  function slice(items) {
    const pages = Math.ceil(items.length / size);
    page = Math.max(1, Math.min(parseInt(query(parameter)) || 1, pages));
    const [from, to] = [(page - 1) * size, Math.min(page * size, items.length)];
    element.hidden = pages < 2;
    back.disabled = page === 1;
    forth.disabled = page === pages;
    setText(range, `${number(from + 1)}–${number(to)} of ${number(items.length)}`);
    return items.slice(from, to);
  }
  return { element, slice };
}
