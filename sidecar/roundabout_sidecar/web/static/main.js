// Chooses the view that the address names, and keeps it drawn.

import { byId, markCurrent } from "./lib/dom.js";
import { onNavigate, pathParts, query } from "./lib/router.js";
import { startClocks } from "./parts/clock.js";
import { showDetails } from "./parts/details.js";
import { listenForKeys } from "./parts/keys.js";
import { signedIn } from "./parts/session.js";
import { offerThemes } from "./parts/theme.js";
import { liveView } from "./views/live.js";
import { runView } from "./views/run.js";
import { runsView } from "./views/runs.js";
import { searchView } from "./views/search.js";

/** @import { View } from "./model/types.js" */

/** @type {{key: string, view: View, leaving: AbortController} | undefined} */
let current;

/** @param {string} section @param {string} run @param {AbortSignal} signal */
function makeView(section, run, signal) {
  if (section === "search") return searchView({}, signal);
  if (section !== "runs") return liveView(signal);
  return run ? runView({ run, owner: query("owner") }, signal) : runsView(signal);
}

function show() {
  const [section = "", run = ""] = pathParts();
  const key = [section, run, run && query("owner")].join("/");
  if (current?.key !== key) {
    current?.leaving.abort();
    const leaving = new AbortController();
    current = { key, leaving, view: makeView(section, run, leaving.signal) };
    document.title = `${run || { runs: "Runs", search: "Search" }[section] || "Live"} · Roundabout`;
    byId("view").replaceChildren(current.view.element);
    scrollTo(0, 0);
    byId("view").focus({ preventScroll: true });
    markCurrent(byId("sections"), (link) => link.pathname === `/${section}`);
  }
  current.view.draw();
  showDetails();
}

offerThemes();
if (await signedIn()) {
  listenForKeys();
  startClocks();
  onNavigate(show);
  show();
}
