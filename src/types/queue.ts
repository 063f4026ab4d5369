// The public types of the methods of a queue, and of the definitions that `queue.define` returns.

import type { SQLWrapper } from "drizzle-orm";
import type { Handle } from "../db/handle.js";
import type { Duration } from "../options.js";
import type { JobColumns } from "../schema/table-types.js";
import type { CatchUp, Overlap } from "../schema/types.js";
import type { Enqueued, EnqueueFromOptions, EnqueueOptions, JobsQuery } from "./enqueue.js";
import type { FromJson, Key, Stored } from "./values.js";
import type { WatchEvent, WatchOptions } from "./watch.js";

/** What `createQueue` needs of the app's schema module. */
export interface QueueTables {
  jobs: { $inferInsert: object; leaseToken: SQLWrapper };
  jobAttempts: { jobId: SQLWrapper };
  jobLimits: { key: SQLWrapper };
  jobSchedules: { key: SQLWrapper };
  jobSteps: { jobId: SQLWrapper };
  jobMessages: { jobId: SQLWrapper };
  jobChunks: { position: SQLWrapper };
  jobParks: { jobIds: SQLWrapper };
  jobWorkers: { key: SQLWrapper };
  jobReceipts: { token: SQLWrapper };
}

/** The app's own columns on `jobs`, as an insert takes them. */
export type LinkOf<Tables extends QueueTables> = Omit<
  Tables["jobs"]["$inferInsert"],
  keyof JobColumns
>;

export type ScheduleOptions<Input = unknown> = {
  /** A cron expression: five fields, six with seconds first, or a nickname such as `@daily`. */
  cron: string;
  /** An IANA name such as `Europe/Berlin`. Default UTC. */
  timeZone?: string | undefined;
  /**
   * What to do about times that were missed while no worker ran: enqueue a job for the `latest`,
   * for `all` of them, or for `none`. Default `latest`.
   */
  catchUp?: CatchUp | undefined;
  /**
   * With `skip`, the schedule enqueues no job while its previous job is unfinished. Default
   * `allow`.
   */
  overlap?: Overlap | undefined;
} & (undefined extends Input ? { payload?: Input } : { payload: Input });

export interface WaitOptions {
  /** How long to wait for the result. Default 30 seconds. A timeout does not stop the job. */
  timeout?: Duration | undefined;
  /** Stops the wait, which then rejects with the signal's reason. The job goes on. */
  signal?: AbortSignal | undefined;
  /**
   * Called with the value that the handler passed to `job.progress`, whenever a poll finds it
   * changed.
   */
  onProgress?: ((progress: unknown) => void) | undefined;
}

export interface PauseOptions {
  /** Pauses only the jobs with this key of the definition's `keyLimit`. Default: all its jobs. */
  key?: Key;
  /** How long the pause lasts. Default: until `resume` is called. */
  for?: Duration;
}

/** A job from a definition's `claim`. Report its outcome with `queue.complete` or `queue.fail`. */
export interface ClaimedJob<Payload = unknown> {
  readonly id: number;
  readonly name: string;
  readonly payload: Payload;
  /** The number of this attempt, counting from 1. */
  readonly attempt: number;
  /**
   * Proves that this claim owns the job. It is plain data, so another process can complete or fail
   * the job.
   */
  readonly lease: {
    readonly token: string;
    readonly duration: number;
    readonly failures: number;
    readonly maxAttempts: number | null;
  };
}

export interface ClaimOptions {
  /** The most jobs to claim. Default 1. */
  limit?: number | undefined;
  /** How long the claimed jobs belong to the caller. Default 30 seconds. */
  lease?: Duration | undefined;
}

/**
 * One kind of job. `Input` is what `enqueue` takes, `Payload` what a handler gets, `Result` what a
 * handler returns, `Output` that result as it is read back, and `Link` the app's own columns.
 */
export interface Definition<
  Input = unknown,
  Payload = unknown,
  Result = unknown,
  Output = unknown,
  Link = unknown,
