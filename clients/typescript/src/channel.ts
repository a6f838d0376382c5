// The only module that loads gRPC, which is slow to load. A worker's own thread never does.

import {
  Client,
  type ClientDuplexStream,
  credentials,
  Metadata,
  type ServiceError,
  status,
} from "@grpc/grpc-js";
import type { Endpoint } from "./endpoint.js";

export { status };
export type Stream = ClientDuplexStream<Uint8Array, Uint8Array>;

const OPTIONS = {
  "grpc.max_send_message_length": 16 << 20,
  "grpc.max_receive_message_length": 16 << 20,
  "grpc.keepalive_time_ms": 10_000,
  "grpc.keepalive_timeout_ms": 20_000,
  // gRPC's own backoff grows to two minutes, and a sidecar restarts in under a second.
  "grpc.initial_reconnect_backoff_ms": 100,
  "grpc.max_reconnect_backoff_ms": 1000,
  // A new channel must not inherit the backoff of an old one.
  "grpc.use_local_subchannel_pool": 1,
  // An agent's https_proxy is meant for the internet, not for the sidecar next to it.
  "grpc.enable_http_proxy": 0,
  "grpc.service_config_disable_resolution": 1,
  // The protocol does its own resending, so gRPC need not keep copies.
  "grpc.enable_retries": 0,
};

const send = (bytes: Uint8Array) => Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
const receive = (bytes: Uint8Array) => bytes;
const pathOf = (method: string) => `/roundabout.v1.EventService/${method}`;

/** Carries encoded messages to the methods of EventService. */
export class Channel {
  readonly #client: Client;
  readonly #metadata = new Metadata();

  constructor({ address, token, tls }: Endpoint) {
    const bytes = (pem?: string) => (pem ? Buffer.from(pem) : null);
    const security = tls
      ? credentials.createSsl(bytes(tls.ca), bytes(tls.key), bytes(tls.cert))
      : credentials.createInsecure();
    this.#client = new Client(address, security, OPTIONS);
    if (token) this.#metadata.set("authorization", `Bearer ${token}`);
  }

  stream(method: "Work" | "Monitor"): Stream {
    return this.#client.makeBidiStreamRequest(pathOf(method), send, receive, this.#metadata);
  }

  call(method: string, request: Uint8Array, timeoutMs: number): Promise<Uint8Array> {
    const options = { deadline: Date.now() + timeoutMs };
    return new Promise((resolve, reject) => {
      const done = (error: ServiceError | null, reply = new Uint8Array() as Uint8Array) => {
        if (error) reject(error);
        else resolve(reply);
      };
      this.#client.makeUnaryRequest(
        pathOf(method),
        send,
        receive,
        request,
        this.#metadata,
        options,
        done,
      );
    });
  }

  close(): void {
    this.#client.close();
  }
}
