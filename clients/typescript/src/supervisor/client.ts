// A supervisor's gRPC client. Its calls and its Monitor stream retry across a sidecar restart.

import { setTimeout as sleep } from "node:timers/promises";
import {
  create,
  type DescMessage,
  type DescMethodUnary,
  fromBinary,
  type MessageInitShape,
  type MessageShape,
  toBinary,
} from "@bufbuild/protobuf";
import type { ServiceError } from "@grpc/grpc-js";
import type { Channel } from "../channel.js";
import { readEndpoint } from "../endpoint.js";
import { Refused, Unreachable, warn } from "../errors.js";
import { randomId } from "../options.js";
import * as pb from "../proto.js";
import type { Reporter } from "../reporter.js";
import { toText } from "../values.js";
import { type Ref, type Target, toRef } from "./targets.js";

/** How long to wait where the connection is refused, and for a sidecar that is slow or has to come back. */
export const patience = { refusedMs: 5000, slowMs: 60_000 };
const AT_ONCE_MS = 5000;
const RETRY_MS = 100;
// gRPC's status codes, written out because gRPC is loaded only when needed.
const DEADLINE_EXCEEDED = 4;
const PERMISSION_DENIED = 7;
const RESOURCE_EXHAUSTED = 8;
const UNAUTHENTICATED = 16;

/** Which sidecar to call, and as which worker. */
export interface Caller {
  address?: string;
  me?: Reporter;
}

export type CommandKind = MessageInitShape<typeof pb.CommandRequestSchema>["kind"];

export async function connected<Result>(
  caller: Caller,
  use: (client: SupervisorClient) => Promise<Result>,
): Promise<Result> {
  const endpoint = readEndpoint(caller.address ?? caller.me?.connection.address);
  const { Channel } = await import("../channel.js");
  const client = new SupervisorClient(new Channel(endpoint), endpoint.address, caller.me);
  try {
    return await use(client);
  } finally {
    client.close();
  }
}

export class SupervisorClient implements Caller {
  readonly #closing = new AbortController();
  #reached = false;
  // Whether the first try to fail did so at once. A slow sidecar keeps a try waiting.
  #turnedAway?: boolean;

  constructor(
    private readonly channel: Channel,
    readonly address: string,
    readonly me?: Reporter,
  ) {}

  close(): void {
    this.#closing.abort();
    this.channel.close();
  }

  /** Inside a worker, a bare id is looked up in that worker's run first. */
  async resolve(target: Target, owner?: string): Promise<Ref> {
    const ref = toRef(target, owner);
    if (ref.runId || !this.me) return ref;
    const { identity } = this.me;
    const nearby = { ...ref, owner: owner ?? identity.owner, runId: identity.runId };
    return (await unlessGone(this.peek(nearby)))?.report?.worker?.ref ?? ref;
  }

  /** Waits until the sidecar has the worker's spawns of these, or it would show an earlier failure. */
  async awaitSpawns(refs: Ref[]): Promise<void> {
    const { me } = this;
    const stored = (ref: Ref) =>
      !me?.unstoredSpawns.has(ref.workerId) || !["", me.identity.runId].includes(ref.runId);
    const late = refs.find((ref) => !stored(ref));
    if (!me || !late) return;
    // This rejects if there is no sidecar.
    await unlessGone(this.peek(late));
    me.connection.sendNow();
    const over = () => refs.every(stored) || this.#closing.signal.aborted;
    this.#closing.signal.addEventListener("abort", me.notifier.notify);
    if (!(await me.notifier.until(over, patience.slowMs)))
      throw new Unreachable(`The sidecar at ${this.address} has not stored a spawn in time`);
    this.#closing.signal.throwIfAborted();
  }

  peek(worker: Ref, timeoutMs?: number): Promise<pb.PeekResponse> {
    return this.#call(pb.EventService.method.peek, { worker }, timeoutMs);
  }

  async command(
    target: Ref | undefined,
    kind: CommandKind,
    reason = "",
    onlyAsAncestor = false,
  ): Promise<pb.CommandResponse> {
    const { command } = pb.EventService.method;
    const issuer = this.me?.attempt.ref;
    // The process's own permissions would let a worker lift its own limit or pause.
    const loosens = kind?.case === "limit" || kind?.case === "resume";
    const above = process.env.ROUNDABOUT_PARENT_ID;
    if (loosens && !issuer && above) {
      const why = `this process runs under the worker ${above}, so it may ${kind.case} only inside a worker`;
      throw new Refused(why, "forbidden");
    }
    const request = {
      commandId: randomId(),
      target,
      kind,
      reason: toText(reason),
      actor: issuer?.workerId,
    };
    let response: pb.CommandResponse;
    try {
      response = await this.#call(command, { ...request, issuer });
    } catch (error) {
      const forbidden = error instanceof Refused && error.code === "forbidden";
      if (!issuer || !forbidden || onlyAsAncestor || loosens) throw error;
      // The target is outside this worker's subtree. Retry with the process's own permissions.
      response = await this.#call(command, request);
    }
    if (response.warning) warn(response.warning);
    return response;
  }

