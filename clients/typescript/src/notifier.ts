// A longer delay overflows Node's timers, which then fire at once.
const MAX_TIMER_MS = 2 ** 31 - 1;

/** Lets code wait for a condition, which is checked again on each notify(). */
export class Notifier {
  readonly #waiters = new Set<() => void>();

  readonly notify = (): void => {
    for (const wake of this.#waiters) wake();
  };

  /** Resolves to whether the condition came true in time. */
  async until(done: () => unknown, timeoutMs = Infinity): Promise<boolean> {
    const deadline = performance.now() + timeoutMs;
    while (!done()) {
      const left = deadline - performance.now();
      if (left <= 0) return false;
      await new Promise<void>((resolve) => {
        const wake = () => {
          clearTimeout(timer);
          this.#waiters.delete(wake);
          resolve();
        };
        // setImmediate lets I/O that arrived while the loop was blocked run before the timeout.
        const timer = setTimeout(() => setImmediate(wake), Math.min(left, MAX_TIMER_MS));
        this.#waiters.add(wake);
      });
    }
    return true;
  }
}
