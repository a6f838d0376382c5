// Converts any value to text or JSON that can be sent. Nothing that encodes may throw.

import { randomUUID } from "node:crypto";
import { inspect, types } from "node:util";
import { warn } from "./errors.js";

// The sidecar redacts and then cuts, so that no cut exposes half a secret. We cut only what would
// not fit in a message, and keep far more than it will, so that our cut is never the one stored.
const MAX_JSON_BYTES = 15 << 20;
const MAX_TEXT_BYTES = 7 << 20;
const KEPT_CHARS = 256 << 10;

const MAX_NAME_BYTES = 256;
const MAX_DEPTH = 64;
const MAX_ITEMS = 1_000_000;
// The sidecar cannot parse a longer integer.
const BIGINT_BOUND = 10n ** 4300n;

/** Strict JSON. What JSON cannot hold becomes a string that describes it. */
export function toWholeJson(value: unknown): string {
  return new Encoder().encode(value);
}

/** The same, cut if it would not fit in a message. Undefined is absent. */
export function toJson(value: unknown): string {
  if (value === undefined) return "";
  const json = new Encoder(MAX_JSON_BYTES).encode(value);
  if (!exceeds(json, MAX_JSON_BYTES)) return json;
  // Keep the structure if we can: the sidecar finds secrets by their keys.
  const shorter = new Encoder(2 * KEPT_CHARS).encode(value);
  return exceeds(shorter, MAX_JSON_BYTES) ? quote(cut(shorter)) : shorter;
}

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/** Integers that a number cannot hold exactly become BigInts. Absent is undefined. */
export function fromJson(json: string): unknown {
  if (!json) return undefined;
  if (!/\d{16}/.test(json)) return JSON.parse(json);
  // Node 20 does not show a reviver the source text, so such integers pass as marked strings.
  const mark = randomUUID();
  const marked = json.replace(STRING_OR_NUMBER, (token) =>
    /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${mark}${token}"` : token,
  );
  return JSON.parse(marked, (_, value: unknown) =>
    typeof value === "string" && value.startsWith(mark) ? BigInt(value.slice(mark.length)) : value,
  );
}

export function toText(value: unknown): string {
  const text = describe(value);
  return (exceeds(text, MAX_TEXT_BYTES) ? cut(text) : text).toWellFormed();
}

/** A short label, such as the name of a tool or model. */
export function toName(value: unknown): string {
  const name = toText(value);
  if (!exceeds(name, MAX_NAME_BYTES)) return name;
  return name.slice(0, new TextEncoder().encodeInto(name, new Uint8Array(MAX_NAME_BYTES)).read);
}

/** A value out of range is logged, and treated as unknown. */
export function toNumber(value: unknown, what: string, highest: number): number | undefined {
  if (value === undefined || value === null) return undefined;
  const number = typeof value === "number" || typeof value === "bigint" ? Number(value) : NaN;
  if (number >= 0 && number <= highest) return number;
  warn(`Ignored ${what}=${toName(value)}: it must be a number from 0 to ${highest}`);
  return undefined;
}

export function toCount(value: unknown, what: string, highest = 1e11): bigint {
  return BigInt(Math.round(toNumber(value, what, highest) ?? 0));
}

export function toMicroUsd(dollars: unknown): bigint | undefined {
  const amount = toNumber(dollars, "costUsd", 1e5);
  return amount === undefined ? undefined : BigInt(Math.round(amount * 1e6));
}

export interface ErrorFields {
  errorType: string;
  message: string;
  traceback?: string;
}

export function errorFields(error: unknown): ErrorFields {
  try {
    if (isError(error)) {
      // Many subclasses never set a name.
      const type = error.name === "Error" ? error.constructor.name : error.name;
      return {
        errorType: toName(type) || "Error",
        message: toText(error.message),
        traceback: toText(error.stack),
      };
    }
  } catch {
    // One of its getters threw.
  }
  return { errorType: "Error", message: toText(error) };
}

export function exceeds(text: string, limitBytes: number): boolean {
  return text.length * 3 > limitBytes && Buffer.byteLength(text) > limitBytes;
}

function isError(value: unknown): value is Error {
  return value instanceof Error || types.isNativeError(value);
}

function describe(value: unknown): string {
  if (typeof value === "string") return value;
  try {
    return value === undefined ? "" : inspect(value, { breakLength: Infinity });
  } catch {
    return "<unprintable>";
  }
}

