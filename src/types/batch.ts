import type { Duration } from "../options.js";
import type { Job } from "./job.js";
import type { Key } from "./queue.js";
import type { Waiting } from "./waits.js";

export interface BatchOptions<Payload = unknown> {
  /** The most jobs in one batch. Default 100, at most 10,000. */
  size?: number | undefined;
  /** How long a due job may wait for its batch to fill. Default 0. */
  wait?: Duration | undefined;
  /** Keeps each batch to the jobs of one key, such as a tenant. */
  by?: ((payload: Payload) => Key) | undefined;
  /** How many batches of this name this worker runs at once. Default: the worker's concurrency. */
  concurrency?: number | undefined;
}

declare const FAILED: unique symbol;

/** What `job.fail` returns, so that it can stand in place of that job's result. */
export interface FailedJob {
  readonly [FAILED]: true;
}

/** One job of a batch. Its `signal` fires for it alone, as when it is cancelled. */
export interface BatchJob<Payload = unknown, Link = unknown, Context = unknown>
  extends Omit<
    Job<Payload, unknown, unknown, Link, Context>,
    "complete" | "snooze" | "step" | "race" | "stream" | "restart" | keyof Waiting
  > {
  /** Fails this attempt of this job, as a throw would in `handle`. The other jobs go on. */
  readonly fail: (error: unknown) => FailedJob;
}

/** If the definition has a `result`: one for each job, in the order of `batch.jobs`. */
export type BatchResults<Result> = unknown extends Result
  ? unknown
  : readonly (Result | FailedJob)[];

/** What a batch's handler gets. */
export interface Batch<
  Payload = unknown,
  Result = unknown,
  Tx = unknown,
  Link = unknown,
  Context = unknown,
> {
  /** At least one, in the order in which they were due to run. */
  readonly jobs: readonly BatchJob<Payload, Link, Context>[];
  /** Fires on a timeout or a stop, when `complete` finds a job gone, or once every job is. */
  readonly signal: AbortSignal;
  /**
   * Runs `fn` in a transaction that also stores each job's outcome: its writes commit once or not
   * at all. What `fn` returns are the jobs' results.
   */
  readonly complete: <Value extends BatchResults<Result>>(
    fn: (tx: Tx) => Value | PromiseLike<Value>,
  ) => Promise<Value>;
}

export type BatchHandler<
  Payload = unknown,
  Result = unknown,
  Tx = unknown,
  Link = unknown,
  Context = unknown,
> = (
  batch: Batch<Payload, Result, Tx, Link, Context>,
) => BatchResults<Result> | PromiseLike<BatchResults<Result>>;
