import { count } from "../format.js";
import * as pb from "../proto.js";
import { fromJson } from "../values.js";
import { listProblems, type Problem } from "./problems.js";
import type { OpenRequest } from "./request.js";
import { label, type Ref } from "./targets.js";
import { fit, inline, RENDER_CHARS } from "./text.js";

export type Status =
  | "success"
  | "partial"
  | "failed"
  | "cancelled"
  | "timed_out"
  | "left_early"
  | "question"
  | "trouble";

// Room to say how many outcomes are not shown.
const HIDDEN_CHARS = 20;
const STATUSES: Partial<Record<pb.Outcome, Status>> = {
  [pb.Outcome.SUCCESS]: "success",
  [pb.Outcome.PARTIAL]: "partial",
  [pb.Outcome.CANCELLED]: "cancelled",
  [pb.Outcome.TIMED_OUT]: "timed_out",
};
const WORDS: Record<Status, string> = {
  success: "succeeded",
  partial: "partly succeeded",
  failed: "failed",
  cancelled: "cancelled",
  timed_out: "timed out",
  left_early: "left early",
  question: "has a question",
  trouble: "is in trouble",
};

/** How a wait on a worker ended. */
export class Outcome implements Ref {
  readonly owner: string;
  readonly runId: string;
  readonly workerId: string;
  /** False when only the wait has ended, so that the worker can be supervised again. */
  readonly finished: boolean = false;
  /** The whole result, or the partial work of a worker that failed or was cancelled. */
  readonly value: unknown;
  readonly errorType: string = "";
  readonly retryable: boolean = false;
  /** The tools of calls that were still open. */
  readonly unfinishedTools: readonly string[] = [];
  /** What stood against the worker and its descendants when the wait ended, trouble first. */
  readonly problems: readonly Problem[] = [];

  constructor(
    ref: Ref,
    readonly status: Status,
    readonly message = "",
    /** Set when the status is "question". */
    readonly request?: OpenRequest,
  ) {
    ({ owner: this.owner, runId: this.runId, workerId: this.workerId } = ref);
  }

  /** From a worker_complete or worker_failed record. */
  static fromRecord(record: pb.Record): Outcome {
    const { ending, body } = record;
    const kind = body.case === "event" ? body.value.kind : undefined;
    const failed = kind?.case === "failed" ? kind.value : undefined;
    const status = (ending && STATUSES[ending.outcome]) ?? "failed";
    return Object.assign(new Outcome(record, status, failed?.message), {
      finished: true,
      value: fromJson(kind?.case === "result" ? kind.value.valueJson : (failed?.partialJson ?? "")),
      errorType: failed?.errorType ?? "",
      retryable: failed?.retryable ?? false,
      unfinishedTools: ending?.unfinishedTools ?? [],
    });
  }

  /** Short text for a model, never longer than `maxChars`. */
  render(maxChars = RENDER_CHARS): string {
    const [head = "", ...rest] = linesOf(this);
    if (!this.problems.length) return fit([head, ...rest], maxChars);
    const first = fit([head], Math.floor(maxChars / 3));
    const listed = listProblems(this.problems, maxChars - first.length - 1, rest);
    return followedBy([first, listed], rest, maxChars);
  }
}

function linesOf(outcome: Outcome): string[] {
  const { status, request, unfinishedTools, value } = outcome;
  const late = status === "timed_out" && outcome.finished ? " at its deadline" : "";
  const head = [
    `${label(outcome)} ${WORDS[status]}${late}`,
    status === "failed" && outcome.errorType,
    outcome.message,
  ];
  const lines = [head.filter(Boolean).join(": ")];
  if (request) lines.push(request.render(Infinity));
  if (unfinishedTools.length) lines.push(`Unfinished calls: ${unfinishedTools.join(", ")}`);
  if (value !== undefined && value !== null) {
    lines.push(
      `${status === "success" || status === "partial" ? "Result" : "Partial work"}: ${inline(value)}`,
    );
  }
  return lines.map(inline);
}

function followedBy(top: string[], rest: string[], maxChars: number): string {
  const whole = top.filter(Boolean).join("\n");
  const body = fit(rest, Math.max(0, maxChars - whole.length - 1));
  return fit([[whole, body].filter(Boolean).join("\n")], maxChars);
}

/** The problems, then the outcomes in fair shares of the rest. Questions, trouble and failures lead. */
export function renderOutcomes(outcomes: readonly Outcome[], maxChars = RENDER_CHARS): string {
  const rank = ({ request, status }: Outcome) =>
    request ? 0 : status === "trouble" ? 1 : status === "success" ? 3 : 2;
  const succeeded = outcomes.filter(({ status }) => status === "success").length;
  const ordered = outcomes.toSorted((a, b) => rank(a) - rank(b));
  const texts = ordered.map((outcome) => fit(linesOf(outcome), maxChars));
  const head = `${count(outcomes.length, "worker")}, ${succeeded} succeeded`;
  const problems = ordered.flatMap((outcome) => outcome.problems);
  const listed = listProblems(problems, maxChars - head.length - HIDDEN_CHARS, texts);
  const shown = texts.slice(0, Math.floor((maxChars - listed.length) / 60));
  const hidden = shown.length < texts.length ? ` (${texts.length - shown.length} not shown)` : "";
  return followedBy([head + hidden, listed], shown, maxChars);
}