function cut(text: string): string {
  const excess = text.length - 2 * KEPT_CHARS;
  if (excess <= 0) return text;
  return `${text.slice(0, KEPT_CHARS)}[${excess} characters cut]${text.slice(-KEPT_CHARS)}`;
}

function quote(text: string): string {
  return JSON.stringify(text.toWellFormed());
}

/** Writes one value, with a bound on depth and effort. */
class Encoder {
  readonly #path: object[] = [];
  #itemsLeft = MAX_ITEMS;

  #charsLeft: number;

  /** With `longest`, a longer string is cut, and so is all that would not fit in a message. */
  constructor(private readonly longest = Infinity) {
    this.#charsLeft = longest === Infinity ? Infinity : MAX_JSON_BYTES;
  }

  encode(value: unknown): string {
    try {
      switch (typeof value) {
        case "string":
          return this.#string(value);
        case "number":
          return Number.isFinite(value) ? String(value) : `"${value}"`;
        case "bigint":
          if (-BIGINT_BOUND < value && value < BIGINT_BOUND) return String(value);
          return value < 0 ? `"-0x${(-value).toString(16)}"` : `"0x${value.toString(16)}"`;
        case "boolean":
          return String(value);
        case "undefined":
          return "null";
        case "object":
          return value === null ? "null" : this.#nested(value);
        default:
          return quote(describe(value));
      }
    } catch {
      return '"<unprintable>"';
    }
  }

  #string(text: string): string {
    // One long string may be shared a million times.
    if (this.#charsLeft < 0) return '"<too large>"';
    const json = quote(text.length > this.longest ? cut(text) : text);
    this.#charsLeft -= json.length;
    return json;
  }

  #bytes(bytes: Uint8Array): string {
    if (this.#charsLeft < 0) return this.#string("");
    const decode = (part: Uint8Array) => new TextDecoder().decode(part);
    if (bytes.length <= this.longest) return this.#string(decode(bytes));
    // Less is kept than of a string, so that the text is not cut again.
    const kept = KEPT_CHARS / 2;
    const [head, tail] = [decode(bytes.subarray(0, kept)), decode(bytes.subarray(-kept))];
    return this.#string(`${head}[${bytes.length - 2 * kept} bytes cut]${tail}`);
  }

  #nested(value: object): string {
    if (this.#path.includes(value)) return '"<cycle>"';
    if (this.#path.length >= MAX_DEPTH) return '"<too deep>"';
    // The item limit is above what a result may hold, so no result is cut silently.
    if (this.#itemsLeft < 0) return '"<too many items>"';
    this.#path.push(value);
    try {
      return this.#object(value);
    } finally {
      this.#path.pop();
    }
  }

  #object(value: object): string {
    if (Array.isArray(value)) return this.#array(value, value.length);
    // As text rather than base64, so that the sidecar can see secrets in it.
    if (types.isUint8Array(value)) return this.#bytes(value);
    if (types.isAnyArrayBuffer(value)) return this.#object(new Uint8Array(value));
    if ("toJSON" in value && typeof value.toJSON === "function") {
      return this.encode((value as { toJSON(): unknown }).toJSON());
    }
    if (types.isTypedArray(value)) return this.#array(value, value.length);
    if (types.isSet(value)) return this.#array(value, value.size);
    if (types.isMap(value)) return this.#entries(value);
    if (types.isRegExp(value)) return this.encode(String(value));
    if (types.isBoxedPrimitive(value)) return this.encode(value.valueOf());
    if (isError(value))
      return this.#entries(Object.entries({ name: value.name, message: value.message }));
    return this.#entries(Object.entries(value));
  }

  #array(items: Iterable<unknown>, length: number): string {
    const parts = [];
    for (const item of items) {
      if (--this.#itemsLeft < 0) {
        parts.push(`"<${length - parts.length} more items>"`);
        break;
      }
      parts.push(this.encode(item));
    }
    return `[${parts.join(",")}]`;
  }

  #entries(entries: Iterable<[unknown, unknown]>): string {
    const names = new Set<string>();
    let members = "";
    for (const [key, item] of entries) {
      if (item === undefined) continue;
      if (--this.#itemsLeft < 0) return `{${members}${members && ","}"<too many items>":null}`;
      let name = typeof key === "string" ? key.toWellFormed() : this.encode(key);
      while (names.has(name)) name += "_";
      names.add(name);
      members += `${members && ","}${JSON.stringify(name)}:${this.encode(item)}`;
    }
    return `{${members}}`;
  }
}
