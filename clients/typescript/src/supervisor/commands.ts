// Single commands and reads. Each resolves once the sidecar has answered.

import { currentReporter } from "../context.js";
import { checkFlag, checkLimits, invalid, type Limits } from "../options.js";
import * as pb from "../proto.js";
import { hasLimit } from "../terms.js";
import { toText, toWholeJson } from "../values.js";
import { type CheckIn, toCheckIn } from "./checkin.js";
import { connected, type CommandKind, type Caller } from "./client.js";
import { settle } from "./request.js";
import { label, type Target } from "./targets.js";

export interface CommandOptions {
  /** Needed if the ids match workers of several owners. */
  owner?: string;
  /** Overrides ROUNDABOUT_ADDRESS. */
  address?: string;
}

/** The workers that a command was issued to, each as "RUN/WORKER". */
export interface Reached extends Array<string> {
  /** Those of them that cannot obey it. */
  readonly unable: string[];
  /** Why it will not have its whole effect, if it will not. It is a process warning too. */
  readonly warning: string;
}

export function callerOf({ address }: CommandOptions): Caller {
  return { address, me: currentReporter() };
}

/** Cancels a worker and its descendants. With `force`, their open calls are ended too. */
export async function cancel(
  target: Target,
  reason = "",
  options: CommandOptions & { force?: boolean } = {},
): Promise<Reached> {
  const force = checkFlag(options.force, "force");
  return await send(target, { case: "cancel", value: { force } }, reason, options);
}

/** Ends a worker's oldest open call, or the one whose id is `call`. The worker goes on. */
export async function interrupt(
  target: Target,
  reason = "",
  options: CommandOptions & { call?: string } = {},
): Promise<Reached> {
  const { call: callId } = options;
  // An id that is empty by mistake would end whichever call is oldest.
  if (callId !== undefined && !(callId && typeof callId === "string"))
    throw invalid("call", "a call's id", callId);
  return await send(target, { case: "interrupt", value: { callId } }, reason, options);
}

/** Holds a worker and its descendants before their next calls. */
export function pause(target: Target, reason = "", options: CommandOptions = {}): Promise<Reached> {
  return send(target, { case: "pause", value: {} }, reason, options);
}

/** Ends a pause. */
export function resume(
  target: Target,
  reason = "",
  options: CommandOptions = {},
): Promise<Reached> {
  return send(target, { case: "resume", value: {} }, reason, options);
}

/** Replaces the limits that are given, and ends a pause or a cancel that the old ones caused. */
export async function limit(
  target: Target,
  options: Limits & CommandOptions & { reason?: string },
): Promise<Reached> {
  const limits = checkLimits(options);
  if (!hasLimit(limits)) throw invalid("the options", "an object with at least one limit", options);
  return await send(target, { case: "limit", value: { limits } }, options.reason ?? "", options);
}

/** Withdraws a pending cancel. */
export function revoke(
  target: Target,
  reason = "",
  options: CommandOptions = {},
): Promise<Reached> {
  return send(target, { case: "revoke", value: {} }, reason, options);
}

/** Sends a message for the worker's next turn. */
export async function steer(
  target: Target,
  text: string,
  options: CommandOptions = {},
): Promise<void> {
  await send(target, { case: "steer", value: { text: toText(text) } }, "", options);
}

export function peek(target: Target, options: CommandOptions = {}): Promise<CheckIn> {
  return connected(callerOf(options), async (client) => {
    const ref = await client.resolve(target, options.owner);
    return toCheckIn(ref, (await client.peek(ref)).report, "peek", client);
  });
}

/** Answers a question or a call for help. The first answer wins; others are Refused. */
export async function answer(
  requestId: string,
  value: unknown,
  options: Pick<CommandOptions, "address"> = {},
): Promise<void> {
  await settle(callerOf(options), requestId, pb.Verdict.ANSWERED, "", toWholeJson(value));
}

/** Lets a call go ahead. Resolves to false if a guard denied it anyway. */
export function approve(
  requestId: string,
  reason = "",
  options: Pick<CommandOptions, "address"> = {},
): Promise<boolean> {
  return settle(callerOf(options), requestId, pb.Verdict.GRANTED, reason);
}

/** Refuses a call, or declines to answer. */
export async function deny(
  requestId: string,
  reason = "",
  options: Pick<CommandOptions, "address"> = {},
): Promise<void> {
  await settle(callerOf(options), requestId, pb.Verdict.DENIED, reason);
}

function send(
  target: Target,
  kind: CommandKind,
  reason: string,
  options: CommandOptions,
): Promise<Reached> {
  return connected(callerOf(options), async (client) => {
    const ref = await client.resolve(target, options.owner);
    const { workers, unable, warning } = await client.command(ref, kind, reason);
    // Not enumerable, so that it still compares and prints as a plain list.
    return Object.defineProperties(workers.map(label) as Reached, {
      unable: { value: unable.map(label) },
      warning: { value: warning },
    });
  });
}
