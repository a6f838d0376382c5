// Turns the conformance suite's commands into calls of the public API. See docs/protocol.md.

import { once } from "node:events";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import * as roundabout from "../src/index.js";
import { timeouts } from "../src/reporter.js";

interface Command {
  op: string;
  id: string;
  task: string;
  name: string;
  text: string;
  kind: string;
  model: string;
  target: string;
  reason: string;
  labels?: Record<string, string>;
  grants?: string[];
  options?: string[];
  budget_usd?: number;
  max_calls?: number;
  fraction?: number;
  timeout?: number;
  input_tokens?: number;
  output_tokens?: number;
  cache_read_tokens?: number;
  cache_write_tokens?: number;
  cache_write_1h_tokens?: number;
  service_tier?: string;
  provider?: string;
  estimated?: boolean;
  require_sidecar?: boolean;
  calls?: number;
  cost_usd?: number;
  reserve_usd?: number;
  partial?: boolean;
  receipt?: boolean;
  permit?: boolean;
  hangs?: boolean;
  force?: boolean;
  call?: string;
  wake_on_trouble?: boolean;
  skip_last?: boolean;
  approval?: "supervisor" | "person";
  decide?: roundabout.Decision;
  error?: string;
  deny?: string;
  args?: unknown;
  result?: unknown;
  value?: unknown;
}

const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
let lastRequest: roundabout.OpenRequest | undefined;
let lastChild: roundabout.Child | undefined;
let lastProblems: string[] = [];
let release: (() => Promise<object>) | undefined;

async function read(): Promise<Command | undefined> {
  const line = await lines.next();
  if (line.done) return undefined;
  return JSON.parse(line.value, (_, value: { $int?: string } | null) =>
    value?.$int ? BigInt(value.$int) : value,
  ) as Command;
}

function reply(fields: object = {}): void {
  console.log(
    JSON.stringify(fields, (_, value: unknown) =>
      typeof value === "bigint" ? { $int: String(value) } : (value ?? null),
    ),
  );
}

function describe(error: unknown): object {
  if (error instanceof roundabout.Denied) return { error: "denied", rule: error.rule };
  if (error instanceof roundabout.Expired) return { error: "expired" };
  if (error instanceof roundabout.Cancelled) return { error: "cancelled" };
  if (error instanceof roundabout.Interrupted)
    return { error: "interrupted", reason: error.reason };
  if (error instanceof roundabout.Refused) return { error: "refused", code: error.code };
  return { error: String(error) };
}

/** Carries out commands until an `end`, which it returns. */
async function serve(): Promise<Command | undefined> {
  for (;;) {
    const command = await read();
    if (!command || command.op === "end") return command;
    reply(await carryOut(command).catch(describe));
  }
}

function optionsOf({ id, name, labels, grants, budget_usd, max_calls, require_sidecar }: Command) {
  const limits = { budgetUsd: budget_usd, maxCalls: max_calls };
  return { workerId: id, name, labels, grants, ...limits, requireSidecar: require_sidecar };
}

function usageOf(command: Command): roundabout.Usage {
  return {
    model: command.model,
    inputTokens: command.input_tokens,
    outputTokens: command.output_tokens,
    cacheReadTokens: command.cache_read_tokens,
    cacheWriteTokens: command.cache_write_tokens,
    cacheWrite1hTokens: command.cache_write_1h_tokens,
    serviceTier: command.service_tier,
    provider: command.provider,
    estimated: command.estimated,
    costUsd: command.cost_usd,
  };
}

function hang(signal?: AbortSignal): Promise<void> {
  return sleep(600_000, undefined, { signal });
}

async function callModels(w: roundabout.Worker, command: Command): Promise<object> {
  for (let made = 0; made < (command.calls ?? 1); made++) {
    await w.modelCall(command.model, async (call) => {
      call.usage(usageOf(command));
      if (command.hangs) await hang(call.signal);
    });
  }
  return {};
}

async function runWorker(command: Command): Promise<undefined> {
  let entered = false;
  const running = roundabout.worker(command.task, optionsOf(command), async (w) => {
    entered = true;
    reply({ checkpoint: w.lastCheckpoint });
    const end = await serve();
    if (end?.error !== undefined) throw new Error(end.error);
    if (end?.partial) w.markPartial();
    return end?.value;
  });
  await running.catch((error: unknown) => {
    if (!entered) throw error;
  });
}

async function runTool(command: Command): Promise<object> {
  const { name, permit, approval, reserve_usd: reserveUsd } = command;
  const failure = new Error(command.error);
  const run: (args: unknown) => unknown = () => {
    if (command.error !== undefined) throw failure;
    return command.hangs ? hang(roundabout.current()?.signal) : command.result;
  };
  const call = roundabout.tool(name, run, { permit, approval, reserveUsd });
  await call(command.args).catch((error: unknown) => {
    if (error !== failure) throw error;
  });
  return { ran: true };
}

