// The public types of a job's definition: the options of `queue.define`, and the methods of the
// object that it returns.

import type { StandardSchemaV1 } from "@standard-schema/spec";
import type { SQLWrapper } from "drizzle-orm";
import type { Handle } from "../db/handle.js";
import type { Duration } from "../options.js";
import type { JobColumns } from "../schema/table-types.js";
import type { CatchUp, OnParentFailure, Overlap } from "../schema/types.js";
import type { WatchEvent, WatchOptions } from "./watch.js";

/** A type as it comes back from JSON: a `Date` is a string. */
export type FromJson<T> = unknown extends T
  ? T
  : T extends { toJSON(): infer Json }
    ? Json
    : T extends string | number | boolean | null | undefined
      ? T
      : T extends bigint | symbol | ((...args: never) => unknown)
        ? never
        : T extends ReadonlyMap<unknown, unknown> | ReadonlySet<unknown>
          ? never
          : { [Key in keyof T]: FromJson<T[Key]> };

/** A payload or a result as it comes back from the database. `undefined` is stored as `null`. */
export type Stored<T> = unknown extends T ? T : T extends void ? null : FromJson<T>;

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

/** How long finished jobs are kept: one duration for all, or a duration for each final status. */
export type Retention =
  Duration | { completed?: Duration; failed?: Duration; cancelled?: Duration };

export interface LimitOptions {
  /** How many jobs may run at once. */
  concurrency?: number | undefined;
  /** At most `max` jobs start in any period of length `per`. */
  rate?: { max: number; per: Duration } | undefined;
}

export interface NameLimitOptions extends LimitOptions {
  /** Definitions with the same group share one limit, as when they all call one outside API. */
  group?: Key | undefined;
}

export interface KeyLimitOptions<Payload> extends LimitOptions {
  /**
   * Gives the key, such as a tenant, that a job counts against. Each key has its own limit, and
   * workers serve the keys round-robin.
   */
  key: (payload: Payload) => Key;
}

/** A key or a name. A number is the same key as its text: `7` equals `"7"`. */
export type Key = string | number;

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

/** A schedule in `queue.define`. If a definition has several, give each its own `key`. */
export type DeclaredSchedule<Input = unknown> = ScheduleOptions<Input> & { key?: Key | undefined };

export interface DefineOptions<Input = unknown, Payload = unknown> {
  /**
   * Limits how many jobs of this definition run at once or start in a period, across all workers.
   */
  limit?: NameLimitOptions | undefined;
  /** Like `limit`, but counted separately for each key, such as a tenant. */
  keyLimit?: KeyLimitOptions<Payload> | undefined;
  /** Enqueues this job on a cron schedule, as long as a running worker handles this definition. */
  schedule?:
    | (undefined extends Input ? string : never)
    | DeclaredSchedule<Input>
    | readonly DeclaredSchedule<Input>[]
    | undefined;
  /**
   * Some jobs must replay their steps in the recorded order, and fail if a deploy changes that
   * order. Raise the version with such a deploy, and those jobs adopt the new order. Default 1.
   */
  version?: number | undefined;
  /**
   * How many attempts may throw or time out before the job fails for good. A step that completes
   * resets the count. Default 20.
   */
  maxAttempts?: number | undefined;
  /**
   * How many times a job's worker may crash or freeze before the job fails for good. Default 5.
   * With 1, a job never starts again after a crash.
   */
  maxLostWorkers?: number | undefined;
  /** The wait after the first, second, … failed attempt. Default: 1 s, doubling up to an hour. */
  backoff?: Duration | ((failures: number, error: unknown) => Duration) | undefined;
  /** How long one attempt may run. Default 15 minutes. */
  timeout?: Duration | undefined;
  /**
   * How long a job stays with a worker that has gone silent. If the handler blocks the event loop,
   * make this longer than its longest block. Default: the worker's `lease`.
   */
  lease?: Duration | undefined;
  /** Among the jobs of this definition, a higher priority runs first. Default 0. */
  priority?: number | undefined;
  /**
   * Another definition, whose job is enqueued with the same payload when this job fails for good.
   */
  onFailed?: Pick<Definition<Input>, "name" | "enqueue"> | undefined;
  /** Another definition, whose job is enqueued with the same payload when this job is cancelled. */
  onCancelled?: Pick<Definition<Input>, "name" | "enqueue"> | undefined;
  /** How long finished jobs are kept before workers delete them. Default: for ever. */
  retention?: Retention | undefined;
}

/**
 * The `link` option, which gives a job's values for the columns that the app has added to `jobs`.
 * It is required if any of those columns is, and may return no other key.
 */
export type LinkOption<Payload, Link, Given> =
  Record<never, never> extends Link
    ? { link?: LinkFunction<Payload, Link, Given> }
    : { link: LinkFunction<Payload, Link, Given> };

// The intersection is used only where there are unknown keys. Used always, it would let through an
// object whose keys are all wrong.
type LinkFunction<Payload, Link, Given> = (
  payload: Payload,
) => keyof Given extends keyof Link
  ? Given
  : Given & { [Key in Exclude<keyof Given, keyof Link>]: never };

export type InputOf<Schema, Otherwise = unknown> = Schema extends StandardSchemaV1
  ? StandardSchemaV1.InferInput<Schema>
  : Otherwise;

export type OutputOf<Schema, Otherwise = unknown> = Schema extends StandardSchemaV1
  ? StandardSchemaV1.InferOutput<Schema>
  : Otherwise;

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

export interface Enqueued {
  id: number;
  /** True if `id` is that of a job that already existed. */
  duplicate: boolean;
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
