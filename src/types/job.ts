// The public types of a handler, and of the `job` that it gets.

import type { Database } from "../db/handle.js";
import type { Duration } from "../options.js";
import type { ErrorRecord, JobStatus } from "../schema/types.js";
import type { Definition } from "./queue.js";
import type { FromJson, Key } from "./values.js";
import type { Waiting } from "./waits.js";

declare const SNOOZED: unique symbol;

/** What `job.snooze` resolves to, so that a handler may return it in place of a result. */
export interface Snoozed {
  readonly [SNOOZED]: true;
}

type StepValue<Value> = Value extends void ? Value : FromJson<Value>;

declare const RESTARTED: unique symbol;

/** What `job.restart` resolves to, so that a handler may return it in place of a result. */
export type Restarted = Snoozed & { readonly [RESTARTED]: true };

/**
 * Retries and a timeout for one step. The job is parked between the step's attempts, and a `catch`
 * around the step sees only the last attempt's error.
 */
export interface StepOptions {
  /**
   * How many times the step may throw or time out. Default: 1, or the definition's `maxAttempts` if
   * the step has a `backoff`.
   */
  maxAttempts?: number | undefined;
  /** The wait after the step's first, second, … failure. Default: the definition's `backoff`. */
  backoff?: Duration | ((failures: number, error: unknown) => Duration) | undefined;
  /** How long one attempt of the step may run. */
  timeout?: Duration | undefined;
}

/** `StepOptions` with at least one option given. */
type SomeStepOptions = StepOptions &
  { [Key in keyof StepOptions]-?: Required<Pick<StepOptions, Key>> }[keyof StepOptions];

/** What the callback of a stream gets, or of a step with `maxAttempts`, `backoff` or `timeout`. */
export interface StepAttempt {
  /** Fires on the step's `timeout`, and whenever the job's signal does. */
  readonly signal: AbortSignal;
  /** The number of this attempt of the step, counting from 1. */
  readonly attempt: number;
}

/**
 * How a run ended, if its handler did not throw. `parked` means that the job now waits for a sleep,
 * a message or child jobs. `interrupted` means that the job was cancelled or timed out, or that its
 * worker stopped.
 */
export type RunOutcomeName = "completed" | "parked" | "snoozed" | "restarted" | "interrupted";

/** What `job.race` gives: the key of the branch that ended first, and what that returned. */
export type Won<Branches> = {
  [Key in keyof Branches]: Branches[Key] extends (job: never) => infer Value
    ? { winner: `${Exclude<Key, symbol>}`; value: StepValue<Awaited<Value>> }
    : never;
}[keyof Branches];

/** A job that this one depends on, as `job.parents` gives it. */
export interface Parent<Result = unknown> {
  id: number;
  name: string;
  /**
   * `completed`, unless this job has `onParentFailure: "run"`, or was enqueued by the parent's
   * `onFailed` or `onCancelled`.
   */
  status: JobStatus;
  /** The parent's result. Only a parent that has completed has a result. */
  result: Result;
  /** The last error of a parent that failed for good. */
  error: ErrorRecord | undefined;
}

/** The app's own columns on `jobs`, as a select gives them. */
export type LinkValues<Link> = {
  readonly [Column in keyof Link]-?: Exclude<Link[Column], undefined>;
};

// Without the `infer`, a queue with a context would not pass for a plain `Queue`.
type ContextValue<Context> = Context extends infer Value ? FromJson<Value> : never;

/** The job that a handler is running, with the methods that complete it, run its steps and wait. */
export interface Job<
  Payload = unknown,
  Result = unknown,
  Tx = unknown,
  Link = unknown,
  Context = unknown,
  Input = Payload,
