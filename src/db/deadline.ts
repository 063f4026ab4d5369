import { JobsError } from "../errors.js";
import { formatDuration } from "../options.js";

export function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/** The pause after this many failures in a row. The jitter spreads out what failed together. */
export function retryPause(failures: number, max: number, first = 50): number {
  return Math.min(first * 2 ** (failures - 1), max) * (1 - Math.random() / 4);
}

export function noAnswer(ms: number): JobsError {
  return new JobsError(
    "DATABASE_ERROR",
    `The database did not answer within ${formatDuration(ms)}.`,
  );
}

/**
 * Settles as `work` does, or rejects after `ms`, with the error from `knownCause` if that gives one. A
 * connection that drops packets gives no error of its own for minutes.
 */
export function withDeadline<T>(
  work: Promise<T>,
  ms: number,
  knownCause?: () => Error | undefined,
): Promise<T> {
  return new Promise((resolve, reject) => {
    const expire = (): void => reject(knownCause?.() ?? noAnswer(ms));
    // If it was this process that stalled, the answer is already waiting, and gets a chance to be read
    // first.
    const timer = setTimeout(() => setImmediate(expire), ms);
    work.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}
