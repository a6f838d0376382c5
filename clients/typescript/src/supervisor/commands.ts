// Single commands and reads. Each resolves once the sidecar has answered.

import * as pb from "../proto.js";
import { acting } from "../reporter.js";
import { toText, toWholeJson } from "../values.js";
import { type CheckIn, toCheckIn } from "./checkin.js";
import { connected, type Order, type Speaker } from "./connection.js";
import { settle } from "./request.js";
import { label, type Target } from "./targets.js";

export interface CommandOptions {
  /** Where ids are ambiguous. */
  owner?: string;
  /** Where the sidecar is not at ROUNDABOUT_ADDRESS. */
  address?: string;
}

export function speakerOf({ address }: CommandOptions): Speaker {
  return { address, me: acting.getStore() };
}

/** Cancels a worker and its descendants. Resolves to those it reached, each as "RUN/WORKER". */
export function cancel(
  target: Target,
  reason = "",
  options: CommandOptions = {},
): Promise<string[]> {
  return send(target, { case: "cancel", value: {} }, reason, options);
}

/** Withdraws a standing cancel. */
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
  return connected(speakerOf(options), async (connection) => {
    const ref = await connection.resolve(target, options.owner);
    return toCheckIn(ref, (await connection.peek(ref)).report, "peek", connection);
  });
}

/** Answers a question or a call for help. The first answer wins; others are Refused. */
export async function answer(
  requestId: string,
  value: unknown,
  options: Pick<CommandOptions, "address"> = {},
): Promise<void> {
  await settle(speakerOf(options), requestId, pb.Verdict.ANSWERED, "", toWholeJson(value));
}

/** Lets a call go ahead. Resolves to false if a guard has denied it all the same. */
export function approve(
  requestId: string,
  reason = "",
  options: Pick<CommandOptions, "address"> = {},
): Promise<boolean> {
  return settle(speakerOf(options), requestId, pb.Verdict.GRANTED, reason);
}

/** Refuses a call, or declines to answer. */
export async function deny(
  requestId: string,
  reason = "",
  options: Pick<CommandOptions, "address"> = {},
): Promise<void> {
  await settle(speakerOf(options), requestId, pb.Verdict.DENIED, reason);
}

function send(
  target: Target,
  order: Order,
  reason: string,
  options: CommandOptions,
): Promise<string[]> {
  return connected(speakerOf(options), async (connection) => {
    const ref = await connection.resolve(target, options.owner);
    return (await connection.command(ref, order, reason)).workers.map(label);
  });
}
