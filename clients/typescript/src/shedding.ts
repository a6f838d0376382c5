// Chooses what to drop from a full buffer. Only events that were never sent are dropped.

import { create } from "@bufbuild/protobuf";
import type { Attempt } from "./attempt.js";
import { Entry, isCallEnd, isCallStart, leftRunning, tally } from "./entry.js";
import * as pb from "./proto.js";

const DETAIL = new Set(["note", "modelEnded", "omitted", "toolSelected"]);

/** Frees that many bytes, least important first. Events summed in an Omitted are not lost. */
export function shed(queue: Entry[], excessBytes: number): { kept: Entry[]; lost: number } {
  const target = sizeOf(queue) - excessBytes;
  const folded = foldDetail(queue, excessBytes);
  const stripped = stripCalls(folded, sizeOf(folded) - target);
  const kept = dropFinishedWorkers(stripped, sizeOf(stripped) - target);
  return { kept, lost: countEvents(stripped) - countEvents(kept) };
}

export function sizeOf(entries: Entry[]): number {
  return entries.reduce((bytes, entry) => bytes + entry.size, 0);
}

export function countEvents(entries: Entry[]): number {
  return entries.reduce((count, entry) => count + entry.events, 0);
}

/** Replaces the oldest notes and whole calls with one Omitted for each attempt. */
function foldDetail(entries: Entry[], excess: number): Entry[] {
  const { endOf, needed } = pairCalls(entries);
  const dropped = new Set<Entry>();
  for (const entry of entries) {
    if (excess <= 0) break;
    if (entry.sent || needed.has(entry)) continue;
    const end = endOf.get(entry);
    dropped.add(entry).add(end ?? entry);
    excess -= entry.size + (end?.size ?? 0);
  }

  const folds = new Map<Attempt, { total: pb.Omitted; last: Entry }>();
  for (const entry of entries.filter((each) => dropped.has(each))) {
    const total = folds.get(entry.attempt)?.total ?? create(pb.OmittedSchema);
    tally(total, entry);
    folds.set(entry.attempt, { total, last: entry });
  }
  return entries.flatMap((entry) => {
    if (!dropped.has(entry)) return entry;
    const fold = folds.get(entry.attempt);
    if (fold?.last !== entry) return [];
    return new Entry(entry.attempt, entry.seq, entry.timeMs, {
      case: "omitted",
      value: fold.total,
    });
  });
}

/** Pairs calls' starts with their ends, and finds entries that may not be dropped alone. */
function pairCalls(entries: Entry[]): { endOf: Map<Entry, Entry>; needed: Set<Entry> } {
  const endOf = new Map<Entry, Entry>();
  const needed = new Set<Entry>();
  const openCalls = new Map<string, Entry>();
  // Only the latest checkpoint and the latest count of waits are needed.
  const latest = new Map<string, Entry>();
  for (const entry of entries) {
    const { attempt, body } = entry;
    // A later event names these calls, so their starts must arrive.
    for (const callId of leftRunning(body)) {
      const start = openCalls.get(attempt.id + callId);
      if (start) needed.add(start);
    }
    if (isCallStart(body)) {
      openCalls.set(attempt.id + body.value.callId, entry);
    } else if (isCallEnd(body) && body.value.callId) {
      needed.add(entry);
      const start = openCalls.get(attempt.id + body.value.callId);
      openCalls.delete(attempt.id + body.value.callId);
      if (start) endOf.set(start, entry);
    } else if (body.case === "waiting" || (body.case === "note" && body.value.checkpointJson)) {
      latest.set(attempt.id + body.case, entry);
    } else if (body.case === "idle" ? entry.seq === attempt.lastSeq : !DETAIL.has(body.case)) {
      needed.add(entry);
    }
  }
  for (const entry of [...openCalls.values(), ...latest.values()]) needed.add(entry);
  return { endOf, needed };
}

/** Removes payloads from call starts and ends that cannot be dropped. */
function stripCalls(entries: Entry[], excess: number): Entry[] {
  return entries.map((entry) => {
    const isCall = isCallStart(entry.body) || isCallEnd(entry.body);
    if (excess <= 0 || entry.sent || !isCall) return entry;
    const stripped = entry.withoutPayloads();
    excess -= entry.size - stripped.size;
    return stripped;
  });
}

/** The last resort: drops the oldest finished workers whose start was never sent. */
function dropFinishedWorkers(entries: Entry[], excess: number): Entry[] {
  if (excess <= 0) return entries;
  const sizes = new Map<Attempt, number>();
  for (const { attempt, size } of entries) sizes.set(attempt, (sizes.get(attempt) ?? 0) + size);
  const dropped = new Set<Attempt>();
  for (const { attempt, body, sent } of entries) {
    if (excess > 0 && body.case === "started" && !sent && attempt.closed) {
      dropped.add(attempt);
      excess -= sizes.get(attempt) ?? 0;
    }
  }
  return entries.filter((entry) => !dropped.has(entry.attempt));
}
