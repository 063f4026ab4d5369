// The public types of `drizzle-jobs/admin`. `Admin`, at the end, lists its methods.

import type { Duration } from "../../options.js";
import type { JobStatus } from "../../schema/types.js";
import type { RetryOptions } from "../../types/queue.js";
import type { Failures, SchedulePage, Series, Stats, WindowOptions } from "./figures.js";
import type { Action, JobDetails } from "./jobs.js";
import type { Count, JobFilter, JobPage, PageOptions } from "./lists.js";
import type { Trace, TraceOptions } from "./trace.js";

export type * from "./figures.js";
export type * from "./jobs.js";
export type * from "./lists.js";
export type * from "./reasons.js";
export type * from "./trace.js";

export interface AdminOptions {
  /** About how many jobs `stats`, `series` and `failures` read before they estimate. Default 100,000. */
  budget?: number | undefined;
}

/**
 * The jobs to change: a job's id, a filter, or the word "all". A filter must not be empty or hold
 * an `undefined`, so that a mistake cannot select every job.
 */
export type Selection<Link = unknown> = number | JobFilter<Link> | "all";

export interface BulkOptions {
  /** Called after each batch, with the number of jobs changed so far. */
  onProgress?: ((changed: number) => void) | undefined;
  /**
   * Stops the change after the current batch. The call still resolves to the number of jobs
   * changed.
   */
  signal?: AbortSignal | undefined;
}

/** How many jobs a change left alone, for each reason. */
export type Left = Partial<
  Record<
    "missing" | "unaffected" | "running" | "needed" | "keyTaken" | "noStep" | "locked" | "movedOn",
    number
  >
>;

export interface Report {
  changed: number;
  /** The selected jobs that were not changed after all. */
  left: Left;
  /** How many selected jobs are still to do, after an abort or an error. */
  remaining: number;
}

/** A change whose jobs have been selected and counted, but not yet changed. */
export interface Plan {
  /** How many jobs are selected. `run` touches no others, and changes each only once. */
  count: number;
  /** The highest id among the selected jobs. */
  maxId: number;
  /** How many of their child jobs a cancel or a retry would change too. */
  children: number;
  /** The jobs that match the filter, but that the action cannot change. */
  left: Left;
  /**
   * Makes the change. After an abort or an error, a second call continues where the first stopped.
   */
  run(options?: BulkOptions): Promise<number>;
  /** What has become of the selected jobs so far. */
  report(): Report;
}

export interface PruneOptions extends BulkOptions {
  olderThan: Duration;
  name?: string;
  status?: JobStatus | readonly JobStatus[];
}

export interface SendOptions {
  /**
   * Sends the message only to this wait, and not at all if the wait is not open. It is a span's
   * `wait`, or the name of a `job.receive`.
   */
  wait?: string;
}

/**
 * Reads and changes a queue's jobs. `Link` is the app's own columns on the jobs table. Methods that
 * change jobs resolve to the number of jobs changed.
 */
export interface Admin<Link = unknown> {
  /** The keys of the app's own columns. */
  readonly columns: readonly string[];

  /** For each job name: its counts, its oldest wait, and why its jobs are not running. */
  stats(): Promise<Stats>;
  /** Throughput, failures and wait over time. Default: the last hour, in 60 points. */
  series(options?: WindowOptions & { points?: number | undefined }): Promise<Series>;
  /** Jobs grouped by the cause of their last error. Default: the last 24 hours. */
  failures(options?: WindowOptions): Promise<Failures>;
  /**
   * Lists jobs, newest first. If the filter has a single status, pending jobs are listed by due
   * time, and finished jobs by finishing time, latest first.
   */
  list(filter?: JobFilter<Link>, page?: PageOptions): Promise<JobPage<Link>>;
  /** Counts the jobs that match. Beyond the `budget`, the count is a lower bound. */
  count(filter?: JobFilter<Link>): Promise<Count>;
  /**
   * For a filter that finds nothing, suggests the same filter with the spelling of `name` or
   * `linkText` corrected.
   */
  suggest(filter: JobFilter<Link>): Promise<JobFilter<Link> | undefined>;
  /** Reads one job, with all its steps. */
  get(id: number): Promise<JobDetails<Link> | undefined>;
  /**
   * Reads one job with a timeline of its steps, waits, races and calls. Unlike `get`, it reads only
   * a bounded number of steps.
   */
  trace(id: number, options?: TraceOptions): Promise<Trace<Link> | undefined>;
  schedules(options?: PageOptions & { name?: string | undefined }): Promise<SchedulePage>;

  /** Counts what an action would touch, and changes nothing until `run` is called. */
  plan(action: Action, which: Selection<Link>): Promise<Plan>;
  plan(action: "retry", which: Selection<Link>, options?: RetryOptions): Promise<Plan>;
  /** Gives failed and cancelled jobs fresh attempts. */
  retry(which: Selection<Link>, options?: BulkOptions & RetryOptions): Promise<number>;
  /** Cancels unfinished jobs. */
  cancel(which: Selection<Link>, options?: BulkOptions): Promise<number>;
  /** Ends a delay, a backoff or a snooze. */
  runNow(which: Selection<Link>, options?: BulkOptions): Promise<number>;
  /** Ends the `job.sleep` that each job is in. */
  wake(which: Selection<Link>, options?: BulkOptions): Promise<number>;
  /** Deletes jobs, except those that are running or that another job still needs. */
  delete(which: Selection<Link>, options?: BulkOptions): Promise<number>;
  /** Deletes the jobs that finished at least `olderThan` ago. */
  prune(options: PruneOptions): Promise<number>;

  /**
   * Sends one of the queue's messages to a job, after checking `data` by the message's schema.
   * Resolves to false if the job has finished or is gone, or if `wait` is not open.
   */
  send(id: number, message: string, data?: unknown, options?: SendOptions): Promise<boolean>;

  /** Stops every worker from claiming this name. */
  pause(name: string): Promise<void>;
  resume(name: string): Promise<void>;
}
