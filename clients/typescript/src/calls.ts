// Tool calls and model calls: a start, then exactly one end.

import { create } from "@bufbuild/protobuf";
import { admit } from "./admission.js";
import { acting, currentReporter, running } from "./context.js";
import { Denied, warnOnce } from "./errors.js";
import { runToEnd } from "./generators.js";
import {
  checkChoice,
  checkCount,
  checkDollars,
  checkDuration,
  checkNames,
  invalid,
} from "./options.js";
import * as pb from "./proto.js";
import type { Reporter } from "./reporter.js";
import {
  type ErrorFields,
  errorFields,
  toCount,
  toJson,
  toMicroUsd,
  toName,
  toText,
} from "./values.js";

export interface PermitOptions {
  /** Ask the sidecar before each call. The other options here imply it. */
  permit?: boolean;
  /** Who must agree: an ancestor or a monitor, or someone who is not a worker. */
  approval?: "supervisor" | "person";
  /** Held from the budget until the call ends. */
  reserveUsd?: number;
  reserveTokens?: number;
}

export interface ToolOptions extends PermitOptions {
  action?: "read" | "write" | "execute";
  /** After this long a call counts as stuck. It does not interrupt the call. */
  timeoutMs?: number;
  /** The tool is meant to be called repeatedly. */
  polling?: boolean;
  /** The only arguments that summaries may show. */
  preview?: readonly string[];
}

export interface ToolCallOptions extends ToolOptions {
  /** The file that the call reads or writes. */
  path?: string;
  turn?: number;
  /** Changes when what the agent knows changes. The same call then is not a loop. */
  contextDigest?: string;
}

export interface ToolCall {
  /** What the call cost, if the tool charges. */
  costUsd?: number;
  bytesWritten?: number;
  /** Records the call as failed, for a tool that reports failure without throwing. */
  fail(error: unknown): void;
}

export interface ModelCallOptions extends PermitOptions {
  /** What the call is for, such as "plan". */
  step?: string;
  /** Stored only if you pass it. */
  prompt?: string;
}

export interface ModelCall {
  /** Sets what the call used, replacing any earlier figures. */
  usage(usage: Usage): void;
  /** Replies are stored only if you do this. */
  reply(text: string): void;
}

export interface Usage {
  model?: string;
  /** Input that did not touch a cache, unless `inclusive` is set. */
  inputTokens?: number | null;
  outputTokens?: number | null;
  cacheReadTokens?: number | null;
  cacheWriteTokens?: number | null;
  /** The part of `cacheWriteTokens` that is kept for an hour. */
  cacheWrite1hTokens?: number | null;
  /** As the provider names it, such as "flex", "priority" or "batch". */
  serviceTier?: string | null;
  /** Who served the call, such as "aws" or "openrouter". By default the model's name decides. */
  provider?: string | null;
  /** The tokens or the cost are an estimate. */
  estimated?: boolean;
  /** `inputTokens` includes the two cache counts, as OpenAI reports it. */
  inclusive?: boolean;
  /** If absent, the sidecar prices the call. */
  costUsd?: number | null;
}

/**
 * Wraps a function so that its calls inside a worker are recorded. Elsewhere it just runs, unless
 * it would need a permit in a worker that is running.
 */
export function tool<This, Args extends unknown[], Result>(
  name: string,
  run: (this: This, ...args: Args) => Result,
  options: ToolOptions & {
    /** Names for the function's parameters, under which its arguments are recorded. */
    params?: readonly string[];
  } = {},
): (this: This, ...args: Args) => Promise<Awaited<Result>> {
  if (typeof run !== "function") throw invalid("a tool", "a function", run);
  const plan = planTool(name, options);
  const params = options.params && checkNames(options.params, "params");
  const recorded = (args: Args) => {
    if (params) return Object.fromEntries(args.map((arg, i) => [params[i] ?? i, arg]));
    return args.length > 1 ? args : (args[0] ?? {});
  };
  return async function (...args): Promise<Awaited<Result>> {
    const reporter = reporterFor(plan);
    const call = () => run.apply(this, args);
    return await (reporter ? callTool(reporter, plan, recorded(args), call) : call());
  };
}

/** The worker that a tool's call belongs to. Throws if running it without one would skip a guard. */
function reporterFor({ tool, wanted }: ReturnType<typeof planTool>): Reporter | undefined {
  const guards = (reporter: Reporter) =>
    Boolean(wanted) || reporter.needsPermit(tool) || reporter.terms.requireSidecar;
  const inherited = acting.getStore();
  // Work that outlives its worker is still refused what that worker would have been.
  if (inherited?.attempt.closed && (inherited.cancel || guards(inherited))) return inherited;
  const reporter = currentReporter();
  if (reporter) return reporter;
  const why =
    "it was made outside its worker's async context. " +
    "Wrap the callback with AsyncResource.bind(), or use w.toolCall().";
  for (const each of running) {
    if (guards(each)) throw new Denied(`the call of ${tool} was denied: ${why}`, "no_worker");
    if (each.metered) warnOnce(`A call of ${tool} counts against no limit: ${why}`);
  }
  return undefined;
}

