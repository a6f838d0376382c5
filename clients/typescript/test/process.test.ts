// Whole programs, against a small gRPC server that receipts everything.

import assert from "node:assert/strict";
import { execFile, execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test, type TestContext } from "node:test";
import { promisify } from "node:util";
import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import { Server, ServerCredentials, type ServerDuplexStream } from "@grpc/grpc-js";
import * as pb from "../src/proto.js";

const directory = mkdtempSync(join(tmpdir(), "roundabout-"));
after(() => rmSync(directory, { recursive: true }));

function certificate(name: string) {
  const [cert, key] = [join(directory, `${name}.pem`), join(directory, `${name}.key`)];
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1";
  const subject = ["-subj", `/CN=${name}`, "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"];
  execFileSync("openssl", [...request.split(" "), ...subject, "-out", cert, "-keyout", key], {
    stdio: "ignore",
  });
  return { cert, key };
}
const [serverFiles, clientFiles] = [certificate("server"), certificate("client")];

function secure(mutual: boolean): ServerCredentials {
  const pair = {
    cert_chain: readFileSync(serverFiles.cert),
    private_key: readFileSync(serverFiles.key),
  };
  return ServerCredentials.createSsl(readFileSync(clientFiles.cert), [pair], mutual);
}

async function serve(t: TestContext, credentials = ServerCredentials.createInsecure()) {
  const heard: string[] = [];
  const tokens: unknown[] = [];
  const work = (call: ServerDuplexStream<pb.WorkRequest, pb.WorkResponse>) => {
    tokens.push(...call.metadata.get("authorization"));
    call.write(create(pb.WorkResponseSchema, { welcome: { heartbeatMs: 50n } }));
    call.on("end", () => call.end());
    call.on("data", ({ resume, events }: pb.WorkRequest) => {
      if (!resume && !events.length) heard.push("heartbeat");
      for (const { kind } of events) {
        if (kind.case === "progress") heard.push(kind.value.detail.case ?? "");
        else heard.push(kind.case === "failed" ? kind.value.errorType : (kind.case ?? ""));
      }
      const receipts = events.map(() => ({ status: pb.ReceiptStatus.STORED }));
      if (events.length) call.write(create(pb.WorkResponseSchema, { receipts: [{ receipts }] }));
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
    const program = `import { worker } from "${client}"; await worker("t", async (w) => { ${body} });`;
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
  return { run, heard, tokens, events: () => heard.filter((each) => each !== "heartbeat") };
}

test("while a tool blocks the event loop, its start is known and heartbeats go on", async (t) => {
  const { run, heard } = await serve(t);
  const freed = join(directory, "freed");
  const watching = setInterval(() => {
    if (/toolStarted.*heartbeat/.test(heard.join())) writeFileSync(freed, "");
  }, 10);
  t.after(() => clearInterval(watching));
  await run(`const { existsSync } = await import("node:fs");
    await w.progress("").wait({ timeoutMs: 30_000 });
    await w.toolCall("build", {}, () => {
      const never = new Int32Array(new SharedArrayBuffer(4));
      while (!existsSync(${JSON.stringify(freed)})) Atomics.wait(never, 0, 0, 10);
    })`);
  assert.match(heard.join(), /toolStarted.*heartbeat.*toolCompleted/);
});

test("process.exit() fails live workers and flushes", async (t) => {
  const { run, events } = await serve(t);
  await assert.rejects(run(`w.progress("last words"); process.exit(3)`), { code: 3 });
  assert.deepEqual(events(), ["started", "note", "ProcessExit"]);
});

test("SIGTERM fails live workers, flushes, and still ends the process", async (t) => {
  const { run, events } = await serve(t);
  await assert.rejects(run(`process.kill(process.pid); await new Promise(() => {})`), {
    signal: "SIGTERM",
  });
  assert.deepEqual(events(), ["started", "Terminated"]);
});

test("mutual TLS and the token reach the server", async (t) => {
  const { run, events, tokens } = await serve(t, secure(true));
  const token = crypto.randomUUID();
  await run("", {
    ROUNDABOUT_TOKEN: token,
    ROUNDABOUT_TLS_CA: serverFiles.cert,
    ROUNDABOUT_TLS_CERT: clientFiles.cert,
    ROUNDABOUT_TLS_KEY: clientFiles.key,
  });
  assert.deepEqual([events(), tokens], [["started", "result"], [`Bearer ${token}`]]);
});

test("the system's roots are trusted, and nothing is sent to a server outside them", async (t) => {
  const { run, events } = await serve(t, secure(false));
  const { stderr } = await run("", { ROUNDABOUT_TLS_CA: "system" });
  assert.match(stderr, /2 events were not sent/);
  assert.deepEqual(events(), []);
  await run("", { ROUNDABOUT_TLS_CA: "system", SSL_CERT_FILE: serverFiles.cert });
  assert.deepEqual(events(), ["started", "result"]);
});

test("a TLS file that cannot be read is named", async (t) => {
  const { run } = await serve(t);
  await assert.rejects(
    run("", { ROUNDABOUT_TLS_CA: join(directory, "absent") }),
    /ROUNDABOUT_TLS_CA cannot be read/,
  );
});
