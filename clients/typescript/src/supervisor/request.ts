import * as pb from "../proto.js";
import { toWholeJson } from "../values.js";
import { connected, type Caller } from "./client.js";
import { label, names, type Ref, toRef } from "./targets.js";
import { fit, inline, RENDER_CHARS } from "./text.js";

const VERBS = { question: "asks", help: "needs help", approval: "wants approval to call" };

type Asked = Pick<pb.OpenRequest, "requestId" | "kind" | "text" | "options" | "tool" | "approval">;

/** A question, a call for help, or a call that awaits approval. The first answer wins. */
export class OpenRequest implements Ref {
  /** These three name the asker. */
  readonly owner: string;
  readonly runId: string;
  readonly workerId: string;
  readonly requestId: string;
  readonly kind: "question" | "help" | "approval";
  /** The question, or a preview of the call's arguments. */
  readonly text: string;
  readonly options: readonly string[];
  readonly tool: string;
  readonly needsPerson: boolean;
  readonly #caller: Caller;

  constructor(asker: Ref, asked: Asked, { address, me }: Caller) {
    ({ owner: this.owner, runId: this.runId, workerId: this.workerId } = asker);
    ({
      requestId: this.requestId,
      text: this.text,
      options: this.options,
      tool: this.tool,
    } = asked);
    this.kind = asked.kind === "question" || asked.kind === "help" ? asked.kind : "approval";
    this.needsPerson = asked.approval === pb.Approval.PERSON;
    this.#caller = { address, me };
  }

  static fromRecord(record: pb.Record, caller: Caller): OpenRequest | undefined {
    const { body, type, tool } = record;
    if (body.case === "request") return new OpenRequest(record, body.value, caller);
    if (type !== "worker_request" || body.case !== "event" || body.value.kind.case !== "request")
      return undefined;
    const { requestId, kind } = body.value.kind.value;
    const text = kind.case === "permit" ? record.preview || kind.value.argsJson : kind.value?.text;
    const asked = {
      requestId,
      tool,
      kind: kind.case ?? "",
      text: text || record.preview,
      options: kind.case === "question" ? kind.value.options : [],
      approval: kind.case === "permit" ? kind.value.approval : pb.Approval.UNSPECIFIED,
    };
    return new OpenRequest(record, asked, caller);
  }

  async answer(value: unknown): Promise<void> {
    await settle(this.#caller, this, pb.Verdict.ANSWERED, "", toWholeJson(value));
  }

  /** Lets the call go ahead. Resolves to false if a guard denied it anyway. */
  approve(reason = ""): Promise<boolean> {
    return settle(this.#caller, this, pb.Verdict.GRANTED, reason);
  }

  async deny(reason = ""): Promise<void> {
    await settle(this.#caller, this, pb.Verdict.DENIED, reason);
  }

  render(maxChars = RENDER_CHARS): string {
    const what = `${VERBS[this.kind]} ${this.tool}`.trim();
    const options = this.options.length ? ` Options: ${this.options.join(", ")}` : "";
    return fit(
      [inline(`${label(this)} ${what} (request ${this.requestId}): ${this.text}${options}`)],
      maxChars,
    );
  }
}

/** Resolves to false if the request ended up denied. */
export async function settle(
  caller: Caller,
  request: OpenRequest | string,
  verdict: pb.Verdict,
  reason?: string,
  valueJson?: string,
): Promise<boolean> {
  const known = typeof request === "string" ? undefined : request;
  const requestId = typeof request === "string" ? request : request.requestId;
  // Do not use the process's token to approve the worker's own call, or one that needs a person.
  const mayNotApprove =
    !known || known.needsPerson || Boolean(caller.me && names(caller.me.identity, known));
  const done = await connected(caller, (client) =>
    client.command(
      known && toRef(known),
      { case: "answer", value: { requestId, verdict, valueJson } },
      reason,
      verdict === pb.Verdict.GRANTED && mayNotApprove,
    ),
  );
  return done.verdict !== pb.Verdict.DENIED;
}
