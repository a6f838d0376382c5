import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { cost, count, duration } from "../src/format.js";

const formats = JSON.parse(
  readFileSync(new URL("../../../../conformance/formats.json", import.meta.url), "utf8"),
) as {
  duration: [number, string][];
  cost: [number, number, string][];
  count: [number, string, string][];
};

test("durations, money and counts have the forms that every SDK uses", () => {
  for (const [seconds, text] of formats.duration) assert.equal(duration(seconds * 1000), text);
  for (const [usd, unpriced, text] of formats.cost) assert.equal(cost(usd, unpriced), text);
  assert.deepEqual([cost(1.2, 0, 1), cost(1.2, 1, 1)], ["~$1.20", "at least ~$1.20"]);
  for (const [number, noun, text] of formats.count) assert.equal(count(number, noun), text);
});
