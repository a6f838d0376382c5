// The thread that holds the Work stream. It passes bytes both ways and sends the heartbeats, so
// that a blocked event loop does not look like a dead process, and so that a flush can finish
// inside process.exit(), where the main thread can do no I/O.

import { type MessagePort, workerData } from "node:worker_threads";
import { Channel, type Stream } from "./channel.js";
import type { Endpoint } from "./endpoint.js";

export type ToPipe =
  | { kind: "dial"; endpoint: Endpoint }
  | { kind: "frame"; bytes: Uint8Array }
  | { kind: "heartbeat"; everyMs: number }
  | { kind: "hangUp" };

export type FromPipe =
  { kind: "ready" } | { kind: "frame"; bytes: Uint8Array } | { kind: "closed"; problem: string };

export interface PipeData {
  port: MessagePort;
  /** Counts what the pipe has posted, for a thread that waits without its event loop. */
  posted: Int32Array;
}

const { port, posted } = workerData as PipeData;
let stream: Stream | undefined;
let heartbeat: NodeJS.Timeout | undefined;

function post(message: FromPipe): void {
  port.postMessage(message);
  Atomics.add(posted, 0, 1);
  Atomics.notify(posted, 0);
}

function write(bytes: Uint8Array): void {
  if (stream?.writable) stream.write(bytes);
  heartbeat?.refresh();
}

/** A new channel each time: it dials at once, and resolves the name afresh. */
async function run(endpoint: Endpoint): Promise<void> {
  let problem = "it closed the stream";
  let channel;
  try {
    channel = new Channel(endpoint);
    stream = channel.stream("Work");
    for await (const bytes of stream as AsyncIterable<Uint8Array>) {
      // A copy, since posting a view would clone the whole buffer beneath it.
      post({ kind: "frame", bytes: new Uint8Array(bytes) });
    }
  } catch (error) {
    problem = error instanceof Error ? error.message : String(error);
  }
  stream = undefined;
  channel?.close();
  post({ kind: "closed", problem });
}

port.on("message", (message: ToPipe) => {
  switch (message.kind) {
    case "dial":
      void run(message.endpoint);
      break;
    case "frame":
      write(message.bytes);
      break;
    case "heartbeat":
      clearInterval(heartbeat);
      if (message.everyMs) heartbeat = setInterval(write, message.everyMs, new Uint8Array());
      break;
    case "hangUp":
      stream?.end();
  }
});
post({ kind: "ready" });
