// The public types of `worker.handleBatch`, whose handler gets many jobs at once.

import type { Duration } from "../options.js";
import type { Job } from "./job.js";
import type { Key } from "./values.js";
import type { Waiting } from "./waits.js";

export interface BatchOptions<Payload = unknown> {
  /** The most jobs in one batch. Default 100, at most 10,000. */
  size?: number | undefined;
  /** How long a due job may wait for its batch to fill. Default 0. */
  wait?: Duration | undefined;
  /** Gives a job's batch key, such as its tenant. Only jobs with the same key share a batch. */
  by?: ((payload: Payload) => Key) | undefined;
  /** How many batches of this name this worker runs at once. Default: the worker's concurrency. */
  concurrency?: number | undefined;
}

declare const FAILED: unique symbol;

/** What `job.fail` returns. Put it in the handler's array of results, at that job's place. */
export interface FailedJob {
  readonly [FAILED]: true;
}

/**
 * One job of a batch. Its `signal` fires when this job alone has to stop, as when it is cancelled.
 */
export interface BatchJob<Payload = unknown, Link = unknown, Context = unknown>
  extends Omit<
    Job<Payload, unknown, unknown, Link, Context>,
    "complete" | "snooze" | "step" | "race" | "stream" | "restart" | keyof Waiting
  > {
  /**
   * Fails this job's attempt, as a throw would in `worker.handle`. The batch's other jobs go on.
   */
  readonly fail: (error: unknown) => FailedJob;
}

/**
 * What a batch handler returns if the definition has a `result` schema: one result for each job, in
 * the order of `batch.jobs`.
 */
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
  /** The batch's jobs, in the order in which they were due to run. There is at least one. */
  readonly jobs: readonly BatchJob<Payload, Link, Context>[];
  /**
   * Fires when the batch times out, when the worker stops, when `complete` finds that a job was
   * cancelled or has lost its lease, or when that has happened to all the jobs.
   */
  readonly signal: AbortSignal;
  /**
   * Runs `fn` in a transaction that also stores each job's outcome, so the writes on `tx` commit
   * once or not at all. `fn` returns the jobs' results.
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
