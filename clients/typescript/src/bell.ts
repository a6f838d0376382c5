// A longer delay overflows Node's timers, which then fire at once.
const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** Lets code wait for a condition, which is checked again whenever the bell is rung. */
export class Bell {
  readonly #sleepers = new Set<() => void>();

  readonly ring = (): void => {
    for (const wake of this.#sleepers) wake();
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
          this.#sleepers.delete(wake);
          resolve();
        };
        // After a blocked event loop, what arrived meanwhile is read before the time counts as up.
        const timer = setTimeout(() => setImmediate(wake), Math.min(left, LONGEST_TIMER_MS));
        this.#sleepers.add(wake);
      });
    }
    return true;
  }
}
