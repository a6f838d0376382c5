import { batched, h } from "../lib/dom.js";
import { follow } from "../lib/stream.js";
import { Workers } from "../model/workers.js";
import { attention } from "../parts/attention.js";
import { workerList } from "../parts/worker-list.js";

const ENDED_SHOWN_MS = 60_000;
const EXAMPLE = `import time
import roundabout

@roundabout.tool
def check_disk(host):
    time.sleep(5)
    return {"free": "12G"}

with roundabout.worker("Check disk on cube") as w:
    w.result(check_disk("cube"))`;

/** @param {AbortSignal} signal */
export function liveView(signal) {
  const workers = new Workers({}, batched(draw, signal), signal);
  const [concerns, list, empty] = [
    attention(workers),
    workerList(workers, { headings: true }),
    welcome(),
  ];
  follow({}, workers, signal);

  function draw() {
    workers.forgetEndedFor(ENDED_SHOWN_MS);
    concerns.draw();
    list.draw();
    empty.hidden = !workers.loaded || !list.element.hidden;
  }
  return { element: h("div", "", concerns.element, list.element, empty), draw };
}

function welcome() {
  const code = (/** @type {string} */ text) => h("code", "", text);
  return h(
    "section",
    "welcome",
    h("h1", "", "No workers are running"),
    h("p", "muted", "A worker shows up here as soon as it starts. Run this to connect one:"),
    h("pre", "", EXAMPLE),
    h(
      "p",
      "muted",
      "If the sidecar is not at ",
      code("127.0.0.1:7411"),
      ", set ",
      code("ROUNDABOUT_ADDRESS"),
      ".",
    ),
    h("p", "", h("a", { href: "/runs" }, "Browse past runs")),
  );
}
