// What is wrong with a worker, as read from its report.

import { createHash } from "node:crypto";
import { duration } from "../format.js";
import * as pb from "../proto.js";
import { label, type Ref, toRef } from "./targets.js";
import { fit, inline } from "./text.js";

const SHORTEST_LINE = 60;

/** Something that stands against a worker. The other ids are that worker's. */
export interface Problem extends Ref {
  /** The same for as long as it stands, until an alert takes its next step. */
  readonly problemId: string;
  /** An alert's kind, or "paused", "overdue", "unable" or "still_running". */
  readonly kind: string;
  readonly message: string;
  /** Whether it ends a wait with `wakeOnTrouble`. */
  readonly trouble: boolean;
}

export function problemId({ owner, runId, workerId }: Ref, ...identity: unknown[]): string {
  const whole = [owner, runId, workerId, ...identity].join("\n");
  return `p-${createHash("sha256").update(whole).digest("hex").slice(0, 12)}`;
}

export function problemsOf(ref: Ref, worker: pb.Worker): Problem[] {
  const { paused, ending } = worker;
  const found = worker.alerts.map((alert) => alertProblem(ref, alert));
  for (const command of ending?.inferred === false ? [] : worker.commands) {
    const { commandId, unable, reason } = command;
    const what = `the ${command.kind} by ${command.actor}`;
    if (unable) found.push(problem(ref, "unable", [`it cannot obey ${what}`, unable], commandId));
    if (command.overdue && command.state !== pb.CommandState.APPLIED)
      found.push(problem(ref, "overdue", [`it has not acted on ${what}`, reason], commandId));
  }
  if (paused) {
    const where = paused.workerId === ref.workerId ? "" : ` on ${paused.workerId}`;
    const parts = [`by ${paused.actor}${where}`, paused.reason];
    found.push(problem(ref, "paused", parts, parts.join(), Boolean(paused.alertKind)));
  }
  for (const { tool, callId, ageUs } of worker.stillRunning) {
    const message = `${tool || "a model call"} has not returned after ${duration(Number(ageUs) / 1000)}`;
    found.push(problem(ref, "still_running", [message], callId, false));
  }
  return found;
}

export function alertProblem(ref: Ref, alert: pb.Alert): Problem {
  const { kind, rule, message, action } = alert;
  const step = action === "notify" ? "" : ` (policy: ${action})`;
  const identity = [rule, alert.tool, alert.raisedAtUs, action].join();
  return problem(ref, kind, [message + step], identity, !rule.startsWith("near_"));
}

function problem(
  ref: Ref,
  kind: string,
  parts: string[],
  identity: string,
  trouble = true,
): Problem {
  const message = parts.filter(Boolean).join(": ");
  return { ...toRef(ref), problemId: problemId(ref, kind, identity), kind, message, trouble };
}

/** One a line, trouble first. They leave up to a quarter of the room for the `rest`. */
export function listProblems(problems: readonly Problem[], room: number, rest: string[]): string {
  room = Math.max(0, room - Math.min(Math.floor(room / 4), rest.join("\n").length + 1));
  // A worker that is a target and another target's descendant is listed once.
  const lines = [...new Map(problems.map((each) => [each.problemId, each])).values()]
    .sort((a, b) => Number(b.trouble) - Number(a.trouble))
    .map((each) => inline(`${label(each)}: ${each.kind}: ${each.message}`));
  const most = Math.max(1, Math.floor(room / SHORTEST_LINE) - 1);
  if (lines.length > most && lines.join("\n").length > room)
    lines.splice(most, Infinity, `(${lines.length - most} more not shown)`);
  return fit(lines, room);
}
