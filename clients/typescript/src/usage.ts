// What a model call used.

import { create } from "@bufbuild/protobuf";
import { isMeasured } from "./entry.js";
import * as pb from "./proto.js";
import { toCount, toMicroUsd, toName } from "./values.js";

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

/** What was used beyond the figures that were reported earlier. */
export function usedSince(now: pb.Usage, earlier: pb.Usage): pb.Usage {
  if (!isMeasured(earlier)) return now;
  const more = (a: bigint, b: bigint) => (a > b ? a - b : 0n);
  const { costMicroUsd: cost } = now;
  return {
    ...now,
    inputTokens: more(now.inputTokens, earlier.inputTokens),
    cacheReadTokens: more(now.cacheReadTokens, earlier.cacheReadTokens),
    cacheWriteTokens: more(now.cacheWriteTokens, earlier.cacheWriteTokens),
    cacheWrite1hTokens: more(now.cacheWrite1hTokens, earlier.cacheWrite1hTokens),
    outputTokens: more(now.outputTokens, earlier.outputTokens),
    // The sidecar priced the earlier part if that had no cost, so it must price the rest too.
    costMicroUsd:
      cost === undefined || earlier.costMicroUsd === undefined
        ? undefined
        : more(cost, earlier.costMicroUsd) || undefined,
  };
}
