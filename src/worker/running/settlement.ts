import { NO_RESULT, type Outcome } from "../held-job.js";
import type { RunEnding } from "../hooks.js";

/**
 * What a handler has done so far to settle its own job. `job.complete` stores the outcome at once, in a
 * transaction. A snooze, a restart or a park is deferred: the worker stores it when the run ends.
 */
export class Settlement {
  /** Why the last `job.complete` or `job.restart` failed. It fails the attempt even if the handler swallows it. */
  failure: { thrown: unknown } | undefined;
  /** While the job's transaction is under way, a promise that resolves when it ends in either way. */
  committing: Promise<void> | undefined;

  #state: Outcome | "committing" | "committed" | undefined;
  /** What the job's transaction has stored, if that was not a completion. */
  #storedInstead: Outcome | undefined;

  get isSettled(): boolean {
    return this.#state !== undefined;
  }

  get isCommitted(): boolean {
    return this.#state === "committed";
  }

  get deferred(): Outcome | undefined {
    return typeof this.#state === "object" ? this.#state : undefined;
  }

  get hasRestarted(): boolean {
    return this.deferred?.kind === "restart" || this.#storedInstead?.kind === "restart";
  }

  defer(outcome: Outcome): void {
    this.#state = outcome;
  }

  dropDeferred(): void {
    if (this.deferred) this.#state = undefined;
  }

  /** Follows the job's transaction. If that fails, the job is unsettled again, and the handler may try once more. */
  follow(
    transaction: Promise<unknown>,
    storedInstead: () => Outcome | undefined,
    onCommitted: (instead: Outcome | undefined) => void,
  ): void {
    this.#state = "committing";
    this.committing = transaction.then(
      () => {
        this.committing = undefined;
        this.#state = "committed";
        this.#storedInstead = storedInstead();
        onCommitted(this.#storedInstead);
      },
      (thrown) => {
        this.committing = undefined;
        this.#state = undefined;
        this.failure = { thrown };
      },
    );
  }

  /** How to describe the end of the run to features. `toStore` is the outcome that the worker is about to store. */
  ending(toStore: Outcome | undefined): RunEnding {
    const outcome = this.isCommitted ? (this.#storedInstead ?? NO_RESULT) : toStore;
    if (outcome?.kind === "fail") return outcome;
    if (outcome?.kind === "complete") return "completed";
    if (outcome?.kind === "park") return "parked";
    if (outcome?.kind === "restart") return "restarted";
    return outcome && outcome === this.deferred ? "snoozed" : "interrupted";
  }
}
