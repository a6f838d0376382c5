import { writeSync } from "node:fs";

/** The worker was told to stop. It is also the `reason` of the worker's signal. */
export class Cancelled extends Error {
  override readonly name = "Cancelled";

  constructor(
    readonly reason = "",
    readonly actor = "",
    /** A newer attempt at the same worker has taken over. */
    readonly superseded = false,
  ) {
    super(reason || "cancelled");
  }
}

/** One call was told to stop, and the worker goes on. It is also the `reason` of the call's signal. */
export class Interrupted extends Error {
  override readonly name = "Interrupted";

  constructor(
    readonly reason = "",
    readonly actor = "",
  ) {
    super(reason || "interrupted");
  }
}

/** A call, a question or a spawn was refused. */
export class Denied extends Error {
  override readonly name = "Denied";

  constructor(
    message: string,
    /** The guard, such as "grant" or "budget.cost". Empty when `actor` denied it. */
    readonly rule = "",
    readonly actor = "",
  ) {
    super(message);
  }
}

/** Nobody answered in time. */
export class Expired extends Error {
  override readonly name = "Expired";
}

/** The sidecar refused a supervisor's command or read. */
export class Refused extends Error {
  override readonly name = "Refused";

  constructor(
    message: string,
    /** Such as "not_found", "finished", "settled" or "forbidden". */
    readonly code: string,
  ) {
    super(message);
  }
}

/** A supervisor could not reach the sidecar. */
export class Unreachable extends Error {
  override readonly name = "Unreachable";
}

const MAX_REMEMBERED = 10_000;
const shown = new Set<string>();
let exiting = false;

/** Control characters are replaced, since a message may quote a worker's or the sidecar's text. */
export function warn(message: string): void {
  const text = message.replace(/\p{Cc}+/gu, " ");
  if (!exiting) {
    process.emitWarning(text, "RoundaboutWarning");
    return;
  }
  try {
    writeSync(2, `roundabout: ${text}\n`);
  } catch {
    // stderr is closed.
  }
}

export function warnOnce(message: string): void {
  if (shown.has(message)) return;
  if (shown.size >= MAX_REMEMBERED) shown.clear();
  shown.add(message);
  warn(message);
}

/** Node prints a process warning on the next tick, which never comes once the process is exiting. */
export function warnDirectly(): void {
  exiting = true;
}
