// A call that returns a generator lasts until the generator is done.

import { AsyncResource } from "node:async_hooks";
import { types } from "node:util";
import type { LiveCall } from "./live-call.js";

const KEPT_ITEMS = 100;

type Step = IteratorResult<unknown, unknown>;
type Method = (this: unknown, value?: unknown) => Step | Promise<Step>;

/** Runs a call and passes on what it returns or throws, or else what stopped it. */
export async function runToEnd<Result>(
  call: LiveCall,
  code: () => Result,
): Promise<Awaited<Result>> {
  let result;
  try {
    result = await call.run(code);
  } catch (error) {
    call.end({ error });
    throw call.stopped ?? error;
  }
  if (types.isGeneratorObject(result) && !call.stopped) follow(result, call);
  else call.end({ result });
  if (call.stopped) throw call.stopped;
  return result;
}

/** Wraps the methods in place: a wrapping generator would miss a return() before any next(). */
function follow(generator: Generator, call: LiveCall): void {
  const items: unknown[] = [];
  let count = 0;
  const close = Reflect.get(generator, "return") as Method;
  const failed = (error: unknown): never => {
    call.end({ error });
    if (!call.stopped) throw error;
    // Its reader will not close it, and its finally blocks must still run.
    new Promise((resolve) => resolve(close.call(generator))).catch(() => undefined);
    throw call.stopped;
  };
  const stepped = (step: Step) => {
    if (call.stopped) return failed(call.stopped);
    if (step.done) {
      const rest = count > KEPT_ITEMS ? [`<${count - KEPT_ITEMS} more items>`] : [];
      call.end({ result: [...items, ...rest] });
    } else if (count++ < KEPT_ITEMS) {
      items.push(step.value);
    }
    return step;
  };
  for (const name of ["next", "return", "throw"] as const) {
    const method = Reflect.get(generator, name) as Method;
    // Bound, so that the generator's body runs in the worker that called it, whoever reads it.
    const value = AsyncResource.bind((given?: unknown) => {
      if (call.stopped) {
        return Symbol.asyncIterator in generator ? Promise.resolve().then(failed) : failed(given);
      }
      try {
        const step = call.run(() => method.call(generator, given));
        return types.isPromise(step) ? step.then(stepped, failed) : stepped(step);
      } catch (error) {
        return failed(error);
      }
    });
    Reflect.defineProperty(generator, name, { value, configurable: true, writable: true });
  }
}
