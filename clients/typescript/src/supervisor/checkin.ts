import { create } from "@bufbuild/protobuf";
import { countTokens } from "../entry.js";
import { cost, count, duration } from "../format.js";
import * as pb from "../proto.js";
import type { Caller } from "./client.js";
import { type Problem, problemsOf } from "./problems.js";
import { OpenRequest } from "./request.js";
import { label, type Ref, toRef } from "./targets.js";
import { fit, inline, RENDER_CHARS } from "./text.js";

// The problems that are not alerts.
const HEADINGS: Partial<Record<string, string>> = {
  paused: "Paused",
  overdue: "Overdue",
  unable: "Unable",
  still_running: "Still running",
};

export interface Totals {
  /** What is known. It is a lower bound while `unpricedTurns` is above 0. */
  costUsd: number;
  unpricedTurns: number;
  /** While above 0, `costUsd` is an estimate. */
  estimatedTurns: number;
  /** The unpriced turns that reported no usage. While above 0, `tokens` is a lower bound. */
  unmeasuredTurns: number;
  tokens: number;
  turns: number;
  calls: number;
  failedCalls: number;
}

/** A call of a tool or, when `tool` is empty, of a model. */
export interface OpenCall {
  callId: string;
  tool: string;
  model: string;
  preview: string;
  ageMs: number;
}

export interface Alert {
  kind: string;
  rule: string;
  message: string;
  action: string;
}

export interface Activity {
  type: string;
  tool: string;
  preview: string;
}

/** A worker's current state. */
export interface CheckIn extends Ref {
  reason: "timer" | "alert" | "peek";
  state: "not_started" | Lowercase<Exclude<keyof typeof pb.WorkerState, "UNSPECIFIED">>;
  elapsedMs: number;
  note: string;
  fraction?: number;
  /** Oldest first. */
  openCalls: OpenCall[];
  /** Calls that the agent has gone on without, or that outlast its ending. */
  stillRunning: OpenCall[];
  /** Whether its own pause, or an ancestor's, holds it before its next call. */
  paused: boolean;
  alerts: Alert[];
  problems: Problem[];
  requests: OpenRequest[];
  /** Its last 20 records. */
  activity: Activity[];
  totals: Totals;
  subtreeTotals: Totals;
  render(maxChars?: number): string;
}

export function toCheckIn(
  ref: Ref,
  report: pb.Report | undefined,
  reason: CheckIn["reason"],
  caller: Caller,
): CheckIn {
  const worker = report?.worker ?? create(pb.WorkerSchema);
  const named = toRef(worker.ref ?? ref);
  const state = pb.wordFor(pb.WorkerStateSchema, worker.state);
  const checkIn: CheckIn = {
    ...named,
    reason,
    state: (state ?? "not_started") as CheckIn["state"],
    elapsedMs: Number(worker.elapsedUs) / 1000,
    note: worker.note,
    fraction: worker.fraction,
    openCalls: worker.openCalls.map(toOpenCall),
    stillRunning: worker.stillRunning.map(toOpenCall),
    paused: Boolean(worker.paused),
    problems: problemsOf(named, worker),
    alerts: worker.alerts.map(({ kind, rule, message, action }) => ({
      kind,
      rule,
      message,
      action,
    })),
    requests: worker.openRequests.map((request) => new OpenRequest(named, request, caller)),
    activity: report?.activity.map(({ type, tool, preview }) => ({ type, tool, preview })) ?? [],
    totals: toTotals(worker.totals),
    subtreeTotals: toTotals(worker.subtreeTotals),
    render: (maxChars = RENDER_CHARS) => fit(describe(checkIn).map(inline), maxChars),
  };
  return checkIn;
}

function toOpenCall({ callId, tool, model, preview, ageUs }: pb.OpenCall): OpenCall {
  return { callId, tool, model, preview, ageMs: Number(ageUs) / 1000 };
}

function toTotals(totals = create(pb.TotalsSchema)): Totals {
  return {
    costUsd: Number(totals.costMicroUsd) / 1e6,
    unpricedTurns: Number(totals.unpricedTurns),
    estimatedTurns: Number(totals.estimatedTurns),
    unmeasuredTurns: Number(totals.unmeasuredTurns),
    tokens: Number(countTokens(totals)),
    turns: Number(totals.turns),
    calls: Number(totals.calls),
    failedCalls: Number(totals.failedCalls),
  };
}

function describe(checkIn: CheckIn): string[] {
  const { calls, turns, costUsd, unpricedTurns, estimatedTurns } = checkIn.subtreeTotals;
  const spent = [
    count(calls, "call"),
    count(turns, "turn"),
    cost(costUsd, unpricedTurns, estimatedTurns),
  ];
  return [
    `${label(checkIn)} ${checkIn.state} after ${duration(checkIn.elapsedMs)}: ${spent.join(", ")}`,
    ...checkIn.alerts.map(({ kind, message }) => `Alert (${kind}): ${message}`),
    ...checkIn.problems.flatMap(({ kind, message }) =>
      HEADINGS[kind] ? `${HEADINGS[kind]}: ${message}` : [],
    ),
    ...checkIn.requests.map((request) => request.render()),
    ...checkIn.openCalls.map(
      ({ tool, model, preview, ageMs }) => `In ${tool || model} for ${duration(ageMs)}: ${preview}`,
    ),
    ...(checkIn.note ? [`Note: ${checkIn.note}`] : []),
  ];
}
