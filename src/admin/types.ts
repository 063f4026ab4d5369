import type { Duration } from "../options.js";
import type { AttemptOutcome, CatchUp, ErrorRecord, JobStatus, Overlap } from "../schema/types.js";

export interface AdminOptions {
  /** About how many jobs `stats`, `series` and `failures` read before they estimate. Default 100,000. */
  budget?: number | undefined;
}

/** A number of jobs. `formatCount` writes it as "1,234", "~1.2M" or "5,000+". */
export interface Count {
  value: number;
  precision: "exact" | "about" | "atLeast";
}

/** A status, with `pending` split into the jobs that are `due` and those `scheduled` for later. */
export type State = Exclude<JobStatus, "pending"> | "due" | "scheduled";

export interface NameStats {
  name: string;
  /** False for a name that is in the database but not among the queue's definitions. */
  defined: boolean;
  paused: boolean;
  counts: Record<State, Count>;
  /** How long the oldest due job has waited, in milliseconds. */
  oldestWait: number | null;
}

export interface Stats {
  /** The database's clock. */
  now: Date;
  names: NameStats[];
  total: Pick<NameStats, "counts" | "oldestWait">;
}

/** A job has to match every part. An empty list matches no job. */
export interface JobFilter<Link = unknown> {
  name?: string | undefined;
  status?: JobStatus | readonly JobStatus[] | undefined;
  ids?: readonly number[] | undefined;
  /** The app's own columns: `{ orderId: 42 }`. */
  link?: Partial<Link> | undefined;
  /** The same as text, from a URL or a command line: `{ orderId: "42" }`. */
  linkText?: Record<string, string> | undefined;
  /** The `key` of a group from `failures`. */
  error?: string | undefined;
  /** Jobs that finished at least this long ago. */
  olderThan?: Duration | undefined;
  maxId?: number | undefined;
}

export interface PageOptions {
  /** Default 50, at most 1,000. */
  limit?: number | undefined;
  /** The `next` of the page before. */
  after?: string | undefined;
}

export interface JobSummary<Link = unknown> {
  id: number;
  name: string;
  status: JobStatus;
  priority: number;
  attempt: number;
  createdAt: Date;
  runAt: Date;
  /** When the latest attempt was claimed. */
  lockedAt: Date | null;
  finishedAt: Date | null;
  /** The app's own columns, as Postgres prints them. */
  linkText: Record<string, string | null> & { [Key in keyof Link]-?: string | null };
  /** The last failed attempt's error. */
  error: { name: string; message: string } | null;
}

export interface JobPage<Link = unknown> {
  now: Date;
  jobs: JobSummary<Link>[];
  /** Undefined on the last page. */
  next: string | undefined;
}

export interface RelatedJob {
  id: number;
  name: string;
  status: JobStatus;
}

/** Why a job is not running. `worker` means that it could run, and no worker has claimed it yet. */
export type WaitReason =
  | { kind: "delay" | "backoff" | "sleep"; until: Date }
  /** `until` is when it goes on without one, if it ever does. */
  | { kind: "message"; messages: string[]; until: Date | null }
  | { kind: "children"; steps: string[] }
  | { kind: "paused" | "keyPaused" | "worker" }
  | { kind: "parent" | "fifoKey"; job: RelatedJob }
  | { kind: "limit" | "keyLimit"; limit: "concurrency" | "rate"; max: number };

export interface FailedAttempt {
  attempt: number;
  outcome: AttemptOutcome;
  error: ErrorRecord;
  startedAt: Date | null;
  finishedAt: Date;
}

export interface JobDetails<Link = unknown> extends JobSummary<Link> {
  now: Date;
  payload: unknown;
  result: unknown;
  progress: unknown;
  /** In the order they finished. */
  steps: { name: string; value: unknown; finishedAt: Date }[];
  /** The job's own, or else its definition's. */
  maxAttempts: number | null;
  failures: number;
  lostWorkers: number;
  lockedUntil: Date | null;
  tickAt: Date | null;
  uniqueKey: string | null;
  fifoKey: string | null;
  limitKey: string | null;
  /** The last 100 that went wrong, oldest first. */
  attempts: FailedAttempt[];
  /** Up to 100, those that have not completed first. */
  parents: RelatedJob[];
  parentCount: number;
  /** Up to 100. */
  children: RelatedJob[];
  childCount: number;
  /** Empty unless the job is `pending` or `waiting`. */
  waitingFor: WaitReason[];
  /** Which actions would change this job. */
  can: Record<Action, boolean>;
}

export interface WindowOptions {
  name?: string | undefined;
  /** How far back to look. */
  window?: Duration | undefined;
}

