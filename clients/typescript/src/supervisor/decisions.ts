// What a check-in's callback may return.

import { invalid } from "../options.js";
import { toText } from "../values.js";
import type { CheckIn } from "./checkin.js";
import type { CommandKind } from "./client.js";

/**
 * To exit is to stop waiting. The worker is then cancelled, unless it is kept. An interrupt ends
 * the call whose id is `call`, or else the check-in's oldest open call.
 */
export type Decision =
  | "wait"
  | "peek"
  | "cancel"
  | "exit"
  | "interrupt"
  | "pause"
  | "resume"
  | { steer: string }
  | { cancel: string; force?: boolean }
  | { exit: string; keep?: boolean }
  | { interrupt: string; call?: string }
  | { pause: string }
  | { resume: string };

export function spelledOut(
  decision: Decision,
): Exclude<Decision, string> | { peek: "" } | { wait: "" } {
  return typeof decision === "string" ? ({ [decision]: "" } as { wait: "" }) : decision;
}

/** The command and its reason, for a decision that does not end the wait. */
export function commandFor(decision: Decision, seen: CheckIn): [CommandKind, string] | undefined {
  if (decision === "wait") return undefined;
  const kind = spelledOut(decision);
  if ("steer" in kind) return [{ case: "steer", value: { text: toText(kind.steer) } }, ""];
  if ("pause" in kind) return [{ case: "pause", value: {} }, kind.pause];
  if ("resume" in kind) return [{ case: "resume", value: {} }, kind.resume];
  if ("interrupt" in kind) {
    // By its id, so that a call which has begun since the check-in is left alone.
    const callId = kind.call ?? seen.openCalls[0]?.callId;
    const reason = kind.interrupt || "the supervisor interrupted it";
    return callId ? [{ case: "interrupt", value: { callId } }, reason] : undefined;
  }
  throw invalid(
    "a decision",
    '"wait", "peek", {steer}, or one of interrupt, pause, resume, cancel and exit, as a word or a key',
    decision,
  );
}
