import assert from "node:assert/strict";
import { test } from "node:test";
import { fit } from "../src/supervisor/text.js";
import { errorFields, fromJson, toJson, toName } from "../src/values.js";

const sent = (value: unknown) => fromJson(toJson(value));

test("large integers are exact in both directions, and digits elsewhere are left alone", () => {
  const value = {
    big: -(2n ** 80n),
    safe: 2 ** 53 - 1,
    text: '\\" 12345678901234567890',
    x: 0.1 + 0.2,
  };
  assert.deepEqual(sent(value), value);
  assert.equal(toJson(9007199254740993n), "9007199254740993");
});

test("what JSON cannot hold is described", () => {
  const cycle: unknown[] = [];
  cycle.push(cycle);
  const { proxy, revoke } = Proxy.revocable({}, {});
  revoke();
  assert.deepEqual(
    sent([
      NaN,
      "a\ud800",
      Buffer.from("key"),
      new Set([1]),
      new Date(0),
      cycle,
      proxy,
      Symbol("s"),
    ]),
    [
      "NaN",
      "a\ufffd",
      "key",
      [1],
      "1970-01-01T00:00:00.000Z",
      ["<cycle>"],
      "<unprintable>",
      "Symbol(s)",
    ],
  );
});

test("keys that collide are all kept", () => {
  assert.deepEqual(sent(new Map<unknown, string>().set(1, "a").set("1", "b")), {
    1: "a",
    "1_": "b",
  });
});

test("nesting stops at 64 levels", () => {
  let value: unknown = 1;
  for (let depth = 0; depth < 100_000; depth++) value = [value];
  assert.equal(toJson(value), `${"[".repeat(64)}"<too deep>"${"]".repeat(64)}`);
});

test("a value too large for a message keeps its structure, head and tail", () => {
  const { log } = sent({ log: `head${"x".repeat(16 << 20)}tail` }) as { log: string };
  assert.match(log, /^headx+\[\d+ characters cut]x+tail$/);
});

test("a name is cut between characters", () => {
  assert.equal(toName(`a${"😀".repeat(100)}`), `a${"😀".repeat(63)}`);
});

test("an error is known by its class, and anything may be thrown", () => {
  class QuotaError extends Error {}
  assert.equal(errorFields(new QuotaError("full")).errorType, "QuotaError");
  assert.deepEqual(errorFields({ code: 7 }), { errorType: "Error", message: "{ code: 7 }" });
});

test("rendered text never exceeds its room, and short lines stay whole", () => {
  const lines = ["x".repeat(500), "short", "😀".repeat(500)];
  for (let room = 0; room < 200; room++) assert.ok(fit(lines, room).length <= room);
  assert.equal(fit(lines, 200).split("\n")[1], "short");
});

test("the text of a huge value is bounded by what is kept", () => {
  const huge = [
    Buffer.alloc(100 << 20, "x"),
    new Float32Array(25 << 20),
    new Array<string>(1000).fill("x".repeat(10 << 20)),
  ];
  const [bytes, numbers, shared] = huge.map(toJson);
  assert.match(bytes ?? "", /^"x{131072}\[104595456 bytes cut]x{131072}"$/);
  assert.ok(numbers?.endsWith(',0,"<25214400 more items>"]'));
  assert.ok(shared && shared.length < 1 << 20);
});