/** Resolves once the tool's code is running. */
function begin({ name }: Command): Promise<object> {
  return new Promise((began) => {
    let letGo: (result: string) => void;
    const late = new Promise((resolve) => (letGo = resolve));
    const code = () => {
      began({});
      return late;
    };
    const outcome = roundabout
      .tool(name, code)()
      .then(() => ({ ran: true }), describe);
    release = () => {
      letGo("late");
      return outcome;
    };
  });
}

async function nextMessage(w: roundabout.Worker, kind: string): Promise<object> {
  for await (const message of w.receive()) {
    const worker_id = message.workerId;
    if (message.kind === "steer" && kind === "steer") return { worker_id, text: message.text };
    if (message.kind === "ending" && kind === "ending") {
      return { worker_id, status: message.outcome.status, value: message.outcome.value };
    }
    if ("request" in message && kind === message.kind) {
      lastRequest = message.request;
      return { worker_id, text: lastRequest.text };
    }
  }
  throw new Error("the worker has ended");
}

async function supervise(command: Command, timeoutMs?: number): Promise<object> {
  const { target, decide } = command;
  const decisions = [decide];
  const onCheckIn = ({ state }: roundabout.CheckIn) =>
    state === "not_started" ? "wait" : decisions.pop();
  const outcome = await roundabout.supervise(target, {
    timeoutMs,
    wakeOnTrouble: command.wake_on_trouble,
    skip: command.skip_last ? lastProblems : [],
    ...(decide && { onCheckIn, checkInMs: 100 }),
  });
  lastRequest = outcome.request ?? lastRequest;
  lastProblems = outcome.problems.map(({ problemId }) => problemId);
  return describeOutcome(outcome);
}

function describeOutcome(outcome: roundabout.Outcome): object {
  const { status, value, message, request } = outcome;
  const problems = outcome.problems.map(({ workerId, kind }) => `${workerId} ${kind}`);
  return { status, value, message, question: request?.text, problems, text: outcome.render() };
}

async function carryOut(command: Command): Promise<object | undefined> {
  const timeoutMs = command.timeout && command.timeout * 1000;
  switch (command.op) {
    case "worker":
      return runWorker(command);
    case "tool":
      return runTool(command);
    case "begin":
      return begin(command);
    case "release":
      return release?.();
    case "supervise":
      return supervise(command, timeoutMs);
    case "answer":
      if (!lastRequest) throw new Error("nothing has been asked");
      if (command.deny !== undefined) await lastRequest.deny(command.deny);
      else if ("value" in command) await lastRequest.answer(command.value);
      else await lastRequest.approve();
      return {};
    case "cancel":
      await roundabout.cancel(command.target, command.reason, { force: command.force });
      return {};
    case "interrupt":
      await roundabout.interrupt(command.target, command.reason, { call: command.call });
      return {};
    case "limit":
      await roundabout.limit(command.target, { budgetUsd: command.budget_usd });
      return {};
    case "pause":
    case "resume":
    case "revoke":
      await roundabout[command.op](command.target, command.reason);
      return {};
    case "steer":
      await roundabout.steer(command.target, command.text);
      return {};
    case "flush":
      return { flushed: await roundabout.flush({ timeoutMs }) };
  }

  const w = roundabout.current();
  if (!w) throw new Error(`${command.op} needs a worker`);
  switch (command.op) {
    case "progress": {
      const receipt = w.progress(command.text, { fraction: command.fraction });
      if (command.receipt) await receipt.wait({ timeoutMs: 50_000 });
      return command.receipt ? { status: receipt.status } : {};
    }
    case "checkpoint":
      w.checkpoint(command.value);
      return {};
    case "usage":
      w.usage(usageOf(command));
      return {};
    case "model":
      return callModels(w, command);
    case "ask":
      return { value: await w.ask(command.text, { options: command.options, timeoutMs }) };
    case "spawn":
      lastChild = await w.spawn(command.task, optionsOf(command));
      return { env: lastChild.env({ inherit: false }) };
    case "retry":
      if (!lastChild) throw new Error("nothing was spawned");
      return describeOutcome(await w.retry(lastChild, () => undefined));
    case "message":
      return nextMessage(w, command.kind);
    case "await_cancel": {
      const { signal } = w;
      if (!signal.aborted) await once(signal, "abort");
      const { reason, superseded } = signal.reason as roundabout.Cancelled;
      return { reason, superseded };
    }
    default:
      throw new Error(`unknown op ${command.op}`);
  }
}

timeouts.openMs = timeouts.replyMs = 600_000;
await serve();
