const TICK = 50;

/**
 * Notices when the event loop has been blocked, or the process frozen. Nothing can run meanwhile, so
 * all that shows afterwards is a timer that fires late.
 */
export class Stalls {
  readonly #isNeeded: () => boolean;
  readonly #onStall: (ms: number) => void;
  #timer: ReturnType<typeof setInterval> | undefined;
  #tickedAt = 0;
  #last = { ms: 0, endedAt: 0 };

  constructor(isNeeded: () => boolean, onStall: (ms: number) => void) {
    this.#isNeeded = isNeeded;
    this.#onStall = onStall;
  }

  /** Starts the timer. It stops once it is no longer needed, so that an idle worker is not woken by it. */
  watch(): void {
    if (this.#timer) return;
    this.#tickedAt = performance.now();
    this.#timer = setInterval(() => {
      this.#tick();
      if (this.#isNeeded()) return;
      clearInterval(this.#timer);
      this.#timer = undefined;
    }, TICK).unref();
  }

  /** The length of the last stall, if it ended after `time`. */
  since(time: number): number {
    this.#tick();
    return this.#last.endedAt > time ? Math.min(this.#last.ms, this.#last.endedAt - time) : 0;
  }

  #tick(): void {
    const now = performance.now();
    const ms = now - this.#tickedAt;
    this.#tickedAt = now;
    if (!this.#timer || ms < 2 * TICK) return;
    this.#last = { ms, endedAt: now };
    this.#onStall(ms);
  }
}
