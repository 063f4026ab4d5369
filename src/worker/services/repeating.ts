import { REVIEW_BATCH } from "../../core/review/marks.js";
import type { Sweep } from "../../core/review/sweep.js";
import { MINUTE } from "../../duration.js";
import type { Host, Service } from "../hooks.js";
import { Loop } from "../loop.js";

/** Milliseconds before the first tidying, since a worker that has just started has jobs to get to first. */
const FIRST_TIDY = 1_000;

export interface Chore {
  /** Finishes the sentence "The worker could not …". */
  what: string;
  /** Does one bounded batch, and gives the milliseconds until the next, or 0 if there is more now. */
  step(): Promise<number>;
  drainStage: Service["drainStage"];
  /** Milliseconds from the start to the first step. */
  delay?: number;
  /** Milliseconds that a started worker rests between batches. */
  pause?: number;
  /** A notification that calls for a step at once. */
  topic?: string;
  /** The longest pause after a failure, in milliseconds. Default one minute. */
  maxRetry?: number;
}

/**
 * The usual kind of service, which repeats one step. Each has a loop of its own, so that a slow or
 * failing one holds up no other.
 */
export function repeating(host: Host, chore: Chore): Service {
  const { what, step, drainStage, delay, pause = 0, topic, maxRetry = MINUTE } = chore;
  const report = host.reporter.errorsOf(what);
  const loop = new Loop(async () => (await step()) || pause, report, maxRetry);
  return {
    drainStage,
    start: () => loop.wake(delay),
    stop: () => loop.stop(),
    notified: (heard) => void (heard === topic && loop.wake()),
    async runOnce() {
      try {
        while (!loop.stopped && (await step()) === 0);
      } catch (error) {
        // By then the drain's jobs are done, which is what its caller asked for.
        if (drainStage !== "last") throw error;
        report(error);
      }
    },
  };
}

/** A service for a chore that no job normally waits on. `batch` gives true if there may be more. */
export function tidying(host: Host, batch: () => Promise<boolean>): Service {
  return repeating(host, {
    what: "tidy up",
    step: async () => ((await batch()) ? 0 : restFor(host, MINUTE)),
    drainStage: "first",
    delay: Math.min(FIRST_TIDY, host.pollInterval),
  });
}

/** The tidying service that runs a sweep from its first batch to its last. */
export function sweeping(host: Host, sweep: Sweep): Service {
  let after: string | undefined;
  return tidying(host, async () => {
    const swept = await host.database.pooled((db) => sweep(db, host.tables, after));
    host.actOn(swept);
    if (swept.toReview?.length === REVIEW_BATCH) return true;
    after = swept.last ?? undefined;
    return swept.last !== null && !swept.rests;
  });
}

/** A long `pollInterval` asks for a quiet database, so no chore comes more often than the polls. */
export function restFor(host: Host, ms: number): number {
  return Math.max(ms, 2 * host.pollInterval);
}
