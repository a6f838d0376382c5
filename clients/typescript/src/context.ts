// Which worker the running code belongs to.

import { AsyncLocalStorage } from "node:async_hooks";
import type { Reporter } from "./reporter.js";

/** The worker that began this async context. A timer or a promise can outlive it. */
export const acting = new AsyncLocalStorage<Reporter | undefined>();

/** The workers of this thread whose functions have not returned. */
export const running = new Set<Reporter>();

/** The innermost worker of this async context that has not ended. */
export function currentReporter(): Reporter | undefined {
  let reporter = acting.getStore();
  while (reporter?.attempt.closed) reporter = reporter.enclosing;
  return reporter;
}
