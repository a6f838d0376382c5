// Whole programs, against a small gRPC server that receipts everything.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { ServerCredentials } from "@grpc/grpc-js";
import { serve } from "./server.js";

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
  const { run, events, tokens } = await serve(t, { credentials: secure(true) });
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
  const { run, events } = await serve(t, { credentials: secure(false) });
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
