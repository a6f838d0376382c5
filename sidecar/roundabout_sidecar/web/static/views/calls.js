// A run's cost and its waterfall, along time or along the order of calls.

import { button, h, problem, redraw, setText } from "../lib/dom.js";
import { count, duration } from "../lib/format.js";
import { go, here, query } from "../lib/router.js";
import { costChart } from "../parts/cost-chart.js";
import { filterBox } from "../parts/filter.js";
import { waterfall } from "../parts/waterfall.js";

/** @import { History } from "../model/history.js" */
/** @import { Axis } from "../parts/waterfall.js" */

/** @param {History} history @param {"time" | "order"} along @returns {Axis} */
function axisOf({ first, last, calls, timed }, along) {
  const running = along === "time" && calls.some(({ status }) => status === "open");
  const length = Math.max(1, Math.max(last[along], running ? Date.now() : 0) - first[along]);
  return {
    timed: timed || along === "time",
    share: (point) =>
      point ? Math.min(1, Math.max(0, (point[along] - first[along]) / length)) : 1,
    labels:
      along === "time" ? ["0", duration(length / 2), duration(length)] : ["first", "", "last"],
  };
}

/** @param {() => History} current */
export function callsView(current) {
  const [chart, costTitle, tally, notice] = [h("div"), h("h2"), h("span", "muted"), h("div")];
  const [filter, fall] = [filterBox("Filter calls"), waterfall()];
  const choices = ["time", "order"].map((axis) => button(`By ${axis}`, () => go(here({ axis }))));
  const head = h(
    "div",
    "heading",
    h("h2", "", "Calls"),
    tally,
    h("div", "choices", ...choices),
    filter.element,
  );
  const sections = [
    h("section", "", h("div", "heading", costTitle), chart),
    h("section", "", head, fall.element),
  ];

  function draw() {
    const history = current();
    const along =
      (query("axis") || (history.timed ? "time" : "order")) === "time" ? "time" : "order";
    const axis = axisOf(history, along);
    const calls = filter.apply(
      history.calls,
      (call) => `${call.name} ${call.worker} ${call.status} ${call.preview}`,
    );
    choices.forEach(
      (choice, index) => (choice.ariaPressed = String(index === Number(along === "order"))),
    );
    setText(costTitle, along === "time" ? "Cost over time" : "Cost, call by call");
    setText(
      tally,
      `${count(calls.length, "tool or model call")}${history.loaded ? "" : " so far…"}`,
    );
    redraw(chart, [history.position, axis.labels], () => [costChart(history, axis)]);
    const empty = !history.calls.length;
    redraw(notice, [String(history.error), empty, history.loaded], () => [
      history.error
        ? problem(history.error)
        : empty && h("p", "nothing", history.loaded ? "No calls yet." : "Loading…"),
    ]);
    for (const section of sections) section.hidden = empty;
    fall.draw(calls, axis);
  }
  return { element: h("div", "", notice, ...sections), draw };
}
