// An event that awaits its receipt.

import { create, type MessageInitShape } from "@bufbuild/protobuf";
import type { Attempt } from "./attempt.js";
import * as pb from "./proto.js";

type Leaf<Oneof> = Exclude<Oneof, { case: undefined | "progress" } | undefined>;
/** An event's content: one of the kinds of Event, or one of the details of Progress. */
export type Body = Leaf<pb.Event["kind"] | pb.Progress["detail"]>;
export type BodyInit = Leaf<
  | MessageInitShape<typeof pb.EventSchema>["kind"]
  | MessageInitShape<typeof pb.ProgressSchema>["detail"]
>;
type Only<Case, Of = Body> = Extract<Of, { case: Case }>;

/** Called with an event's receipt, or with nothing if the event was shed. */
export type OnReceipt = (receipt?: pb.Receipt) => void;

const PAYLOADS = ["task", "argsJson", "resultJson", "message", "traceback", "prompt", "reply"];
const SMALL_PAYLOAD_CHARS = 256;
// V8's approximate memory overhead for one event.
const OVERHEAD_BYTES = 400;

export function isEnding(body: Body): body is Only<"result" | "failed"> {
  return body.case === "result" || body.case === "failed";
}

export function isCallStart(body: Body): body is Only<"toolStarted" | "modelStarted"> {
  return body.case === "toolStarted" || body.case === "modelStarted";
}

export function isCallEnd(body: Body): body is Only<"toolCompleted" | "toolFailed" | "modelEnded"> {
  return body.case === "toolCompleted" || body.case === "toolFailed" || body.case === "modelEnded";
}

/** The ids of the calls whose code, as this event says, goes on. */
export function leftRunning(body: Body): string[] {
  if (body.case === "failed") return body.value.stillRunning;
  return body.case === "toolFailed" && body.value.stillRunning ? [body.value.callId] : [];
}

function isKind<Of extends BodyInit>(body: Of): body is Only<"result" | "failed" | "request", Of> {
  return body.case === "result" || body.case === "failed" || body.case === "request";
}

export function toBody(init: BodyInit): Body {
  return (
    isKind(init)
      ? create(pb.EventSchema, { kind: init }).kind
      : create(pb.ProgressSchema, { detail: init }).detail
  ) as Body;
}

/** The bytes of text in a message, which is nearly all of its size. */
export function approximateBytes(value: unknown): number {
  if (typeof value === "string") return Buffer.byteLength(value);
  if (typeof value !== "object" || value === null) return 0;
  let bytes = 0;
  for (const field of Object.values(value)) bytes += approximateBytes(field);
  return bytes;
}

export class Entry {
  readonly size: number;
  sent = false;

  constructor(
    readonly attempt: Attempt,
    readonly seq: number,
    readonly timeMs: number,
    readonly body: Body,
    readonly onReceipt?: OnReceipt,
  ) {
    this.size = approximateBytes(body.value) + OVERHEAD_BYTES;
  }

  /** How many of the worker's events it represents. */
  get events(): number {
    return this.body.case === "omitted" ? Number(this.body.value.events) : 1;
  }

  toEvent(): pb.Event {
    const { attempt, body } = this;
    return create(pb.EventSchema, {
      owner: attempt.ref.owner,
      runId: attempt.ref.runId,
      workerId: attempt.ref.workerId,
      attempt: attempt.id,
      seq: BigInt(this.seq),
      timeUs: BigInt(Math.round(this.timeMs * 1000)),
      kind: isKind(body) ? body : { case: "progress", value: { detail: body } },
    });
  }

  /** Drops whole fields, since a cut could leave half a secret that redaction would miss. */
  withoutPayloads(): Entry {
    const value: Record<string, unknown> = { ...this.body.value };
    for (const field of PAYLOADS) {
      const text = value[field];
      if (typeof text === "string" && text.length > SMALL_PAYLOAD_CHARS) value[field] = "";
    }
    const body = { case: this.body.case, value } as Body;
    return new Entry(this.attempt, this.seq, this.timeMs, body, this.onReceipt);
  }
}

/** Counts an event into an Omitted. */
export function tally(total: pb.Omitted, { body, events }: Entry): void {
  total.events += BigInt(events);
  if (body.case === "omitted") {
    total.calls += body.value.calls;
    total.failedCalls += body.value.failedCalls;
    total.turns += body.value.turns;
    for (const usage of body.value.usage) addUsage(total, usage);
  } else if (body.case === "modelEnded") {
    total.turns++;
    const { usage = create(pb.UsageSchema), error } = body.value;
    // A call that failed before it used anything is not an unmeasured one.
    if (isMeasured(usage) || !error) addUsage(total, { ...usage, turns: 1n });
  } else if (isCallEnd(body)) {
    total.calls++;
    if (body.case === "toolFailed") total.failedCalls++;
    const { costMicroUsd } = body.value;
    if (costMicroUsd !== undefined) addUsage(total, create(pb.UsageSchema, { costMicroUsd }));
  }
}

export function countTokens(used: pb.Usage | pb.Totals): bigint {
  return used.inputTokens + used.cacheReadTokens + used.cacheWriteTokens + used.outputTokens;
}

export function isMeasured(usage: pb.Usage): boolean {
  return usage.costMicroUsd !== undefined || countTokens(usage) > 0;
}

function isPricedAlike(one: pb.Usage, other: pb.Usage): boolean {
  return (
    one.model === other.model &&
    one.provider === other.provider &&
    one.serviceTier === other.serviceTier &&
    one.estimated === other.estimated &&
    typeof one.costMicroUsd === typeof other.costMicroUsd &&
    isMeasured(one) === isMeasured(other)
  );
}

function addUsage(total: pb.Omitted, usage: pb.Usage): void {
  const cost = usage.costMicroUsd;
  const sum = total.usage.find((each) => isPricedAlike(each, usage));
  if (!sum) {
    total.usage.push({ ...usage });
    return;
  }
  sum.turns += usage.turns;
  sum.inputTokens += usage.inputTokens;
  sum.cacheReadTokens += usage.cacheReadTokens;
  sum.cacheWriteTokens += usage.cacheWriteTokens;
  sum.cacheWrite1hTokens += usage.cacheWrite1hTokens;
  sum.outputTokens += usage.outputTokens;
  if (cost !== undefined) sum.costMicroUsd = (sum.costMicroUsd ?? 0n) + cost;
}
