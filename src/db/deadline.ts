import { JobsError } from "../errors.js";
import { formatDuration } from "../options.js";

/** Settles as `work` does, or rejects as soon as `signal` aborts. */
export function untilAborted<T>(work: PromiseLike<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const onAbort = (): void => reject(signal.reason);
    signal.addEventListener("abort", onAbort);
    if (signal.aborted) onAbort();
    Promise.resolve(work)
      .then(resolve, reject)
      .finally(() => signal.removeEventListener("abort", onAbort));
  });
}

export function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

export function noAnswer(ms: number): JobsError {
  return new JobsError(
    "DATABASE_ERROR",
    `The database did not answer within ${formatDuration(ms)}.`,
  );
}

/** Rejects after `ms`. A connection that drops packets gives no error of its own for minutes. */
export function withDeadline<T>(work: Promise<T>, ms: number): Promise<T> {
  return new Promise((resolve, reject) => {
    const expire = (): void => reject(noAnswer(ms));
    // If it was this process that stalled, the answer is waiting: let it be read first.
    const timer = setTimeout(() => setImmediate(expire), ms);
    work.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}
