// The public types of what an enqueue takes and gives.

import type { SQLWrapper } from "drizzle-orm";
import type { Duration } from "../options.js";
import type { OnParentFailure } from "../schema/types.js";
import type { Key, Stored } from "./values.js";

export interface EnqueueFromOptions {
  /** Run no sooner than this long from now, by the database's clock. */
  delay?: Duration | undefined;
  /** Run no sooner than this: a `Date`, or ISO 8601 text with a time zone. */
  runAt?: Date | string | undefined;
  /** Among the jobs of this definition, a higher priority runs first. Default: the definition's. */
  priority?: number | undefined;
  /** How many attempts may fail before the job fails for good. Default: the definition's. */
  maxAttempts?: number | undefined;
  /** How long one attempt may run. Default: the definition's. */
  timeout?: Duration | undefined;
}

export interface EnqueueOptions extends EnqueueFromOptions {
  /**
   * Deduplicates jobs. While a job of this definition with this key is unfinished, `enqueue` adds
   * no job, and returns the id of the existing job.
   */
  uniqueKey?: Key | undefined;
  /** With `uniqueKey`: run this long after the last call, with the last call's payload. */
  debounce?: Duration | undefined;
  /** With `debounce`: run no later than this long after the first call. */
  maxWait?: Duration | undefined;
  /**
   * With `uniqueKey`: add one job, and then no other for this long, even if the first has finished.
   */
  throttle?: Duration | undefined;
  /** Jobs with the same key run one at a time and in order, even if their definitions differ. */
  fifoKey?: Key | undefined;
  /**
   * With `fifoKey`: if this job fails for good, the key's later jobs wait until it is retried or
   * cancelled.
   */
  blockOnFailure?: boolean | undefined;
  /** The ids of jobs that must complete first. */
  dependsOn?: readonly number[] | undefined;
  /**
   * With `dependsOn`: what to do if one of those jobs fails for good or is cancelled. Default
   * `wait`.
   */
  onParentFailure?: OnParentFailure | undefined;
}

/** A Drizzle select whose rows each describe one job. */
export interface JobsQuery<Input, Link> extends SQLWrapper {
  readonly _: {
    readonly result: readonly {
      payload: Input | Stored<Input>;
      link?: Link | null;
      uniqueKey?: Key | null;
      fifoKey?: Key | null;
      runAt?: Date | string | null;
      priority?: number | null;
    }[];
  };
}

export interface Enqueued {
  id: number;
  /** True if `id` is that of a job that already existed. */
  duplicate: boolean;
}
