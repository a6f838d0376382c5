import type { CheckIn } from "./checkin.js";
import { connected } from "./client.js";
import { type CommandOptions, callerOf } from "./commands.js";
import type { Decision } from "./decisions.js";
import type { Outcome } from "./outcome.js";
import { type Target, toRef } from "./targets.js";
import { Watch } from "./watch.js";

export interface SuperviseOptions extends CommandOptions {
  /** By default there is no limit. 0 reads the current state once. */
  timeoutMs?: number;
  cancelOnTimeout?: boolean;
  /** Called for each worker on a timer, and at once on an alert. Returning nothing means "wait". */
  onCheckIn?:
    | ((checkIn: CheckIn) => Decision | undefined | Promise<Decision | undefined>)
    | ((checkIn: CheckIn) => void);
  /** By default, policy's interval. */
  checkInMs?: number;
  /** Also return when a target, or a descendant, is in trouble. */
  wakeOnTrouble?: boolean;
  /** Ids of requests to leave to someone else, and of problems not to wake for. */
  skip?: readonly string[];
  /** Ends the wait, and leaves the workers alone. */
  signal?: AbortSignal;
}

/** Waits until each target has ended, or one of them or its descendants asks something. */
export function supervise(target: Target, options?: SuperviseOptions): Promise<Outcome>;
export function supervise(
  targets: readonly Target[],
  options?: SuperviseOptions,
): Promise<Outcome[]>;
export async function supervise(
  given: Target | readonly Target[],
  options: SuperviseOptions = {},
): Promise<Outcome | Outcome[] | undefined> {
  const targets = [given].flat();
  for (const target of targets) toRef(target);
  if (!targets.length) return [];
  const outcomes = await connected(callerOf(options), (client) =>
    new Watch(client, options).run(targets),
  );
  return Array.isArray(given) ? outcomes : outcomes[0];
}
