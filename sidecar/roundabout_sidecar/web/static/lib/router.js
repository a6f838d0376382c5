// All view state is in the URL, so every view can be linked to.

/** @import { Ref } from "../model/types.js" */
/** @typedef {{[name: string]: string | number | undefined}} Parameters */

let changed = () => {};

/** @param {() => void} listener */
export function onNavigate(listener) {
  changed = listener;
  addEventListener("popstate", listener);
  addEventListener("click", (event) => {
    const link = event.target instanceof Element && event.target.closest("a");
    if (!link || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    // Details open over the view as it is now, which may have changed since the link was drawn.
    const asked = new URLSearchParams(link.search);
    const [record, worker] = [asked.get("record") ?? "", asked.get("worker") ?? ""];
    go(record || worker ? here({ record, worker }) : link.href);
  });
}

/** @param {string} address @param {{replace?: boolean}} [how] */
export function go(address, { replace = false } = {}) {
  const { href } = new URL(address, location.href);
  history[replace || href === location.href ? "replaceState" : "pushState"](null, "", href);
  changed();
}

export function pathParts() {
  // A colon is the only character of an id that gets escaped.
  return location.pathname.replace(/%3a/gi, ":").split("/").filter(Boolean);
}

/** @param {string} name */
export function query(name) {
  return new URLSearchParams(location.search).get(name) ?? "";
}

/** Empty parameters are left out. @param {string} path @param {Parameters} parameters */
export function address(path, parameters) {
  const given = Object.entries(parameters).flatMap(([name, value]) =>
    value ? [[name, `${value}`]] : [],
  );
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

/** This address, with some parameters changed. @param {Parameters} changes */
export function here(changes) {
  const now = Object.fromEntries(new URLSearchParams(location.search));
  return address(location.pathname, { ...now, ...changes });
}

/** @param {{owner: string, run_id: string}} run */
export function runLink(run) {
  return address(`/runs/${run.run_id}`, { owner: run.owner });
}

/** @param {number} position */
export function recordLink(position) {
  return here({ record: position, worker: "" });
}

/** @param {Ref} ref */
export function workerLink(ref) {
  return here({ record: "", worker: `${ref.owner}/${ref.run_id}/${ref.worker_id}` });
}
