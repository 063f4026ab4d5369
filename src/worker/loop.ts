import { retryPause } from "../db/deadline.js";
import { MAX_INT } from "../options.js";

/** A step resolves to the milliseconds until its next run, or to nothing to wait for `wake`. */
type Step = () => Promise<number | undefined> | number | undefined;

/**
 * Runs a step whenever it is woken or its delay is over, never two at once, and backs off while the step
 * fails. Every background part of a worker is built on one.
 *
 * Steps run in one long-lived async function, not in timer callbacks, so that they never inherit the
 * AsyncLocalStorage context of the handler that woke them.
 */
export class Loop {
  #dueAt = Number.POSITIVE_INFINITY;
  #cancel: (() => void) | undefined;
  #resume: () => void = () => {};
  #busy = false;
  #notBefore = 0;
  #stopped = false;
  readonly #ended: Promise<void>;

  constructor(step: Step, onError: (error: unknown) => void, maxRetry = 1_000) {
    this.#ended = this.#run(step, onError, maxRetry);
  }

  get stopped(): boolean {
    return this.#stopped;
  }

  /** Runs the step within `delay` milliseconds, or after the one in progress. */
  wake(delay = 0): void {
    const dueAt = delay > 0 ? performance.now() + delay : 0;
    if (this.#stopped || dueAt >= this.#dueAt) return;
    this.#dueAt = dueAt;
    if (!this.#busy) this.#schedule();
  }

  /** Resolves when the step in progress has ended. */
  stop(): Promise<void> {
    this.#stopped = true;
    this.#cancel?.();
    this.#resume();
    return this.#ended;
  }

  #schedule(): void {
    this.#cancel?.();
    if (this.#dueAt === Number.POSITIVE_INFINITY) return;

    // Even a step that is due now waits for the event loop, so that all the wake-ups of one iteration
    // lead to one step.
    const delay = Math.max(this.#dueAt, this.#notBefore) - performance.now();
    if (delay > 0) {
      // Node would fire a longer timer at once.
      const timer = setTimeout(this.#resume, Math.min(Math.ceil(delay), MAX_INT));
      this.#cancel = () => clearTimeout(timer);
    } else {
      const immediate = setImmediate(this.#resume);
      this.#cancel = () => clearImmediate(immediate);
    }
  }

  async #run(step: Step, onError: (error: unknown) => void, maxRetry: number): Promise<void> {
    for (let failures = 0; !this.#stopped; ) {
      await new Promise<void>((resolve) => {
        this.#resume = resolve;
        this.#schedule();
      });
      if (this.#stopped) return;

      this.#busy = true;
      this.#dueAt = Number.POSITIVE_INFINITY;
      try {
        const next = await step();
        failures = 0;
        if (next !== undefined) this.wake(next);
      } catch (error) {
        this.#notBefore = performance.now() + retryPause(++failures, maxRetry);
        this.wake();
        if (!this.#stopped) onError(error);
      }
      this.#busy = false;
    }
  }
}