/** The jobs of one name whose last errors differ only in numbers and ids. */
export interface FailureGroup {
  key: string;
  name: string;
  /** The latest of the errors. */
  error: { name: string; message: string };
  /** How many of the jobs have failed for good, will be tried again, and have since completed. */
  failed: number;
  retrying: number;
  recovered: number;
  firstAt: Date;
  lastAt: Date;
  lastJobId: number;
}

export interface Failures {
  now: Date;
  /** Up to 200, those with the most failed jobs first. */
  groups: FailureGroup[];
  /** False if the window held too many failures to read, so that the counts are of the latest. */
  complete: boolean;
}

export interface Point {
  /** The start of the stretch of time. */
  at: Date;
  completed: number;
  /** Jobs that failed for good. */
  failed: number;
  /** Attempts that threw, timed out or lost their worker. */
  errors: number;
  /** The completed jobs' mean time from due to claimed, in milliseconds. */
  wait: number | null;
}

export interface Series {
  now: Date;
  /** The length of a point, in milliseconds. The last point is still filling. */
  step: number;
  /** True if some points come from a sample. */
  estimated: boolean;
  total: Point[];
  /** The names that have something to show. */
  names: { name: string; estimated: boolean; points: Point[] }[];
}

export interface ScheduleSummary {
  name: string;
  key: string;
  cron: string;
  timeZone: string;
  catchUp: CatchUp;
  overlap: Overlap;
  payload: unknown;
  nextTickAt: Date | null;
  lastTickAt: Date | null;
  /** From a definition's `schedule` option, or from a call to `schedule()`. */
  source: "code" | "database";
  /** True for a schedule from code that no running worker declares, and so does not fire. */
  abandoned: boolean;
}

export interface SchedulePage {
  now: Date;
  schedules: ScheduleSummary[];
  next: string | undefined;
}

export type Action = "retry" | "cancel" | "runNow" | "delete";

/** A job's id, a filter that names something and holds no `undefined`, or the word "all". */
export type Selection<Link = unknown> = number | JobFilter<Link> | "all";

export interface BulkOptions {
  /** Called after each batch, with the number of jobs changed so far. */
  onProgress?: ((changed: number) => void) | undefined;
  /** Stops after the batch under way. The call still resolves to the number changed. */
  signal?: AbortSignal | undefined;
}

export interface Plan {
  /** How many jobs the action would touch now. */
  count: number;
  /** The newest of them. `run` leaves later jobs alone. */
  maxId: number;
  run(options?: BulkOptions): Promise<number>;
}

export interface PruneOptions extends BulkOptions {
  olderThan: Duration;
  name?: string;
  status?: JobStatus | readonly JobStatus[];
}

/** `Link` is the app's own columns on the jobs table. Changes resolve to the number of jobs changed. */
export interface Admin<Link = unknown> {
  /** The keys of the app's own columns. */
  readonly columns: readonly string[];

  /** Counts, oldest wait and pause of each name. */
  stats(): Promise<Stats>;
  /** Throughput, failures and wait over time. Default: the last hour, in 60 points. */
  series(options?: WindowOptions & { points?: number | undefined }): Promise<Series>;
  /** Jobs grouped by their last error. Default: the last 24 hours. */
  failures(options?: WindowOptions): Promise<Failures>;
  /** Newest first. With one status: pending jobs by due time, finished ones by the latest to finish. */
  list(filter?: JobFilter<Link>, page?: PageOptions): Promise<JobPage<Link>>;
  get(id: number): Promise<JobDetails<Link> | undefined>;
  schedules(options?: PageOptions & { name?: string | undefined }): Promise<SchedulePage>;

  /** Counts what an action would touch, and changes nothing until `run` is called. */
  plan(action: Action, which: Selection<Link>): Promise<Plan>;
  /** Gives failed and cancelled jobs fresh attempts. */
  retry(which: Selection<Link>, options?: BulkOptions): Promise<number>;
  /** Cancels unfinished jobs. */
  cancel(which: Selection<Link>, options?: BulkOptions): Promise<number>;
  /** Ends a delay or a backoff. */
  runNow(which: Selection<Link>, options?: BulkOptions): Promise<number>;
  /** Deletes jobs, except those that are running or that another job still needs. */
  delete(which: Selection<Link>, options?: BulkOptions): Promise<number>;
  /** Deletes the jobs that finished at least `olderThan` ago. */
  prune(options: PruneOptions): Promise<number>;

  /** Stops every worker from claiming this name. */
  pause(name: string): Promise<void>;
  resume(name: string): Promise<void>;
}
