// A small gRPC server, and a way to run whole programs against it.

import { execFile } from "node:child_process";
import type { TestContext } from "node:test";
import { promisify } from "node:util";
import { create, fromBinary, type MessageInitShape, toBinary } from "@bufbuild/protobuf";
import { Server, ServerCredentials, type ServerDuplexStream } from "@grpc/grpc-js";
import * as pb from "../src/proto.js";

export type Call = ServerDuplexStream<pb.WorkRequest, pb.WorkResponse>;

export const detailOf = ({ kind }: pb.Event) =>
  kind.case === "progress" ? kind.value.detail : undefined;

interface Options {
  credentials?: ServerCredentials;
  /** An event's receipt, which by default says "stored". A batch that has a null gets none. */
  receipt?: (
    event: pb.Event,
    call: Call,
  ) => MessageInitShape<typeof pb.ReceiptSchema> | null | undefined;
}

export async function serve(t: TestContext, options: Options = {}) {
  const { credentials = ServerCredentials.createInsecure(), receipt } = options;
  const received: pb.Event[] = [];
  const heard: string[] = [];
  const tokens: unknown[] = [];
  const work = (call: Call) => {
    tokens.push(...call.metadata.get("authorization"));
    call.write(create(pb.WorkResponseSchema, { welcome: { heartbeatMs: 50n } }));
    call.on("end", () => call.end());
    call.on("data", ({ resume, events }: pb.WorkRequest) => {
      if (!resume && !events.length) heard.push("heartbeat");
      for (const { kind } of events) {
        if (kind.case === "progress") heard.push(kind.value.detail.case ?? "");
        else heard.push(kind.case === "failed" ? kind.value.errorType : (kind.case ?? ""));
      }
      received.push(...events);
      const given = events.map((event) => receipt?.(event, call));
      const receipts = given.map((each) =>
        create(pb.ReceiptSchema, each ?? { status: pb.ReceiptStatus.STORED }),
      );
      if (events.length && !given.includes(null))
        call.write(create(pb.WorkResponseSchema, { receipts: [{ receipts }] }));
    });
  };
  const server = new Server();
  server.register(
    "/roundabout.v1.EventService/Work",
    work,
    (response: pb.WorkResponse) => Buffer.from(toBinary(pb.WorkResponseSchema, response)),
    (bytes) => fromBinary(pb.WorkRequestSchema, bytes),
    "bidi",
  );
  const port = await promisify(server.bindAsync.bind(server))("127.0.0.1:0", credentials);
  t.after(() => server.forceShutdown());

  const client = new URL("../src/index.js", import.meta.url).href;
  const run = (body: string, variables: Record<string, string> = {}) => {
    const program = `import { current, tool, worker } from "${client}"; await worker("t", async (w) => { ${body} });`;
    const env = {
      ROUNDABOUT_ADDRESS: `localhost:${port}`,
      ROUNDABOUT_EXIT_SECONDS: "25",
      ...variables,
    };
    return promisify(execFile)(process.execPath, ["--input-type=module", "-e", program], {
      env,
      timeout: 30_000,
    });
  };
  return {
    run,
    received,
    heard,
    tokens,
    events: () => heard.filter((each) => each !== "heartbeat"),
  };
}