> {
  readonly name: string;

  /** Adds a job in the transaction `tx`. The job exists if and only if `tx` commits. */
  readonly enqueue: (
    tx: Handle,
    ...rest: undefined extends Input
      ? [payload?: Input, options?: EnqueueOptions]
      : [payload: Input, options?: EnqueueOptions]
  ) => Promise<Enqueued>;

  /**
   * Adds a job for each payload in one statement, so either all are added or none. The results are
   * in the order of the payloads.
   */
  readonly enqueueMany: (
    tx: Handle,
    payloads: readonly Input[],
    options?: EnqueueOptions | ((payload: Input, index: number) => EnqueueOptions | undefined),
  ) => Promise<Enqueued[]>;

  /** Adds one job for each row of a select, in one statement, and resolves to their number. */
  readonly enqueueFrom: (
    tx: Handle,
    query: JobsQuery<Input, Link>,
    options?: EnqueueFromOptions,
  ) => Promise<number>;

  /** The same as `enqueue`, as a Drizzle query that has not been sent, for `db.batch([...])`. */
  readonly statement: <Query>(
    db: { execute(query: SQLWrapper): Query },
    ...rest: undefined extends Input
      ? [payload?: Input, options?: EnqueueOptions]
      : [payload: Input, options?: EnqueueOptions]
  ) => Query & { readonly _: { readonly result: { rows: [Enqueued] } } };

  /** Resolves to a job's result once it completes, and rejects if it fails or is cancelled. */
  readonly waitFor: (db: Handle, id: number, options?: WaitOptions) => Promise<Output>;

  /**
   * Yields a job's status, progress and stream chunks as they change, until the job finishes.
   * `Chunk` is the type that the job's `job.stream` steps yield.
   */
  readonly watch: <Chunk = unknown>(
    db: Handle,
    id: number,
    options?: WatchOptions,
  ) => AsyncIterableIterator<WatchEvent<Output, FromJson<Chunk>>>;

  /** Adds a schedule, or changes the schedule with this key. The change commits with `tx`. */
  readonly schedule: (tx: Handle, key: Key, options: ScheduleOptions<Input>) => Promise<void>;
  /** Removes a schedule, and resolves to true if there was one. */
  readonly unschedule: (tx: Handle, key: Key) => Promise<boolean>;

  /** Stops every worker from claiming this definition's jobs. Jobs can still be enqueued. */
  readonly pause: (tx: Handle, options?: PauseOptions) => Promise<void>;
  /** Ends a pause of this definition, or of one of its keys. */
  readonly resume: (tx: Handle, options?: Pick<PauseOptions, "key">) => Promise<void>;

  /** Claims due jobs with SKIP LOCKED, for an app that runs a claim loop in place of a worker. */
  readonly claim: (db: Handle, options?: ClaimOptions) => Promise<ClaimedJob<Payload>[]>;

  /**
   * A type guard for a row of the jobs table. It is true if the row has this definition's name, and
   * then gives `payload` and `result` their stored types.
   */
  readonly is: <Row extends { name: string }>(
    row: Row | null | undefined,
  ) => row is Row & Pick<StoredRow<Input, Result>, keyof Row & ("payload" | "result")>;
}

/** Any job's definition, as in a list of several. It has only the methods that take no payload. */
export type AnyDefinition = Pick<
  Definition,
  "name" | "waitFor" | "watch" | "unschedule" | "pause" | "resume" | "claim"
>;

interface StoredRow<Input, Result> {
  payload: Stored<Input>;
  result: Stored<Result> | null;
}

export interface RetryOptions {
  /**
   * The name of a step to run again. The job forgets that step and all later steps. A job with no
   * such step is not retried.
   */
  from?: string | undefined;
}

/**
 * Selects jobs: a job's id, or a Drizzle condition on the jobs table. `undefined` is in the type
 * because Drizzle's `and()` can return it, but passing it throws.
 */
export type Which = number | SQLWrapper | undefined;
