// Prints the microseconds that an emit takes from the agent's thread, against the sidecar at
// ROUNDABOUT_ADDRESS. Encoding batches and reading receipts happen on that thread too, so the
// figure is all the time that its event loop is busy until the last receipt, by the event.

import { flush, tool, worker } from "../src/index.js";

const ROUNDS = 7;
const CALLS = 1000;

const search = tool("search", ({ query }: { query: string }) => ({ query, hits: 3 }));

const costs = await worker("Measure an emit", async () => {
  const rounds = [];
  for (let round = 0; round < ROUNDS; round++) {
    const before = performance.eventLoopUtilization();
    for (let call = 0; call < CALLS; call++) await search({ query: `page ${round}.${call}` });
    if (!(await flush({ timeoutMs: 30_000 }))) throw new Error("The sidecar did not take them all");
    // Each call is two events.
    rounds.push((performance.eventLoopUtilization(before).active * 1000) / (2 * CALLS));
  }
  return rounds;
});
console.log(costs.sort((a, b) => a - b)[ROUNDS >> 1]?.toFixed(1));
