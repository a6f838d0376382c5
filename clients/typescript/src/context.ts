// Which worker and call the running code belongs to.

import { AsyncLocalStorage } from "node:async_hooks";
import type { LiveCall } from "./live-call.js";
import type { Reporter } from "./reporter.js";

/** The worker that began this async context. A timer or a promise can outlive it. */
export const acting = new AsyncLocalStorage<Reporter | undefined>();

/** The call that began this async context. */
export const calling = new AsyncLocalStorage<LiveCall>();

/** The workers of this thread whose functions have not returned. */
export const running = new Set<Reporter>();

/** The innermost worker of this async context that has not ended. */
export function currentReporter(): Reporter | undefined {
  let reporter = acting.getStore();
  while (reporter?.attempt.closed) reporter = reporter.enclosing;
  return reporter;
}

/** The innermost call of this async context whose code has not returned. */
export function currentCall(): LiveCall | undefined {
  let call = calling.getStore();
  while (call?.exited) call = call.outer;
  return call;
}
