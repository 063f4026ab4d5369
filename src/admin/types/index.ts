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

/** A job's id, a filter that names something and holds no `undefined`, or the word "all". */
export type Selection<Link = unknown> = number | JobFilter<Link> | "all";

export interface BulkOptions {
  /** Called after each batch, with the number of jobs changed so far. */
  onProgress?: ((changed: number) => void) | undefined;
  /** Stops after the batch under way. The call still resolves to the number changed. */
  signal?: AbortSignal | undefined;
}

/** How many jobs were left alone, by the reason. */
export type Left = Partial<
  Record<
    "missing" | "unaffected" | "running" | "needed" | "keyTaken" | "noStep" | "locked" | "movedOn",
    number
  >
>;

export interface Report {
  changed: number;
  /** Of the jobs that were counted. */
  left: Left;
  /** Those that it has not come to, after an abort or an error. */
  remaining: number;
}

export interface Plan {
  /** How many jobs it has picked. `run` touches no others, and each of them only once. */
  count: number;
  /** The newest of them. */
  maxId: number;
  /** How many of their children a cancel or a retry would take along. */
  children: number;
  /** The jobs that match, and that it has not picked. */
  left: Left;
  /** A second call goes on where the first has stopped. */
  run(options?: BulkOptions): Promise<number>;
  /** What has become of the picked jobs so far. */
  report(): Report;
}

export interface PruneOptions extends BulkOptions {
  olderThan: Duration;
  name?: string;
  status?: JobStatus | readonly JobStatus[];
}

export interface SendOptions {
  /** The `wait` of a span, or the name of a `job.receive`. The message goes to that wait, or nowhere. */
  wait?: string;
}

/** `Link` is the app's own columns on the jobs table. Changes resolve to the number of jobs changed. */
export interface Admin<Link = unknown> {
  /** The keys of the app's own columns. */
  readonly columns: readonly string[];

  /** Each name's counts and oldest wait, and what holds its jobs up. */
  stats(): Promise<Stats>;
  /** Throughput, failures and wait over time. Default: the last hour, in 60 points. */
  series(options?: WindowOptions & { points?: number | undefined }): Promise<Series>;
  /** Jobs grouped by the cause of their last error. Default: the last 24 hours. */
  failures(options?: WindowOptions): Promise<Failures>;
  /** Newest first. With one status: pending jobs by due time, finished ones by the latest to finish. */
  list(filter?: JobFilter<Link>, page?: PageOptions): Promise<JobPage<Link>>;
  /** How many jobs match, up to the budget. */
  count(filter?: JobFilter<Link>): Promise<Count>;
  /** For a filter that finds nothing: the same with a `name` or `linkText` that differs only in spelling. */
  suggest(filter: JobFilter<Link>): Promise<JobFilter<Link> | undefined>;
  get(id: number): Promise<JobDetails<Link> | undefined>;
  /** A job with its steps, waits, races and calls in time. Unlike `get`, it reads a bounded number of them. */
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

  /** Sends one of the queue's messages, checked by its schema. False if the job has finished or is gone, or `wait` is not open. */
  send(id: number, message: string, data?: unknown, options?: SendOptions): Promise<boolean>;

  /** Stops every worker from claiming this name. */
  pause(name: string): Promise<void>;
  resume(name: string): Promise<void>;
}
