// How a supervisor names a worker.

import { invalid } from "../options.js";

export interface Ref {
  readonly owner: string;
  readonly runId: string;
  readonly workerId: string;
}

/** "RUN/WORKER", a bare id, or a Worker, Child, Outcome or CheckIn. */
export type Target = string | Ref;

/** Checks only the form. The sidecar validates the ids. */
export function toRef(target: Target, owner = ""): Ref {
  if (typeof target === "string") {
    const [, runId = "", workerId] = /^(?:([^/]+)\/)?([^/]+)$/.exec(target) ?? [];
    if (workerId) return { owner, runId, workerId };
  } else if ((target as Partial<Ref> | undefined)?.workerId) {
    return { owner: target.owner, runId: target.runId, workerId: target.workerId };
  }
  throw invalid("a target", '"RUN/WORKER", an id, a Child or a Worker', target);
}

export function names(pattern: Ref, ref: Ref): boolean {
  return (
    pattern.workerId === ref.workerId &&
    ["", ref.runId].includes(pattern.runId) &&
    ["", ref.owner].includes(pattern.owner)
  );
}

export function label({ runId, workerId }: Ref): string {
  return runId ? `${runId}/${workerId}` : workerId;
}
