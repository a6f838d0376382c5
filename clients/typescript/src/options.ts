// Validates the caller's options. Unlike an agent's data, which is coerced, a bad one throws.

import { randomBytes } from "node:crypto";
import { inspect } from "node:util";
import { create } from "@bufbuild/protobuf";
import * as pb from "./proto.js";
import { exceeds, toName, toText } from "./values.js";

/** Ceilings for a worker and its descendants together. */
export interface Limits {
  budgetUsd?: number;
  maxTokens?: number;
  maxTurns?: number;
  maxCalls?: number;
  /** For each attempt. */
  timeoutMs?: number;
}

export interface SpawnOptions extends Limits {
  workerId?: string;
  /** The sort of worker, such as "researcher". Policy is set by name, so keep names few. */
  name?: string;
  labels?: Record<string, string>;
  /** The tools, or policy's grant sets, that it may call. */
  grants?: readonly string[];
  /** Refuse its calls, and its descendants', while no sidecar can be reached. */
  requireSidecar?: boolean;
}

export interface WorkerOptions extends SpawnOptions {
  owner?: string;
  runId?: string;
  parentId?: string;
  subscribe?: Subscription;
}

/** Which records of its subtree a worker receives. The lists are globs; exclusion wins. */
export interface Subscription {
  /** 0 for its own, 1 (the default) for its children's too, -1 for all. */
  depth?: number;
  verbosity?: "summary" | "detailed" | "full";
  includeTypes?: readonly string[];
  excludeTypes?: readonly string[];
  includeTools?: readonly string[];
  excludeTools?: readonly string[];
}

export interface Identity {
  readonly owner: string;
  readonly runId: string;
  readonly workerId: string;
  readonly parentId: string;
}

export function randomId(prefix = ""): string {
  return prefix + randomBytes(8).toString("hex");
}

export function invalid(option: string, expected: string, value: unknown): TypeError {
  return new TypeError(`${option} must be ${expected}, not ${inspect(value)}`);
}

/** Fills in missing ids from the enclosing worker, or else from the environment. */
export function identify(options: WorkerOptions, enclosing?: Identity): Identity {
  let owner = checkId(options.owner, "owner");
  let runId = checkId(options.runId, "runId");
  let workerId = checkId(options.workerId, "workerId");
  let parentId = checkId(options.parentId, "parentId");
  if (enclosing) {
    owner ??= enclosing.owner;
    runId ??= enclosing.runId;
    if (owner === enclosing.owner && runId === enclosing.runId) parentId ??= enclosing.workerId;
  } else {
    owner ??= idFromEnvironment("ROUNDABOUT_OWNER");
    const inheritedRun = idFromEnvironment("ROUNDABOUT_RUN_ID");
    runId ??= inheritedRun;
    if (!inheritedRun || runId === inheritedRun) {
      parentId ??= idFromEnvironment("ROUNDABOUT_PARENT_ID");
      workerId ??= claimWorkerId();
    }
  }
  if (workerId && workerId === parentId)
    throw new TypeError(`${workerId} cannot be its own parent`);
  return {
    owner: owner ?? "",
    runId: runId ?? randomId("r-"),
    workerId: workerId ?? randomId("w-"),
    parentId: parentId ?? "",
  };
}

/** Reads and unsets the variable: a second worker with that id would supersede the first. */
function claimWorkerId(): string | undefined {
  const workerId = idFromEnvironment("ROUNDABOUT_WORKER_ID");
  delete process.env.ROUNDABOUT_WORKER_ID;
  return workerId;
}

function idFromEnvironment(variable: string): string | undefined {
  return checkId(process.env[variable] || undefined, variable);
}

export function checkId(id: unknown, option: string): string | undefined {
  if (id === undefined || (typeof id === "string" && /^[\w.:-]{1,128}$/.test(id))) return id;
  throw invalid(option, "1 to 128 characters of A-Za-z0-9_.:-", id);
}

export function numberFromEnvironment(variable: string, otherwise: number): number {
  const number = Number(process.env[variable] || otherwise);
  if (number >= 0 && number <= 1e15) return number;
  throw invalid(variable, "a number, 0 or more", process.env[variable]);
}

/** The fields that Started and Spawned share. */
export function checkAssignment(task: string, options: SpawnOptions) {
  return {
    task: toText(task),
    name: toName(options.name),
    labels: checkLabels(options.labels ?? {}),
    limits: checkLimits(options),
    grants: options.grants && { names: checkNames(options.grants, "grants", 1024) },
  };
}

