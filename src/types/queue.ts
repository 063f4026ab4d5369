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

/** The same for a whole payload or result, where nothing is stored as `null`. */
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

/** How long finished jobs are kept: one duration, or one for each way of finishing. */
export type Retention =
  Duration | { completed?: Duration; failed?: Duration; cancelled?: Duration };

export interface LimitOptions {
  /** How many run at once. */
  concurrency?: number | undefined;
  /** At most `max` start in any stretch of `per`. */
  rate?: { max: number; per: Duration } | undefined;
}

export interface NameLimitOptions extends LimitOptions {
  /** All the names with this group share the one limit, as for one outside API. */
  group?: Key | undefined;
}

export interface KeyLimitOptions<Payload> extends LimitOptions {
  /** What the limit counts by, such as a tenant. Workers take the keys in turn. */
  key: (payload: Payload) => Key;
}

/** A number counts as its text. */
export type Key = string | number;

export type ScheduleOptions<Input = unknown> = {
  /** Five fields, six with seconds first, or a nickname such as `@daily`. */
  cron: string;
  /** An IANA name such as `Europe/Berlin`. Default UTC. */
  timeZone?: string | undefined;
  /** Which ticks that were missed while no worker ran get a job. Default `latest`. */
  catchUp?: CatchUp | undefined;
  /** `skip` gives a tick no job while this schedule's last one is unfinished. Default `allow`. */
  overlap?: Overlap | undefined;
} & (undefined extends Input ? { payload?: Input } : { payload: Input });

/** `key` tells several schedules of one job apart. */
export type DeclaredSchedule<Input = unknown> = ScheduleOptions<Input> & { key?: Key | undefined };

export interface DefineOptions<Input = unknown, Payload = unknown> {
  /** Limits for this name, across all workers. */
  limit?: NameLimitOptions | undefined;
  /** Limits for each key within this name, across all workers. */
  keyLimit?: KeyLimitOptions<Payload> | undefined;
  /** Enqueues this job by the clock, for as long as a worker with this code handles it. */
  schedule?:
    | (undefined extends Input ? string : never)
    | DeclaredSchedule<Input>
    | readonly DeclaredSchedule<Input>[]
    | undefined;
  /** Raise it when a deploy changes the steps, so that jobs whose order of steps is binding can go on. Default 1. */
  version?: number | undefined;
  /** How many throws and timeouts fail the job for good, with no step completed between them. Default 20. */
  maxAttempts?: number | undefined;
  /** How many crashed or frozen workers fail the job for good. Default 5. With 1, no job starts again after a crash. */
  maxLostWorkers?: number | undefined;
  /** The wait after the first, second, … failed attempt. Default: 1 s, doubling up to an hour. */
  backoff?: Duration | ((failures: number, error: unknown) => Duration) | undefined;
  /** How long one attempt may run. Default 15 minutes. */
  timeout?: Duration | undefined;
  /** For a handler that blocks the event loop: longer than its longest block. Default: the worker's. */
  lease?: Duration | undefined;
  /** Higher runs first, within this name. Default 0. */
  priority?: number | undefined;
  /** Its job is enqueued, with the same payload, when one of these fails for good. */
  onFailed?: Pick<Definition<Input>, "name" | "enqueue"> | undefined;
  /** Its job is enqueued, with the same payload, when one of these is cancelled. */
  onCancelled?: Pick<Definition<Input>, "name" | "enqueue"> | undefined;
  /** Without it, finished jobs are kept for ever. */
  retention?: Retention | undefined;
}

/** `link` is required if one of the app's columns is, and may name no other key. */
export type LinkOption<Payload, Link, Given> =
  Record<never, never> extends Link
    ? { link?: LinkFunction<Payload, Link, Given> }
    : { link: LinkFunction<Payload, Link, Given> };

// No intersection where none is needed: one would let an object with only wrong keys through.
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
  priority?: number | undefined;
  maxAttempts?: number | undefined;
  /** How long one attempt may run. Default: the definition's. */
  timeout?: Duration | undefined;
}

