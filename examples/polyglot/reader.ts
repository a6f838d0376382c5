// Reads a log that has no end, until it is cancelled.

import { setTimeout as sleep } from "node:timers/promises";
import { Cancelled, tool, worker } from "roundabout-client";

const log = process.argv[2];

try {
  // Its ids and grants come from the environment that the lead gave it.
  await worker(`Read the ${log} log`, async (w) => {
    const readPage = tool("read_page", ({ page }: { page: number }) =>
      sleep(100, `page ${page} of the ${log} log`, { signal: w.signal }),
    );
    for (let page = 1; ; page++) {
      await readPage({ page });
      w.checkpoint({ pages: page });
    }
  });
} catch (error) {
  if (!(error instanceof Cancelled)) throw error;
  console.log(`[TypeScript] ${log} stopped: ${error.reason}`);
}