export function checkLimits(limits: Limits): pb.Limits {
  return create(pb.LimitsSchema, {
    costMicroUsd: checkDollars(limits.budgetUsd, "budgetUsd"),
    tokens: checkCount(limits.maxTokens, "maxTokens"),
    turns: checkCount(limits.maxTurns, "maxTurns"),
    calls: checkCount(limits.maxCalls, "maxCalls"),
    timeoutMs: checkDuration(limits.timeoutMs, "timeoutMs"),
  });
}

export function limitsFrom(limits?: pb.Limits): Limits {
  const scaled = (value?: bigint, unit = 1) => (value === undefined ? value : Number(value) / unit);
  return {
    budgetUsd: scaled(limits?.costMicroUsd, 1e6),
    maxTokens: scaled(limits?.tokens),
    maxTurns: scaled(limits?.turns),
    maxCalls: scaled(limits?.calls),
    timeoutMs: scaled(limits?.timeoutMs),
  };
}

export function checkSubscription(chosen: Subscription): pb.Filter {
  const { depth = 1, verbosity = "summary" } = chosen;
  if (depth !== (depth | 0) || depth < -1) throw invalid("depth", "a whole number, or -1", depth);
  const { SUMMARY: summary, DETAILED: detailed, FULL: full } = pb.Verbosity;
  return create(pb.FilterSchema, {
    depth,
    verbosity: checkChoice(verbosity, "verbosity", { summary, detailed, full }),
    includeTypes: checkNames(chosen.includeTypes ?? [], "includeTypes"),
    excludeTypes: checkNames(chosen.excludeTypes ?? [], "excludeTypes"),
    includeTools: checkNames(chosen.includeTools ?? [], "includeTools"),
    excludeTools: checkNames(chosen.excludeTools ?? [], "excludeTools"),
  });
}

export function checkFlag(flag: unknown, option: string): boolean {
  if (flag === undefined || typeof flag === "boolean") return flag ?? false;
  throw invalid(option, "true or false", flag);
}

export function checkChoice<T>(
  choice: string | undefined,
  option: string,
  choices: Record<string, T>,
): T | undefined {
  if (choice === undefined) return undefined;
  if (Object.hasOwn(choices, choice)) return choices[choice];
  throw invalid(option, `one of ${Object.keys(choices).join(", ")}`, choice);
}

export function checkNames(names: unknown, option: string, most = 64, longest = 256): string[] {
  const isName = (name: unknown) => typeof name === "string" && name && !exceeds(name, longest);
  if (Array.isArray(names) && names.length <= most && names.every(isName)) return names.map(toText);
  throw invalid(option, `a list of up to ${most} strings, each of 1 to ${longest} bytes`, names);
}

function checkLabels(labels: object): Record<string, string> {
  checkNames(Object.keys(labels), "the keys of labels");
  const pairs = Object.entries(labels).map(([key, value]: [string, unknown]) => {
    if (typeof value === "string" && !exceeds(value, 1024))
      return [toText(key), toText(value)] as const;
    throw invalid(`labels.${key}`, "a string of up to 1024 bytes", value);
  });
  return Object.fromEntries(pairs);
}

export function checkDollars(dollars: unknown, option: string): bigint | undefined {
  if (dollars === undefined) return undefined;
  if (isWithin(dollars, 1e9)) return BigInt(Math.round(dollars * 1e6));
  throw invalid(option, "a number from 0 to 1e9", dollars);
}

export function checkCount(count: unknown, option: string): bigint | undefined {
  if (count === undefined) return undefined;
  if (isWithin(count, 1e15) && Number.isInteger(count)) return BigInt(count);
  throw invalid(option, "a whole number from 0 to 1e15", count);
}

export function checkDuration(ms: unknown, option: string): bigint | undefined {
  if (ms === undefined) return undefined;
  if (isWithin(ms, 1e12) && ms > 0) return BigInt(Math.ceil(ms));
  throw invalid(option, "milliseconds, above 0 and up to 1e12", ms);
}

/** For a wait, which may be 0 or Infinity. */
export function checkWait(ms: unknown): number {
  if (isWithin(ms, Infinity)) return ms;
  throw invalid("timeoutMs", "milliseconds, 0 or more", ms);
}

function isWithin(value: unknown, highest: number): value is number {
  return typeof value === "number" && value >= 0 && value <= highest;
}
