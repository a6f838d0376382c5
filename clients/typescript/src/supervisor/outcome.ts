import { count } from "../format.js";
import * as pb from "../proto.js";
import { fromJson } from "../values.js";
import type { OpenRequest } from "./request.js";
import { label, type Ref } from "./targets.js";
import { fit, inline, RENDER_CHARS } from "./text.js";

export type Status =
  "success" | "partial" | "failed" | "cancelled" | "timed_out" | "left_early" | "question";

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
    const { status, request, unfinishedTools, value } = this;
    const late = status === "timed_out" && this.finished ? " at its deadline" : "";
    const head = [
      `${label(this)} ${WORDS[status]}${late}`,
      status === "failed" && this.errorType,
      this.message,
    ];
    const lines = [head.filter(Boolean).join(": ")];
    if (request) lines.push(request.render(Infinity));
    if (unfinishedTools.length) lines.push(`Unfinished calls: ${unfinishedTools.join(", ")}`);
    if (value !== undefined && value !== null) {
      lines.push(
        `${status === "success" || status === "partial" ? "Result" : "Partial work"}: ${inline(value)}`,
      );
    }
    return fit(lines.map(inline), maxChars);
  }
}

/** Several outcomes in fair shares of `maxChars`, with questions and then failures first. */
export function renderOutcomes(outcomes: readonly Outcome[], maxChars = RENDER_CHARS): string {
  const rank = ({ request, status }: Outcome) => (request ? 0 : status === "success" ? 2 : 1);
  const succeeded = outcomes.filter(({ status }) => status === "success").length;
  const ordered = outcomes.toSorted((a, b) => rank(a) - rank(b));
  const share = Math.max(60, Math.floor(maxChars / outcomes.length));
  const shown = ordered.slice(0, Math.floor(maxChars / share));
  const hidden =
    shown.length < ordered.length ? ` (${ordered.length - shown.length} not shown)` : "";
  const head = `${count(outcomes.length, "worker")}, ${succeeded} succeeded${hidden}`;
  return fit([head, ...shown.map((outcome) => outcome.render(maxChars))], maxChars);
}