export function planTool(name: string, options: ToolCallOptions) {
  const { READ: read, WRITE: write, EXECUTE: execute } = pb.ActionType;
  const { action, timeoutMs, polling, preview } = options;
  const traits = create(pb.ToolTraitsSchema, {
    actionType: checkChoice(action, "action", { read, write, execute }),
    timeoutMs: checkDuration(timeoutMs, "timeoutMs"),
    polling: Boolean(polling),
    previewFields: checkNames(preview ?? [], "preview"),
  });
  return {
    tool: toName(name) || "unnamed",
    traits: action || timeoutMs || polling || preview ? traits : undefined,
    wanted: checkPermit(options),
    path: toText(options.path),
    turn: Number(toCount(options.turn, "turn", 2 ** 32 - 1)),
    contextDigest: toName(options.contextDigest),
  };
}

export async function callTool<Result>(
  reporter: Reporter,
  { tool, traits, wanted, path, turn, contextDigest }: ReturnType<typeof planTool>,
  args: unknown,
  run: (call: ToolCall) => Result,
): Promise<Awaited<Result>> {
  const callId = reporter.newCallId();
  const argsJson = toJson(args);
  const admission = admit(reporter, { callId, tool, argsJson, contextDigest, traits }, wanted);
  if (admission) await admission;
  reporter.emit({
    case: "toolStarted",
    value: { callId, tool, argsJson, contextDigest, traits, path, turn },
  });
  const began = performance.now();
  let failure: ErrorFields | undefined;
  const call: ToolCall = { fail: (error) => void (failure = errorFields(error)) };
  return await runToEnd(
    () => run(call),
    (ending) => {
      if ("error" in ending) call.fail(ending.error);
      const end = {
        callId,
        tool,
        durationUs: microsecondsSince(began),
        resultJson: "result" in ending ? toJson(ending.result) : "",
        costMicroUsd: toMicroUsd(call.costUsd),
      };
      reporter.emit(
        failure
          ? { case: "toolFailed", value: Object.assign(end, failure) }
          : {
              case: "toolCompleted",
              value: Object.assign(end, {
                bytesWritten: toCount(call.bytesWritten, "bytesWritten"),
              }),
            },
      );
    },
  );
}

export async function callModel<Result>(
  reporter: Reporter,
  name: string,
  options: ModelCallOptions,
  run: (call: ModelCall) => Result,
): Promise<Awaited<Result>> {
  const wanted = checkPermit(options);
  const callId = reporter.newCallId();
  const model = toName(name);
  const admission = admit(reporter, { callId }, wanted);
  if (admission) await admission;
  reporter.emit({ case: "modelStarted", value: { callId, model, prompt: toText(options.prompt) } });
  const began = performance.now();
  const end = create(pb.ModelEndedSchema, { callId, step: toName(options.step), usage: { model } });
  const call: ModelCall = {
    usage: (usage) => void (end.usage = usageMessage(usage, model)),
    reply: (text) => void (end.reply = toText(text)),
  };
  return await runToEnd(
    () => run(call),
    (ending) => {
      if ("error" in ending) {
        const { errorType, message } = errorFields(ending.error);
        end.error = `${errorType}: ${message}`;
      }
      reporter.emit({
        case: "modelEnded",
        value: { ...end, durationUs: microsecondsSince(began) },
      });
    },
  );
}

export function usageMessage(usage: Usage | undefined, model = ""): pb.Usage {
  const given = toCount(usage?.inputTokens, "inputTokens");
  const cacheReadTokens = toCount(usage?.cacheReadTokens, "cacheReadTokens");
  const written = toCount(usage?.cacheWriteTokens, "cacheWriteTokens");
  const cacheWrite1hTokens = toCount(usage?.cacheWrite1hTokens, "cacheWrite1hTokens");
  const cacheWriteTokens = written > cacheWrite1hTokens ? written : cacheWrite1hTokens;
  const uncached = usage?.inclusive ? given - cacheReadTokens - cacheWriteTokens : given;
  return create(pb.UsageSchema, {
    model: toName(usage?.model ?? model),
    inputTokens: uncached > 0 ? uncached : 0n,
    cacheReadTokens,
    cacheWriteTokens,
    cacheWrite1hTokens,
    serviceTier: toName(usage?.serviceTier ?? ""),
    provider: toName(usage?.provider ?? ""),
    estimated: Boolean(usage?.estimated),
    outputTokens: toCount(usage?.outputTokens, "outputTokens"),
    costMicroUsd: toMicroUsd(usage?.costUsd),
  });
}

/** The permit that these options ask for, if any. */
function checkPermit({ permit, approval, reserveUsd, reserveTokens }: PermitOptions) {
  if (!permit && (approval ?? reserveUsd ?? reserveTokens) === undefined) return undefined;
  const { SUPERVISOR: supervisor, PERSON: person } = pb.Approval;
  return {
    approval: checkChoice(approval, "approval", { supervisor, person }),
    reserveMicroUsd: checkDollars(reserveUsd, "reserveUsd"),
    reserveTokens: checkCount(reserveTokens, "reserveTokens"),
  };
}

function microsecondsSince(began: number): bigint {
  return BigInt(Math.ceil((performance.now() - began) * 1000) || 1);
}
