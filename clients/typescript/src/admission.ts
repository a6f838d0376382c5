// What a tool call or a model call waits for before it goes ahead.

import { create } from "@bufbuild/protobuf";
import { Denied } from "./errors.js";
import * as pb from "./proto.js";
import { type Reporter, timeouts } from "./reporter.js";
import { callName, hasEnded, obtain } from "./requests.js";

/** Fields of the call's permit. A call that names no tool is a model call. */
type Call = Partial<Omit<pb.Permit, "$typeName">>;

/** Throws or rejects if the call is refused. Returns nothing if it need not wait. */
export function admit(reporter: Reporter, call: Call, wanted?: Call): Promise<void> | undefined {
  const { tool = "" } = call;
  reporter.connection.poll();
  reporter.throwIfStopped();
  const afterPause = async () => {
    await reporter.hold();
    if (reporter.attempt.closed) throw hasEnded(tool);
    await admit(reporter, call, wanted);
  };
  const ask = async () => {
    if (!(await obtain(reporter, create(pb.PermitSchema, { ...call, ...wanted }))))
      await afterPause();
  };
  const holdOrAsk = () => {
    if (reporter.paused) return afterPause();
    return wanted || reporter.needsPermit(tool) ? ask() : undefined;
  };
  if (reporter.terms.requireSidecar && !reporter.paused)
    return awaitSidecar(reporter, tool).then(holdOrAsk);
  // A permit is answered after all that was sent before it, so it needs no other wait.
  return holdOrAsk() ?? awaitSpend(reporter)?.then(holdOrAsk);
}

/** A cancel or pause that spend causes comes before that spend's receipt. */
function awaitSpend(reporter: Reporter): Promise<void> | undefined {
  reporter.warnIfUnenforced();
  if (!reporter.metered) return undefined;
  const { connection } = reporter;
  const counted = reporter.spendGoal();
  const over = () => counted() || connection.down || connection.silent;
  if (over()) return undefined;
  connection.sendNow();
  return reporter.untilSilent(over, timeouts.replyMs, connection.notifier).then(() => {
    if (!over() && !reporter.attempt.closed) connection.silent = true;
    reporter.warnIfUnenforced();
  });
}

async function awaitSidecar(reporter: Reporter, tool: string): Promise<void> {
  const { connection } = reporter;
  const counted = reporter.spendGoal();
  const reached = () => counted() && !connection.down && !connection.silent;
  if (!reached()) connection.sendNow();
  await reporter.untilSilent(
    () => reached() || reporter.rejection,
    timeouts.requireMs,
    connection.notifier,
  );
  if (reporter.attempt.closed) throw hasEnded(tool);
  if (reached() && !reporter.rejection) return;
  const why = reporter.rejection ?? `none answers at ${connection.address}`;
  throw new Denied(
    `${callName(tool)} was denied: it requires a sidecar, and ${why}`,
    "unavailable",
  );
}
