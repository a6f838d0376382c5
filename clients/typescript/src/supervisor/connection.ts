// A supervisor's calls, which outlast a restart of the sidecar.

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
import { Refused, Unreachable } from "../errors.js";
import { randomId } from "../options.js";
import * as pb from "../proto.js";
import type { Reporter } from "../reporter.js";
import { toText } from "../values.js";
import { type Ref, type Target, toRef } from "./targets.js";

const FIRST_CONTACT_MS = 5000;
const RESTART_MS = 60_000;
const RETRY_MS = 100;
// gRPC's CANCELLED, DEADLINE_EXCEEDED, INTERNAL and UNAVAILABLE: how a broken connection shows.
const OUTAGES = [1, 4, 13, 14];
const CODES: Record<number, string> = {
  3: "invalid",
  7: "forbidden",
  8: "limit",
  16: "forbidden",
};

/** Which sidecar to speak to, and as which worker. */
export interface Speaker {
  address?: string;
  me?: Reporter;
}

export type Order = MessageInitShape<typeof pb.CommandRequestSchema>["kind"];

export async function connected<Result>(
  speaker: Speaker,
  use: (connection: Connection) => Promise<Result>,
): Promise<Result> {
  const endpoint = readEndpoint(speaker.address ?? speaker.me?.link.address);
  const { Channel } = await import("../channel.js");
  const connection = new Connection(new Channel(endpoint), endpoint.address, speaker.me);
  try {
    return await use(connection);
  } finally {
    connection.close();
  }
}

export class Connection implements Speaker {
  readonly #closing = new AbortController();
  #reached = false;

  constructor(
    private readonly channel: Channel,
    readonly address: string,
    readonly me?: Reporter,
  ) {}

  close(): void {
    this.#closing.abort();
    this.channel.close();
  }

  /** To a worker, a bare id means the one in its own run if there is one. */
  async resolve(target: Target, owner?: string): Promise<Ref> {
    const ref = toRef(target, owner);
    if (ref.runId || !this.me) return ref;
    const { identity } = this.me;
    const nearby = { ...ref, owner: owner ?? identity.owner, runId: identity.runId };
    return (await unlessGone(this.peek(nearby)))?.report?.worker?.ref ?? ref;
  }

  peek(worker: Ref, patienceMs?: number): Promise<pb.PeekResponse> {
    return this.#call(pb.EventService.method.peek, { worker }, patienceMs);
  }

  async command(
    target: Ref | undefined,
    kind: Order,
    reason = "",
    onlyAsAncestor = false,
  ): Promise<pb.CommandResponse> {
    const { command } = pb.EventService.method;
    const issuer = this.me?.attempt.ref;
    const request = {
      commandId: randomId(),
      target,
      kind,
      reason: toText(reason),
      actor: issuer?.workerId,
    };
    try {
      return await this.#call(command, { ...request, issuer });
    } catch (error) {
      const forbidden = error instanceof Refused && error.code === "forbidden";
      if (!issuer || !forbidden || onlyAsAncestor) throw error;
      // Outside its own subtree a worker acts as any supervisor does, on its process's rights.
      return await this.#call(command, request);
    }
  }

  /** Passes on each frame, with no gap or repeat, until it fails or the connection is closed. */
  async monitor(
    subscribe: pb.Subscribe,
    onFrame: (frame: pb.MonitorResponse) => void,
  ): Promise<never> {
    const { signal } = this.#closing;
    let awaySince: number | undefined;
    for (;;) {
      const stream = this.channel.stream("Monitor");
      const hangUp = () => stream.cancel();
      signal.addEventListener("abort", hangUp);
      awaySince ??= performance.now();
      // A sidecar that is frozen accepts the call and says nothing.
      const silence = this.#reached ? undefined : setTimeout(hangUp, FIRST_CONTACT_MS);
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
          awaySince = undefined;
          subscribe.cursor = frame.cursor;
          onFrame(frame);
        }
      } catch (error) {
        problem = error;
      }
      clearTimeout(silence);
      signal.removeEventListener("abort", hangUp);
      await this.#backOff(problem, (awaySince ??= performance.now()) + this.#patienceMs);
    }
  }

  get #patienceMs(): number {
    return this.#reached ? RESTART_MS : FIRST_CONTACT_MS;
  }

  async #call<In extends DescMessage, Out extends DescMessage>(
    method: DescMethodUnary<In, Out>,
    request: MessageInitShape<In>,
    patienceMs = this.#patienceMs,
  ): Promise<MessageShape<Out>> {
    const bytes = toBinary(method.input, create(method.input, request));
    const deadline = performance.now() + patienceMs;
    for (;;) {
      try {
        const reply = await this.channel.call(method.name, bytes, deadline - performance.now());
        this.#reached = true;
        return fromBinary(method.output, reply);
      } catch (error) {
        await this.#backOff(error, deadline);
      }
    }
  }

  /** Throws unless another try is worth making. */
  async #backOff(error: unknown, deadline: number): Promise<void> {
    const {
      code,
      details = "it closed the stream",
      metadata,
    } = (error ?? {}) as Partial<ServiceError>;
    if (error instanceof Error && code === undefined) throw error;
    if (code !== undefined && !OUTAGES.includes(code)) {
      const [refusal] = metadata?.get("roundabout-refusal") ?? [];
      throw new Refused(details, refusal?.toString() ?? CODES[code] ?? "unknown");
    }
    if (performance.now() + RETRY_MS >= deadline) {
      throw new Unreachable(`Cannot reach a sidecar at ${this.address} (${details})`, {
        cause: error,
      });
    }
    await sleep(RETRY_MS, undefined, { signal: this.#closing.signal });
  }
}

/** A worker may not have started yet, and may finish at any moment. */
export async function unlessGone<Result>(call: Promise<Result>): Promise<Result | undefined> {
  try {
    return await call;
  } catch (error) {
    if (error instanceof Refused && ["not_found", "finished"].includes(error.code))
      return undefined;
    throw error;
  }
}
