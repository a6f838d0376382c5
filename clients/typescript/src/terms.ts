// What a parent passes to a child, so that it holds even if the sidecar never had the spawn.

import { create } from "@bufbuild/protobuf";
import {
  type checkAssignment,
  checkCount,
  checkFlag,
  checkNames,
  type Identity,
  invalid,
  type SpawnOptions,
} from "./options.js";
import * as pb from "./proto.js";
import { toName } from "./values.js";

/** Names of tools. Undefined means any tool. */
export type Grants = readonly string[] | undefined;

export interface ChildTerms {
  name: string;
  limits: pb.Limits;
  /** The names that were asked for, which may be those of grant sets. */
  grants: Grants;
  /** The tools that need no permit until the sidecar sends terms. */
  held: Grants;
  /** Grants that the client must enforce, because the start cannot carry them beside its own. */
  ceiling?: Grants;
  requireSidecar: boolean;
}

// Each limit's key in ROUNDABOUT_TERMS, and its field.
const LIMITS = [
  ["cost_micro_usd", "costMicroUsd"],
  ["tokens", "tokens"],
  ["turns", "turns"],
  ["calls", "calls"],
  ["timeout_ms", "timeoutMs"],
] as const;

export function narrowest(one: Grants, other: Grants): Grants {
  return one && other ? one.filter((tool) => other.includes(tool)) : (one ?? other);
}

export function askedFor(
  { name, limits, grants }: ReturnType<typeof checkAssignment>,
  options: SpawnOptions,
): ChildTerms {
  const requireSidecar = checkFlag(options.requireSidecar, "requireSidecar");
  return { name, limits, grants: grants?.names, held: grants?.names, requireSidecar };
}

export function hasLimit(limits: pb.Limits): boolean {
  return LIMITS.some(([, field]) => limits[field] !== undefined);
}

export function limitsSpend(limits: pb.Limits): boolean {
  return hasLimit({ ...limits, timeoutMs: undefined });
}

/** A child's own options can only make the terms that it was given stricter. */
export function stricter(own: ChildTerms, given: Partial<ChildTerms> = {}): ChildTerms {
  const limits = { ...own.limits };
  for (const [, field] of LIMITS) {
    const limit = given.limits?.[field];
    if (limit !== undefined && limit <= (limits[field] ?? limit)) limits[field] = limit;
  }
  // Only the sidecar can expand a grant set, so two lists of names cannot be merged here.
  const fits = own.grants?.every((name) => given.grants?.includes(name)) ?? true;
  return {
    name: given.name || own.name,
    limits,
    grants: own.grants ?? given.grants,
    held: narrowest(own.held, given.held),
    ceiling: fits ? undefined : given.grants,
    requireSidecar: own.requireSidecar || Boolean(given.requireSidecar),
  };
}

export function toEnvironment(terms: ChildTerms): Record<string, string> {
  const limits = LIMITS.flatMap(([key, field]) => {
    const limit = terms.limits[field];
    return limit === undefined ? [] : [[key, Number(limit)] as const];
  });
  const held = terms.held ? JSON.stringify(terms.held) : "";
  const grants = JSON.stringify(terms.grants) === held ? undefined : terms.grants;
  return {
    ROUNDABOUT_GRANTS: held,
    ROUNDABOUT_TERMS: JSON.stringify({
      name: terms.name,
      limits: Object.fromEntries(limits),
      grants,
    }),
    ...(terms.requireSidecar && { ROUNDABOUT_REQUIRE_SIDECAR: "1" }),
  };
}

/** The terms in this process's environment. Only the worker `spawnedId` takes the name. */
export function fromEnvironment(
  { workerId, parentId }: Identity,
  spawnedId: string | undefined,
): Partial<ChildTerms> {
  if (!parentId || parentId !== process.env.ROUNDABOUT_PARENT_ID) return {};
  const held = readJson("ROUNDABOUT_GRANTS", "a JSON list of names", (names) =>
    checkNames(names, "grants", Infinity),
  );
  const terms = readJson("ROUNDABOUT_TERMS", "a JSON object of a name and limits", parseTerms);
  return {
    held,
    grants: terms?.grants ?? held,
    limits: terms?.limits,
    name: workerId === spawnedId ? terms?.name : "",
  };
}

export function environmentRequiresSidecar(): boolean {
  const text = process.env.ROUNDABOUT_REQUIRE_SIDECAR || "0";
  if (text !== "0" && text !== "1") throw invalid("ROUNDABOUT_REQUIRE_SIDECAR", "1 or 0", text);
  return text === "1";
}

function readJson<T>(variable: string, expected: string, parse: (value: unknown) => T) {
  const text = process.env[variable];
  try {
    return text ? parse(JSON.parse(text)) : undefined;
  } catch {
    throw invalid(variable, expected, text);
  }
}

function parseTerms(value: unknown): Pick<ChildTerms, "name" | "limits" | "grants"> {
  const { name = "", limits: given = {}, grants } = checkObject(value);
  if (typeof name !== "string") throw invalid("name", "a string", name);
  const limits = create(pb.LimitsSchema);
  for (const [key, field] of LIMITS) {
    limits[field] = checkCount(checkObject(given)[key] ?? undefined, key);
  }
  return {
    name: toName(name),
    limits,
    grants: grants ? checkNames(grants, "grants", Infinity) : undefined,
  };
}

function checkObject(value: unknown): Record<string, unknown> {
  if (typeof value === "object" && value && !Array.isArray(value)) return { ...value };
  throw invalid("terms", "an object", value);
}
