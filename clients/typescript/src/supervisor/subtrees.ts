// Keeps track of the problems of the workers that a wait is on, and of their descendants.

import type * as pb from "../proto.js";
import { alertProblem, type Problem, problemId, problemsOf } from "./problems.js";
import { type Ref, toRef } from "./targets.js";

interface Node {
  readonly ref: Ref;
  parent?: Node;
  standing: Problem[];
  /** The last alert that was recorded for it since its report. */
  alert?: Problem;
  /** The alert by which the sidecar ended it. */
  fatal?: Problem;
  endingId?: string;
}

/** Records only say where to look. What stands is always read from a worker's report. */
export class Subtrees {
  readonly #nodes = new Map<string, Node>();
  readonly #changed = new Set<Node>();
  // Those with a problem, or with an interrupted call that may yet be left running.
  readonly #suspect = new Set<Node>();

  takeReport(worker?: pb.Worker): void {
    if (!worker?.ref) return;
    const node = this.#node(worker.ref);
    if (worker.parentId) node.parent = this.#node({ ...node.ref, workerId: worker.parentId });
    const cancel = worker.commands.find(({ kind }) => kind === "cancel");
    const bySidecar =
      worker.ending && (cancel ? cancel.actor === "sidecar" : worker.ending.inferred);
    node.standing = problemsOf(node.ref, worker);
    node.endingId = bySidecar ? problemId(node.ref, "ended", worker.endedAtUs) : undefined;
    node.fatal = bySidecar ? (node.alert?.trouble ? node.alert : node.fatal) : undefined;
    node.alert = undefined;
    this.#changed.delete(node);
    if (node.standing.length || node.fatal) this.#suspect.add(node);
  }

  takeRecord(record: pb.Record): void {
    const { type, body } = record;
    const command = body.case === "command" ? body.value.kind.case : undefined;
    const node = this.#node(record);
    let below = node;
    for (const workerId of record.ancestors)
      below = below.parent = this.#node({ ...node.ref, workerId });
    if (body.case === "alert") node.alert = alertProblem(node.ref, body.value);
    if (command === "interrupt") this.#suspect.add(node);
    else if (
      node.alert ||
      command === "pause" ||
      body.case === "status" ||
      type === "worker_failed"
    )
      this.#changed.add(node);
  }

  /** For a worker that the sidecar no longer has. */
  forget(ref: Ref): void {
    const node = this.#node(ref);
    this.#changed.delete(node);
    this.#suspect.delete(node);
  }

  get changed(): Ref[] {
    return [...this.#changed].map(({ ref }) => ref);
  }

  /** Those that may have gained or lost a problem since their reports. */
  get doubtful(): Ref[] {
    return [...new Set([...this.#changed, ...this.#suspect])].map(({ ref }) => ref);
  }

  /** Of a worker and its descendants, trouble first. */
  problems(ref: Ref): Problem[] {
    const top = this.#node(ref);
    const isPause = ({ kind }: Problem) => kind === "paused";
    const found = [...this.#suspect].flatMap((node) => {
      // The worker's own outcome says why it ended.
      if (node === top) return node.standing;
      let above = node.parent;
      while (above && above !== top) above = above.parent;
      if (!above) return [];
      // A pause is listed once, for the highest worker that it holds.
      const held = node.parent?.standing.some(isPause);
      return node.standing.filter((each) => !(held && isPause(each))).concat(node.fatal ?? []);
    });
    return found.sort((a, b) => Number(b.trouble) - Number(a.trouble));
  }

  /** The ids of what is trouble there. An ending that the sidecar caused counts too. */
  troubleIds(ref: Ref): string[] {
    const troubles = this.problems(ref).filter(({ trouble }) => trouble);
    return troubles.map((each) => each.problemId).concat(this.#node(ref).endingId ?? []);
  }

  #node(ref: Ref): Node {
    const key = `${ref.owner}/${ref.runId}/${ref.workerId}`;
    const node = this.#nodes.get(key) ?? { ref: toRef(ref), standing: [] };
    this.#nodes.set(key, node);
    return node;
  }
}
