// Process-wide state: the connections, and the hooks for exit and SIGTERM.

import { defaultAddress } from "./endpoint.js";
import { Connection } from "./connection.js";
import { warn, warnDirectly } from "./errors.js";
import { numberFromEnvironment } from "./options.js";

const connections = new Map<string, Connection>();
let exitMs = 0;

export function currentConnection(): Connection {
  const address = defaultAddress();
  let connection = connections.get(address);
  if (!connection) {
    exitMs = numberFromEnvironment("ROUNDABOUT_EXIT_SECONDS", 5) * 1000;
    connection = new Connection(
      address,
      numberFromEnvironment("ROUNDABOUT_BUFFER_BYTES", 64 << 20),
    );
    if (!connections.size) {
      process.on("exit", (code) => finish("ProcessExit", `The process exited with code ${code}`));
      // Run first and unregister, so that handlers that count the listeners do not see this one.
      process.prependOnceListener("SIGTERM", onSigterm);
    }
    connections.set(address, connection);
  }
  return connection;
}

/** Waits for the receipts of all events so far, and says whether they all came. */
export async function flush({ timeoutMs = 5000 } = {}): Promise<boolean> {
  const flushed = await Promise.all(
    [...connections.values()].map((connection) => connection.flush(timeoutMs)),
  );
  return flushed.every(Boolean);
}

function onSigterm(): void {
  if (process.listenerCount("SIGTERM")) return;
  finish("Terminated", "The process received SIGTERM");
  process.kill(process.pid, "SIGTERM");
}

function finish(errorType: string, message: string): void {
  warnDirectly();
  const deadline = performance.now() + exitMs;
  for (const connection of connections.values()) {
    for (const attempt of connection.protocol.attempts) {
      if (attempt.idle) connection.protocol.close(attempt);
      else connection.emit(attempt, { case: "failed", value: { errorType, message } });
    }
  }
  for (const connection of connections.values()) {
    const unsent = connection.closeSync(deadline);
    if (unsent) warn(`${unsent} events were not sent to ${connection.address}`);
  }
}
