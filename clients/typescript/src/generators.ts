// A call that returns a generator lasts until the generator is done.

import { AsyncResource } from "node:async_hooks";
import { types } from "node:util";

const KEPT_ITEMS = 100;

type Step = IteratorResult<unknown, unknown>;
type Method = (this: unknown, value?: unknown) => Step | Promise<Step>;

/** How a call ended. A generator's `result` is the first items that it yielded. */
export type Ending = { result: unknown } | { error: unknown };

/** Runs a call and passes on what it returns or throws. Calls `onEnd` once, when it is over. */
export async function runToEnd<Result>(
  run: () => Result,
  onEnd: (ending: Ending) => void,
): Promise<Awaited<Result>> {
  let result;
  try {
    result = await run();
  } catch (error) {
    onEnd({ error });
    throw error;
  }
  if (types.isGeneratorObject(result)) follow(result, onEnd);
  else onEnd({ result });
  return result;
}

/** Wraps the methods in place: a wrapping generator would miss a return() before any next(). */
function follow(generator: Generator, onEnd: (ending: Ending) => void): void {
  const items: unknown[] = [];
  let count = 0;
  let ended = false;
  const end = (ending: Ending) => {
    if (!ended) onEnd(ending);
    ended = true;
  };
  const stepped = (step: Step) => {
    if (step.done) {
      const rest = count > KEPT_ITEMS ? [`<${count - KEPT_ITEMS} more items>`] : [];
      end({ result: [...items, ...rest] });
    } else if (count++ < KEPT_ITEMS) {
      items.push(step.value);
    }
    return step;
  };
  const failed = (error: unknown): never => {
    end({ error });
    throw error;
  };
  for (const name of ["next", "return", "throw"] as const) {
    const method = Reflect.get(generator, name) as Method;
    // Bound, so that the generator's body runs in the worker that called it, whoever reads it.
    const value = AsyncResource.bind((given?: unknown) => {
      try {
        const step = method.call(generator, given);
        return types.isPromise(step) ? step.then(stepped, failed) : stepped(step);
      } catch (error) {
        return failed(error);
      }
    });
    Reflect.defineProperty(generator, name, { value, configurable: true, writable: true });
  }
}
