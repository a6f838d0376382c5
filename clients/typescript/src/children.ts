import { Denied } from "./errors.js";
import {
  checkAssignment,
  checkId,
  type Identity,
  invalid,
  type Limits,
  limitsFrom,
  randomId,
  type SpawnOptions,
} from "./options.js";
import * as pb from "./proto.js";
import type { Reporter } from "./reporter.js";
import { askedFor, narrowest, stricter, toEnvironment } from "./terms.js";

/** A worker that has been announced, for this or another process to run. */
export interface Child extends Identity {
  /** Whether `limits` and `grants` came from the sidecar, or are only what was asked for. */
  readonly confirmed: boolean;
  readonly limits: Limits;
  /** Undefined means any tool. */
  readonly grants?: readonly string[];
  /** This process's environment, plus the child's variables. `inherit: false` gives those alone. */
  env(options?: { inherit?: boolean }): Record<string, string | undefined>;
}

const spawns = new WeakMap<Child, { parent: Reporter; task: string; options: SpawnOptions }>();

/** A function that spawns the child again, on the same terms. */
export function respawnOf(parent: Reporter, child: Child): () => Promise<Child> {
  const last = spawns.get(child);
  if (last?.parent !== parent) throw invalid("the child", "one that this worker spawned", child);
  return () => spawn(parent, last.task, last.options);
}

export async function spawn(
  reporter: Reporter,
  task: string,
  options: SpawnOptions,
): Promise<Child> {
  const { owner, runId, workerId: parentId } = reporter.identity;
  const workerId = checkId(options.workerId, "workerId") ?? randomId("w-");
  if (workerId === parentId) throw new TypeError(`${workerId} cannot be its own parent`);
  const asked = checkAssignment(task, options);
  const terms = stricter(askedFor(asked, options), {
    held: reporter.grants,
    requireSidecar: reporter.terms.requireSidecar,
  });
  reporter.connection.poll();
  reporter.throwIfStopped();

  const child = {
    owner,
    runId,
    workerId,
    parentId,
    confirmed: false,
    limits: limitsFrom(asked.limits),
    grants: terms.held,
    env: ({ inherit = true } = {}): Record<string, string | undefined> => ({
      ...(inherit ? process.env : {}),
      ROUNDABOUT_ADDRESS: reporter.connection.address,
      ROUNDABOUT_OWNER: owner,
      ROUNDABOUT_RUN_ID: runId,
      ROUNDABOUT_PARENT_ID: parentId,
      ROUNDABOUT_WORKER_ID: workerId,
      ...toEnvironment(terms),
    }),
  };
  const receipt = reporter.report(
    { case: "spawned", value: { childId: workerId, ...asked } },
    (reply) => {
      if (reporter.unstoredSpawns.get(workerId)?.settled) reporter.unstoredSpawns.delete(workerId);
      if (!reply?.terms) return;
      child.confirmed = true;
      child.limits = limitsFrom(reply.terms.limits);
      child.grants = terms.held = narrowest(reply.terms.grants?.names, reporter.terms.ceiling);
      terms.grants &&= terms.held;
      // The allowance may have been lowered. Limits that it did not ask for stay its ancestors'.
      if (terms.limits.costMicroUsd !== undefined) {
        terms.limits.costMicroUsd = reply.terms.limits?.costMicroUsd ?? terms.limits.costMicroUsd;
      }
    },
  );
  if (!receipt.settled) reporter.unstoredSpawns.set(workerId, receipt);
  await reporter.untilReply(() => receipt.settled || reporter.connection.silent);
  if (receipt.settled && !receipt.ok) {
    throw new Denied(
      `the spawn of ${workerId} was denied: ${receipt.reason}`,
      ruleOf(receipt.reply?.refusal),
    );
  }
  reporter.spawned.set(workerId, terms);
  spawns.set(child, { parent: reporter, task, options: { ...options, workerId } });
  return child;
}

function ruleOf(refusal?: pb.Refusal): string {
  if (!refusal?.code) return "finished";
  return refusal.rule || (pb.wordFor(pb.RefusalCodeSchema, refusal.code) ?? "rejected");
}