> extends Waiting {
  readonly id: number;
  readonly name: string;
  readonly payload: Payload;
  /** When the job was enqueued, by the database's clock. The value is the same in every run. */
  readonly createdAt: Date;
  /**
   * The number of this attempt, counting from 1. A run does not count if the job snoozed, was
   * parked, or was released by a stopping worker.
   */
  readonly attempt: number;
  /** The value that `attempt` will have on the job's last attempt, if every attempt fails. */
  readonly maxAttempts: number;
  /** The job's values for the columns that the app has added to the `jobs` table. */
  readonly link: LinkValues<Link>;
  /**
   * What the queue's `context` function returned when the job was enqueued. It is `undefined` for a
   * job that plain SQL or a schedule added.
   */
  readonly context: ContextValue<Context> | undefined;
  /** Fires when the job times out or is cancelled, or when its worker loses the lease or stops. */
  readonly signal: AbortSignal;
  /**
   * Runs `fn` in a transaction that also completes the job, so the writes on `tx` commit once or
   * not at all. What `fn` returns is the job's result.
   */
  readonly complete: <Value extends Result>(
    fn: (tx: Tx) => Value | PromiseLike<Value>,
  ) => Promise<Value>;
  /** Runs the job again this long after the handler ends. A snooze does not use up an attempt. */
  readonly snooze: (duration: Duration) => Promise<Snoozed>;
  /**
   * Starts the job afresh with this payload once the handler has ended, and forgets its steps. The
   * job keeps its id, its keys, its link values and its unread messages.
   */
  restart(payload: Input): Promise<Restarted>;
  /** For a job from a schedule, the time for which the schedule enqueued it. */
  readonly tick: Date | undefined;
  /**
   * Runs `fn` and stores its value as a checkpoint. When the handler runs again, after a failure or
   * a wait, the step returns the stored value without calling `fn`. With `{ transaction: true }`,
   * the writes on `tx` commit together with the checkpoint.
   */
  readonly step: {
    <Value>(
      name: Key,
      fn: (tx: Tx, attempt: StepAttempt) => Value | PromiseLike<Value>,
      options: SomeStepOptions & { transaction: true },
    ): Promise<StepValue<Value>>;
    <Value>(
      name: Key,
      fn: (attempt: StepAttempt) => Value | PromiseLike<Value>,
      options: SomeStepOptions & { transaction?: false },
    ): Promise<StepValue<Value>>;
    <Value>(
      name: Key,
      fn: (tx: Tx) => Value | PromiseLike<Value>,
      options: { transaction: true },
    ): Promise<StepValue<Value>>;
    <Value>(
      name: Key,
      fn: () => Value | PromiseLike<Value>,
      options?: { transaction?: false },
    ): Promise<StepValue<Value>>;
  };
  /**
   * Runs a step that yields chunks, and stores each chunk as it comes, so that `watch` can show it.
   * The step's value is the array of all its chunks.
   */
  readonly stream: <Chunk>(
    name: Key,
    fn: (attempt: StepAttempt) => AsyncIterable<Chunk> | PromiseLike<AsyncIterable<Chunk>>,
    options?: StepOptions,
  ) => Promise<FromJson<Chunk>[]>;
  /**
   * Runs the branches concurrently. Resolves to the key and value of the first branch to end, or
   * throws that branch's error, and stores the outcome as a step. The losing branches receive no
   * more messages and start no more steps. Their `signal` fires, and their child jobs are
   * cancelled.
   */
  readonly race: <
    Branches extends Record<Key, (job: Job<Payload, Result, Tx, Link, Context, Input>) => unknown>,
  >(
    name: Key,
    branches: Branches,
  ) => Promise<Won<Branches>>;
  /** Stores any JSON value in the job's `progress` column. The call need not be awaited. */
  readonly progress: (value: unknown) => Promise<void>;
  /**
   * Reads the jobs in this job's `dependsOn`, with their results. Given a definition, it reads only
   * the parents of that definition, and their results are typed.
   */
  readonly parents: <Output = unknown>(definition?: {
    readonly waitFor: (db: never, id: never) => Promise<Output>;
  }) => Promise<Parent<Output>[]>;
}

/**
 * The function that runs a job. What it returns is the job's result, and a throw fails the attempt.
 */
export type Handler<
  Payload = unknown,
  Result = unknown,
  Tx = unknown,
  Link = unknown,
  Context = unknown,
  Input = Payload,
> = (
  job: Job<Payload, Result, Tx, Link, Context, Input>,
) => Result | Snoozed | PromiseLike<Result | Snoozed>;

type TxOf<Db> = Db extends Database<infer Tx> ? Tx : unknown;

/**
 * The type of the `job` that a definition's handler gets, on a worker with this `db`:
 * `JobOf<typeof sendReceipt, typeof db>`.
 */
export type JobOf<Of, Db = unknown, Context = unknown> =
  Of extends Definition<infer Input, infer Payload, infer Result, infer _Output, infer Link>
    ? Job<Payload, Result, TxOf<Db>, Link, Context, Input>
    : never;

/**
 * The type of a definition's whole handler, which also checks what the handler returns:
 * `HandlerOf<typeof sendReceipt, typeof db>`.
 */
export type HandlerOf<Of, Db = unknown, Context = unknown> =
  Of extends Definition<infer Input, infer Payload, infer Result, infer _Output, infer Link>
    ? Handler<Payload, Result, TxOf<Db>, Link, Context, Input>
    : never;

/**
 * A function that wraps every run of a handler. `next` runs the handler, and resolves to how the
 * run ended or rejects with the handler's error. The job's result is always what the handler
 * returned, whatever the middleware returns.
 */
export type Middleware<Tx = unknown, Link = unknown, Context = unknown> = (
  job: Job<unknown, unknown, Tx, Link, Context>,
  next: () => Promise<RunOutcomeName>,
) => unknown;
