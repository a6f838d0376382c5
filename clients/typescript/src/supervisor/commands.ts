// Single commands and reads. Each resolves once the sidecar has answered.

import { currentReporter } from "../context.js";
import * as pb from "../proto.js";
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

export function callerOf({ address }: CommandOptions): Caller {
  return { address, me: currentReporter() };
}

/** Cancels a worker and its descendants. Resolves to those it reached, each as "RUN/WORKER". */
export function cancel(
  target: Target,
  reason = "",
  options: CommandOptions = {},
): Promise<string[]> {
  return send(target, { case: "cancel", value: {} }, reason, options);
}

/** Withdraws a pending cancel. */
export function revoke(
  target: Target,
  reason = "",
  options: CommandOptions = {},
): Promise<string[]> {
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
): Promise<string[]> {
  return connected(callerOf(options), async (client) => {
    const ref = await client.resolve(target, options.owner);
    return (await client.command(ref, kind, reason)).workers.map(label);
  });
}
