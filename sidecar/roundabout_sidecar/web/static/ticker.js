// <roundabout-ticker run="…" owner="…" worker="…" src="…">: what workers are doing, for any page.
// It imports nothing and declares no global, so it loads as a plain script or as a module.
(() => {
  "use strict";

  const TAG = "roundabout-ticker";
  const SCOPE = ["run", "owner", "worker"];
  const WORKERS_SHOWN = 8;
  const CALLS_SHOWN = 4;
  const TICK_MS = 100;
  const FAREWELL_MS = 1500;
  const ANNOUNCE_MS = 2000;
  const RETRY_MS = { first: 500, longest: 5000 };
  // Check-ins only keep an idle stream open through proxies.
  const CHECK_IN_MS = 20_000;
  const OFFLINE = "Not connected. Trying again…";

  // A module has no currentScript and a plain script no import.meta, but both are in a stack.
  const OWN_URL =
    document.currentScript?.getAttribute("src") ??
    new Error().stack?.match(/https?:\/\/\S+?(?=:\d+:\d+)/)?.[0] ??
    "/";
  const HOME = new URL(".", new URL(OWN_URL, document.baseURI)).href;

  // A constructed sheet needs no leave from the page's content security policy. Colours are
  // mixed with the page's text colour, so they suit a light page and a dark one.
  const STYLE = new CSSStyleSheet();
  STYLE.replaceSync(`
    :host { display: block; }
    :host([hidden]), [hidden] { display: none !important; }
    ul, p { margin: 0; padding: 0; list-style: none; }
    .worker { padding-inline-start: .75em; border-inline-start: 2px solid
      color-mix(in srgb, currentColor 25%, transparent); }
    .worker + .worker, .aside:not(:empty), .offline:not([hidden]) + ul { margin-top: .75em; }
    .line { display: flex; align-items: baseline; gap: .5em; font-size: .875em; line-height: 1.6; }
    .title { font-size: 1em; font-weight: 600; }
    .text, .detail { overflow: hidden; text-overflow: ellipsis; white-space: nowrap;
      unicode-bidi: isolate; }
    .detail { flex: 1 1 0; }
    .detail, .time, .aside { opacity: .72; }
    .aside, .offline { font-size: .875em; }
    .time { flex: none; font-variant-numeric: tabular-nums; }
    .mark { flex: none; width: 1em; text-align: center; }
    .title .mark:empty, .text:empty { display: none; }
    .done .mark { color: var(--roundabout-done, color-mix(in srgb, #16a34a 75%, currentColor)); }
    .failed .mark {
      color: var(--roundabout-failed, color-mix(in srgb, #ef4444 75%, currentColor)); }
    .alert, .asking, .offline {
      color: var(--roundabout-alert, color-mix(in srgb, #d97706 65%, currentColor)); }
    .alert .text, .asking .text { flex: none; font-weight: 600; }
    .alert .detail, .asking .detail { opacity: 1; white-space: normal; overflow-wrap: anywhere; }
    .offline:not([hidden]) + ul { opacity: .6; }
    .spoken { position: absolute; width: 1px; height: 1px; overflow: hidden;
      clip-path: inset(50%); }
    @media (prefers-reduced-motion: no-preference) {
      .offline[hidden] + ul .running .mark { animation: pulse .8s infinite alternate; }
    }
    @keyframes pulse { to { opacity: .25; } }
  `);

  const MARKS = { running: "●", done: "✓", failed: "✕", alert: "!", asking: "?", plain: "" };

  /**
   * @typedef {Record<string, any>} Json
   * @typedef {object} Line
   * @property {keyof MARKS} kind
   * @property {string} text
   * @property {string} [detail]
   * @property {number} [took] In milliseconds.
   * @property {number} [since] When its clock started, by Date.now().
   */

  class Activity {
    task = "";
    /** @type {Line[]} The latest finished calls. */
    calls = [];
    callCount = 0;
    /** @type {Map<string, Line>} */
    open = new Map();
    /** @type {Map<string, Line>} Alerts and requests. */
    concerns = new Map();
    /** @type {{ word: string, ok: boolean, at: number } | null} */
    ending = null;

    /** @param {string} id */
    constructor(id) {
      this.id = id;
    }

    get title() {
      return this.task || this.id;
    }

    /** @param {Json} call @param {number} since */
    begin(call, since) {
      const [text, detail] = call.tool_name
        ? [call.tool_name, call.preview]
        : ["Thinking", call.model];
      this.open.set(call.call_id, { kind: "running", text, detail, since });
    }

    /** @param {Json} record */
    finish(record) {
      const failed = record.type === "worker_tool_failed";
      this.calls.push({
        kind: failed ? "failed" : "done",
        text: record.tool_name,
        detail: failed ? record.preview : this.open.get(record.call_id)?.detail,
        took: (record.duration_us ?? 0) / 1000,
      });
      this.calls = this.calls.slice(-CALLS_SHOWN);
      this.callCount += 1;
      this.open.delete(record.call_id);
    }

    /** @param {Json} alert */
    raise(alert) {
      const { kind: text, message: detail } = alert;
      this.concerns.set(alertKey(alert), { kind: "alert", text, detail });
    }

    /** @param {Json} request */
    ask(request) {
      const text = `waiting for ${request.request === "permit" ? "approval" : "an answer"}`;
      const detail = request.tool_name || (request.preview ?? request.text);
      this.concerns.set(request.request_id, { kind: "asking", text, detail });
    }

    /** @param {Json} record */
    end(record) {
      const ok = record.type === "worker_complete";
      const word = ok ? "done" : record.outcome.replace("_", " ");
      this.ending = { word, ok, at: Date.now() };
      this.open.clear();
      this.concerns.clear();
    }

    /** @returns {Line[]} */
    lines() {
      const earlier = this.callCount - this.calls.length;
      const summary = `${earlier} earlier call${earlier === 1 ? "" : "s"}`;
      const kind = !this.ending ? "plain" : this.ending.ok ? "done" : "failed";
      /** @type {Line[]} */
      const head = [{ kind, text: this.title, detail: this.ending?.word }];
      if (earlier > 0) head.push({ kind: "plain", text: "", detail: summary });
      const open = [...this.open.values()].slice(0, CALLS_SHOWN);
      return [...head, ...this.calls, ...open, ...this.concerns.values()];
    }
  }

  /** @param {Json} alert */
  const alertKey = (alert) => [alert.kind, alert.rule, alert.tool_name, alert.raised_at].join();

  /** @param {Json} of @param {string} id */
  const workerKey = (of, id) => `${of.owner}/${of.run_id}/${id}`;

  /** @type {Record<string, (worker: Activity, record: Json, at: number) => unknown>} */
  const EFFECTS = {
    worker_started(worker, record) {
      worker.task = record.task || worker.task;
      worker.open.clear();
    },
    worker_spawned: (child, record) => (child.task ||= record.task ?? ""),
    worker_revived() {},
    worker_tool_started: (worker, record, at) => worker.begin(record, at),
    worker_tool_completed: (worker, record) => worker.finish(record),
    worker_tool_failed: (worker, record) => worker.finish(record),
    worker_model_started: (worker, record, at) => worker.begin(record, at),
    worker_model_ended: (worker, record) => worker.open.delete(record.call_id),
    worker_request: (worker, record) => worker.ask(record),
    answer: (worker, record) => worker.concerns.delete(record.request_id),
    alert: (worker, record) => worker.raise(record),
    alert_escalated: (worker, record) => worker.raise(record),
    alert_cleared: (worker, record) => worker.concerns.delete(alertKey(record)),
    worker_complete: (worker, record) => worker.end(record),
    worker_failed: (worker, record) => worker.end(record),
  };

  /** @param {Json} report */
  function fromReport({ worker: state, activity }) {
    const worker = new Activity(state.worker_id);
    worker.task = state.task;
    for (const record of activity) {
      if (record.type.startsWith("worker_tool_")) EFFECTS[record.type]?.(worker, record, 0);
    }
    worker.callCount = state.totals.calls - countTools(state.open_calls);
    worker.open.clear();
    for (const call of state.open_calls) worker.begin(call, Date.now() - call.age_us / 1000);
    for (const alert of state.alerts) worker.raise(alert);
    for (const request of state.open_requests) worker.ask(request);
    return worker;
  }

  /** @param {Json[]} calls */
  const countTools = (calls) => calls.filter((call) => call.tool_name).length;

  /** @param {number} ms */
  function duration(ms) {
    if (ms < 59_950) return `${(ms / 1000).toFixed(1)} s`;
    const seconds = Math.round(ms / 1000);
    return `${Math.floor(seconds / 60)} min ${String(seconds % 60).padStart(2, "0")} s`;
  }

  /** @param {Line} line */
  function timeOf({ took, since }) {
    if (since !== undefined) return duration(Math.max(0, Date.now() - since));
    if (took === undefined) return "";
    return took < 999.5 ? `${Math.round(took)} ms` : duration(took);
  }

  /** @param {string} tag @param {string} className @param {(Node | string)[]} children */
  function element(tag, className, ...children) {
    const made = Object.assign(document.createElement(tag), { className });
    made.append(...children);
    return made;
  }

  /** Leaves what is unchanged alone, for the sake of selections and screen readers.
   * @param {Element} node @param {string} text */
  function setText(node, text) {
    if (node.textContent !== text) node.textContent = text;
  }

  /** @param {Element} parent @param {number} count @param {() => Element} make */
  function resize(parent, count, make) {
    while (parent.children.length > count) parent.lastElementChild?.remove();
    while (parent.children.length < count) parent.append(make());
  }

  /** @param {Element} item @param {Line[]} lines */
  function drawLines(item, lines) {
    const parts = ["mark", "text", "detail", "time"];
    resize(item, lines.length, () => element("p", "", ...parts.map((p) => element("span", p))));
    lines.forEach((line, index) => {
      const row = item.children[index];
      const className = `line ${line.kind}${index ? "" : " title"}`;
      if (row.className !== className) {
        const mark = row.children[0];
        row.className = className;
        mark.setAttribute("role", line.kind === "plain" ? "none" : "img");
        if (line.kind === "plain") mark.removeAttribute("aria-label");
        else mark.setAttribute("aria-label", line.kind);
      }
      const texts = [MARKS[line.kind], line.text, line.detail, timeOf(line)];
      texts.forEach((text, part) => setText(row.children[part], text ?? ""));
    });
  }

  class Ticker extends HTMLElement {
    static observedAttributes = [...SCOPE, "src"];

    /** @type {Map<string, Activity>} */
    #workers = new Map();
    /** @type {EventSource | undefined} */
    #stream;
    #url = "";
    #cursor = "";
    #retryMs = RETRY_MS.first;
    // The least that a record has seemed to lag: how far our clock is ahead of the sidecar's.
    #skew = Infinity;
    #timers = { retry: 0, draw: 0, announce: 0 };
    /** @type {string[]} */
    #news = [];
    #offline = element("p", "offline", OFFLINE);
    #list = element("ul", "");
    #more = element("p", "aside");
    #spoken = element("p", "spoken");

    constructor() {
      super();
      this.#offline.hidden = true;
      this.#list.setAttribute("aria-label", "Workers");
      this.#spoken.setAttribute("role", "status");
      const root = this.attachShadow({ mode: "open" });
      root.adoptedStyleSheets = [STYLE];
      root.append(this.#offline, this.#list, this.#more, this.#spoken);
    }

    connectedCallback() {
      this.#followSoon();
    }

    disconnectedCallback() {
      this.#followSoon();
    }

    attributeChangedCallback() {
      this.#followSoon();
    }

    /** Several changes at once, or a move within the page, make at most one new stream. */
    #followSoon() {
      queueMicrotask(() => {
        const url = this.isConnected ? this.#eventsUrl() : "";
        if (url === this.#url) return;
        this.#stream?.close();
        Object.values(this.#timers).forEach(clearTimeout);
        this.#timers = { retry: 0, draw: 0, announce: 0 };
        this.#url = url;
        this.#cursor = "";
        this.#skew = Infinity;
        this.#news = [];
        this.#workers.clear();
        this.#offline.hidden = true;
        this.#spoken.textContent = "";
        this.#draw();
        if (url) this.#connect();
      });
    }

    /** Empty without a scope: a page that has yet to learn its run must not show everyone's. */
    #eventsUrl() {
      const query = new URLSearchParams();
      for (const name of SCOPE) {
        const value = this.getAttribute(name)?.trim().replace(/\s+/g, ",");
        if (value) query.set(name, value);
      }
      if (!String(query)) return "";
      query.set("types", Object.keys(EFFECTS).join());
      query.set("check_in_ms", String(CHECK_IN_MS));
      return `${(this.getAttribute("src") || HOME).replace(/\/$/, "")}/api/events?${query}`;
    }

    #connect() {
      const stream = new EventSource(`${this.#url}&cursor=${encodeURIComponent(this.#cursor)}`);
      this.#stream = stream;
      /** @param {string} type @param {(data: Json) => void} handle */
      const on = (type, handle) =>
        stream.addEventListener(type, (event) => {
          handle(JSON.parse(event.data));
          this.#cursor = event.lastEventId || this.#cursor;
          this.#drawSoon();
        });

      /** @type {Json[]} */
      const reports = [];
      on("picture", (picture) => {
        reports.push(...picture.reports);
        if (!picture.complete) return;
        const live = reports.splice(0).filter(({ worker }) => !worker.ending);
        this.#workers = new Map(
          live.map((each) => [workerKey(each.worker, each.worker.worker_id), fromReport(each)]),
        );
      });
      on("check_in", () => {});
      for (const type of Object.keys(EFFECTS)) on(type, (record) => this.#apply(record));

      stream.onopen = () => {
        if (!this.#offline.hidden) this.#announce("Connected.");
        this.#offline.hidden = true;
        this.#retryMs = RETRY_MS.first;
        this.#drawSoon();
      };
      // A browser's own retries end at the first error status, as from a proxy during a restart.
      stream.onerror = () => {
        stream.close();
        if (this.#offline.hidden) this.#announce(OFFLINE);
        this.#offline.hidden = false;
        this.#timers.retry = setTimeout(() => this.#connect(), this.#retryMs);
        this.#retryMs = Math.min(this.#retryMs * 2, RETRY_MS.longest);
      };
    }

    /** @param {Json} record */
    #apply(record) {
      const id = record.child_id ?? record.worker_id;
      const key = workerKey(record, id);
      let worker = this.#workers.get(key);
      if (record.type.startsWith("worker_")) {
        worker ??= new Activity(id);
        worker.ending = null;
        this.#workers.set(key, worker);
      }
      if (!worker) return;
      const received = Date.parse(record.received_at);
      this.#skew = Math.min(this.#skew, Date.now() - received);
      EFFECTS[record.type](worker, record, received + this.#skew);

      const news = {
        worker_started: "started",
        worker_request: "waiting for an answer",
        alert: record.kind,
        worker_complete: worker.ending?.word,
        worker_failed: worker.ending?.word,
      }[String(record.type)];
      if (news) this.#announce(`${worker.title.slice(0, 80)}: ${news}.`);
    }

    /** Calls and clocks are never read out, and the rest in short batches. @param {string} news */
    #announce(news) {
      this.#news = [...this.#news.slice(-2), news];
      this.#timers.announce ||= setTimeout(() => {
        this.#timers.announce = 0;
        this.#spoken.textContent = this.#news.splice(0).join(" ");
      }, ANNOUNCE_MS);
    }

    #drawSoon() {
      this.#timers.draw ||= setTimeout(() => {
        this.#timers.draw = 0;
        this.#draw();
      }, TICK_MS);
    }

    #draw() {
      for (const [key, { ending }] of this.#workers) {
        if (ending && Date.now() - ending.at > FAREWELL_MS) this.#workers.delete(key);
      }
      const workers = [...this.#workers.values()];
      const unseen = workers.length - WORKERS_SHOWN;
      if (unseen > 0) workers.sort((a, b) => b.concerns.size - a.concerns.size);
      const shown = workers.slice(0, WORKERS_SHOWN);

      resize(this.#list, shown.length, () => element("li", "worker"));
      shown.forEach((worker, index) => drawLines(this.#list.children[index], worker.lines()));
      this.#list.hidden = !shown.length;
      setText(this.#more, unseen > 0 ? `and ${unseen.toLocaleString()} more` : "");
      // Clocks stand still while disconnected: the calls may have ended.
      const ticking = this.#offline.hidden && shown.some((worker) => worker.open.size);
      if (ticking || workers.some((worker) => worker.ending)) this.#drawSoon();
    }
  }

  if (!customElements.get(TAG)) customElements.define(TAG, Ticker);
})();
