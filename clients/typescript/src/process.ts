// What the whole process shares: its links, and what happens as it exits.

import { writeSync } from "node:fs";
import { defaultAddress } from "./endpoint.js";
import { Link } from "./link.js";
import { numberFromEnvironment } from "./options.js";

const links = new Map<string, Link>();
let exitMs = 0;

export function currentLink(): Link {
  const address = defaultAddress();
  let link = links.get(address);
  if (!link) {
    exitMs = numberFromEnvironment("ROUNDABOUT_EXIT_SECONDS", 5) * 1000;
    link = new Link(address, numberFromEnvironment("ROUNDABOUT_BUFFER_BYTES", 64 << 20));
    if (!links.size) {
      process.on("exit", (code) => finish("ProcessExit", `The process exited with code ${code}`));
      // First and once, so that another handler that asks whether it is alone finds that it is.
      process.prependOnceListener("SIGTERM", onSigterm);
    }
    links.set(address, link);
  }
  return link;
}

/** Waits for the receipts of all events so far, and says whether they all came. */
export async function flush({ timeoutMs = 5000 } = {}): Promise<boolean> {
  const flushed = await Promise.all([...links.values()].map((link) => link.flush(timeoutMs)));
  return flushed.every(Boolean);
}

function onSigterm(): void {
  if (process.listenerCount("SIGTERM")) return;
  finish("Terminated", "The process received SIGTERM");
  process.kill(process.pid, "SIGTERM");
}

function finish(errorType: string, message: string): void {
  const deadline = performance.now() + exitMs;
  for (const link of links.values()) {
    for (const attempt of link.protocol.attempts) {
      if (attempt.idle) link.protocol.close(attempt);
      else link.emit(attempt, { case: "failed", value: { errorType, message } });
    }
  }
  for (const link of links.values()) {
    const unsent = link.closeSync(deadline);
    try {
      if (unsent) writeSync(2, `roundabout: ${unsent} events were not sent to ${link.address}\n`);
    } catch {
      // Nobody is reading stderr.
    }
  }
}