  /** Passes on each frame, with no gap or repeat, until it fails or the connection is closed. */
  async monitor(
    subscribe: pb.Subscribe,
    onFrame: (frame: pb.MonitorResponse) => void,
  ): Promise<never> {
    const { signal } = this.#closing;
    let downSince: number | undefined;
    for (;;) {
      const stream = this.channel.stream("Monitor");
      const hangUp = () => stream.cancel();
      signal.addEventListener("abort", hangUp);
      downSince ??= performance.now();
      // A frozen sidecar accepts the call but never replies.
      const silence = this.#reached ? undefined : setTimeout(hangUp, this.#patienceMs);
      let problem: unknown;
      try {
        const first = create(pb.MonitorRequestSchema, {
          frame: { case: "subscribe", value: subscribe },
        });
        stream.write(toBinary(pb.MonitorRequestSchema, first));
        for await (const bytes of stream as AsyncIterable<Uint8Array>) {
          const frame = fromBinary(pb.MonitorResponseSchema, bytes);
          clearTimeout(silence);
          this.#reached = true;
          downSince = undefined;
          subscribe.cursor = frame.cursor;
          onFrame(frame);
        }
      } catch (error) {
        problem = error;
      }
      clearTimeout(silence);
      signal.removeEventListener("abort", hangUp);
      await this.#backOff(problem, (downSince ??= performance.now()));
    }
  }

  get #patienceMs(): number {
    return this.#turnedAway && !this.#reached ? patience.refusedMs : patience.slowMs;
  }

  async #call<In extends DescMessage, Out extends DescMessage>(
    method: DescMethodUnary<In, Out>,
    request: MessageInitShape<In>,
    timeoutMs?: number,
  ): Promise<MessageShape<Out>> {
    const bytes = toBinary(method.input, create(method.input, request));
    const began = performance.now();
    for (;;) {
      try {
        const leftMs = began + (timeoutMs ?? this.#patienceMs) - performance.now();
        const reply = await this.channel.call(method.name, bytes, leftMs);
        this.#reached = true;
        return fromBinary(method.output, reply);
      } catch (error) {
        await this.#backOff(error, began, timeoutMs);
      }
    }
  }

  /** Sleeps before a retry. Throws if the error is permanent or the time is up. */
  async #backOff(error: unknown, began: number, timeoutMs?: number): Promise<void> {
    const failure = (error ?? {}) as Partial<ServiceError>;
    const { details = "it closed the stream" } = failure;
    if (error instanceof Error && failure.code === undefined) throw error;
    const refusal = refusalOf(failure);
    if (refusal) throw new Refused(details, refusal);
    const code: number | undefined = failure.code;
    const waitedMs = performance.now() - began;
    this.#turnedAway ??= code !== DEADLINE_EXCEEDED && waitedMs < AT_ONCE_MS;
    if (waitedMs + RETRY_MS >= (timeoutMs ?? this.#patienceMs)) {
      const message = this.#turnedAway
        ? `Cannot reach a sidecar at ${this.address} (${details})`
        : `${this.address} has not answered in time; the sidecar there may be overloaded or stopped`;
      throw new Unreachable(message, { cause: error });
    }
    await sleep(RETRY_MS, undefined, { signal: this.#closing.signal });
  }
}

/** Undefined if a retry may help. A proxy reports a broken connection with almost any status. */
function refusalOf(failure: Partial<ServiceError>): string | undefined {
  const { details, metadata } = failure;
  const code: number | undefined = failure.code;
  const typed = metadata?.get("roundabout-refusal")[0]?.toString();
  if (typed) return typed === "unavailable" ? undefined : typed;
  if (code === PERMISSION_DENIED || code === UNAUTHENTICATED) return "forbidden";
  return code === RESOURCE_EXHAUSTED && details?.includes("larger than") ? "limit" : undefined;
}

/** Ignores the refusals for a worker that has not started or has finished. */
export async function unlessGone<Result>(call: Promise<Result>): Promise<Result | undefined> {
  try {
    return await call;
  } catch (error) {
    if (error instanceof Refused && ["not_found", "finished"].includes(error.code))
      return undefined;
    throw error;
  }
}
