// What a worker receives: steers, and the records that it subscribes to.

import type * as pb from "./proto.js";
import type { Reporter } from "./reporter.js";
import { Outcome } from "./supervisor/outcome.js";
import { OpenRequest } from "./supervisor/request.js";

/** `text` is fit to show to a model, and `workerId` is whom the message is about. */
export type Message = { workerId: string; text: string } & (
  | { kind: "steer"; actor: string }
  | { kind: "ending"; outcome: Outcome; record: pb.Record }
  | { kind: OpenRequest["kind"]; request: OpenRequest; record: pb.Record }
  | { kind: "record"; record: pb.Record }
);

/** Steers come first, and taking one marks it applied. */
export function takeMessage(reporter: Reporter): Message | undefined {
  const { inbox, connection, attempt } = reporter;
  const command = inbox.steers.shift();
  if (command?.kind.case === "steer") {
    connection.protocol.applied(attempt, command.commandId);
    connection.poll();
    return {
      kind: "steer",
      workerId: attempt.ref.workerId,
      actor: command.actor,
      text: command.kind.value.text,
    };
  }
  const record = inbox.shift();
  if (!record) return undefined;
  const { workerId } = record;
  if (record.ending) {
    const outcome = Outcome.fromRecord(record);
    return { kind: "ending", workerId, text: outcome.render(), outcome, record };
  }
  const request = OpenRequest.fromRecord(record, { address: connection.address, me: reporter });
  if (request) return { kind: request.kind, workerId, text: request.render(), request, record };
  const what = [workerId, record.type.replace(/^worker_/, "").replaceAll("_", " "), record.tool];
  const text = [what.join(" ").trim(), record.preview].filter(Boolean).join(": ");
  return { kind: "record", workerId, text, record };
}