export interface EnqueueOptions extends EnqueueFromOptions {
  /** While a job of this name and key is unfinished, its id is given and no job is added. */
  uniqueKey?: Key | undefined;
  /** With `uniqueKey`: run this long after the last call, with the last call's payload. */
  debounce?: Duration | undefined;
  /** With `debounce`: run no later than this long after the first call. */
  maxWait?: Duration | undefined;
  /** With `uniqueKey`: add one job, then none for this long, finished or not. */
  throttle?: Duration | undefined;
  /** Jobs with one key run one at a time and in order, whatever their names. */
  fifoKey?: Key | undefined;
  /** With `fifoKey`: if this job fails for good, hold the key until it is retried or cancelled. */
  blockOnFailure?: boolean | undefined;
  /** The ids of jobs that must complete first. */
  dependsOn?: readonly number[] | undefined;
  /** With `dependsOn`: what to do if one of them fails for good or is cancelled. Default `wait`. */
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
  /** Default 30 seconds. The job goes on after a timeout. */
  timeout?: Duration | undefined;
  signal?: AbortSignal | undefined;
  /** Called with what the handler gave to `job.progress`, whenever that is seen to change. */
  onProgress?: ((progress: unknown) => void) | undefined;
}

export interface PauseOptions {
  /** One key of the definition's `keyLimit`. Default: the whole name. */
  key?: Key;
  /** Default: until `resume`. */
  for?: Duration;
}

export interface Enqueued {
  id: number;
  /** True if `id` is that of a job that already existed. */
  duplicate: boolean;
}

/** A job from `def.claim`. Settle it with `queue.complete` or `queue.fail`. */
export interface ClaimedJob<Payload = unknown> {
  readonly id: number;
  readonly name: string;
  readonly payload: Payload;
  /** Counts from 1. */
  readonly attempt: number;
  /** The claim's proof. It is plain data, so a job can be settled from another process. */
  readonly lease: {
    readonly token: string;
    readonly duration: number;
    readonly failures: number;
    readonly maxAttempts: number | null;
  };
}

export interface ClaimOptions {
  /** Default 1. */
  limit?: number | undefined;
  /** Default 30 seconds. */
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

  /** Adds a job on `tx`. It exists if and only if `tx` commits. */
  readonly enqueue: (
    tx: Handle,
    ...rest: undefined extends Input
      ? [payload?: Input, options?: EnqueueOptions]
      : [payload: Input, options?: EnqueueOptions]
  ) => Promise<Enqueued>;

  /** Adds all of these jobs or none, in one statement. Results are in the same order. */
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

  /** A job's status, progress and chunks as they come. It ends with the job. `Chunk` is what its streams give. */
  readonly watch: <Chunk = unknown>(
    db: Handle,
    id: number,
    options?: WatchOptions,
  ) => AsyncIterableIterator<WatchEvent<Output, FromJson<Chunk>>>;

  /** Adds a schedule, or changes the one with this key. It commits with `tx`. */
  readonly schedule: (tx: Handle, key: Key, options: ScheduleOptions<Input>) => Promise<void>;
  /** Removes a schedule, and resolves to true if there was one. */
  readonly unschedule: (tx: Handle, key: Key) => Promise<boolean>;

  /** Stops every worker from claiming this name. Jobs can still be enqueued. */
  readonly pause: (tx: Handle, options?: PauseOptions) => Promise<void>;
  readonly resume: (tx: Handle, options?: Pick<PauseOptions, "key">) => Promise<void>;

  /** Takes due jobs with SKIP LOCKED, for an app that writes its own loop. */
  readonly claim: (db: Handle, options?: ClaimOptions) => Promise<ClaimedJob<Payload>[]>;

  /** Narrows a row of the jobs table, by its name, to this definition's stored types. */
  readonly is: <Row extends { name: string }>(
    row: Row | null | undefined,
  ) => row is Row & Pick<StoredRow<Input, Result>, keyof Row & ("payload" | "result")>;
}

/** Any job's definition, as for a list of them. Only what needs no payload can be called on it. */
export type AnyDefinition = Pick<
  Definition,
  "name" | "waitFor" | "watch" | "unschedule" | "pause" | "resume" | "claim"
>;

interface StoredRow<Input, Result> {
  payload: Stored<Input>;
  result: Stored<Result> | null;
}

export interface RetryOptions {
  /** The name of a step to forget, with all that came after it. A job that lacks it is left alone. */
  from?: string | undefined;
}

/** A job's id, or a Drizzle condition on the jobs table. `undefined` is refused when it runs. */
export type Which = number | SQLWrapper | undefined;
