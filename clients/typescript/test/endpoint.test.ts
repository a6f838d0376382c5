import assert from "node:assert/strict";
import { test } from "node:test";
import { readEndpoint } from "../src/endpoint.js";

test("an address is HOST:PORT or unix:PATH", () => {
  for (const good of ["[::1]:7411", "unix:/run/sidecar.sock"])
    assert.equal(readEndpoint(good).address, good);
  for (const bad of ["http://127.0.0.1:7411", "127.0.0.1"])
    assert.throws(() => readEndpoint(bad), /neither HOST:PORT/);
});
