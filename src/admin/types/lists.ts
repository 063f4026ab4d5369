import type { Duration } from "../../options.js";
import type { ErrorRecord, JobStatus } from "../../schema/types.js";

/** A number of jobs. `formatCount` writes it as "1,234", "~1.2M" or "5,000+". */
export interface Count {
  value: number;
  precision: "exact" | "about" | "atLeast";
}

/**
 * A status, with `pending` split into the jobs that are `due`, those `scheduled` for a time, and the
 * workflows that are `awaiting` a message or their children.
 */
export type State = Exclude<JobStatus, "pending"> | "due" | "scheduled" | "awaiting";

/** A job has to match every part. An empty list matches no job. */
export interface JobFilter<Link = unknown> {
  name?: string | undefined;
  status?: JobStatus | State | readonly (JobStatus | State)[] | undefined;
  ids?: readonly number[] | undefined;
  /** The app's own columns: `{ orderId: 42 }`. */
  link?: Partial<Link> | undefined;
  /** Like `link`, but with values as text, from a URL or a command line: `{ orderId: "42" }`. */
  linkText?: Record<string, string> | undefined;
  /** The `key` of a group from `failures`. */
  error?: string | undefined;
  /** Text that the last error contains, in any letter case. */
  errorText?: string | undefined;
  /** Jobs that finished at least this long ago. */
  olderThan?: Duration | undefined;
  /**
   * Jobs that were enqueued or finished within this long, or since this time. With `error` or
   * `errorText`, it selects jobs whose last error is that recent.
   */
  since?: Duration | Date | undefined;
  /** The children of this job's `job.call` and `job.callMany`. */
  caller?: number | undefined;
  /** With `caller`: only the children of the call with this step name. */
  call?: string | undefined;
  /** Jobs that are waiting for the message of this name. */
  message?: string | undefined;
  maxId?: number | undefined;
}

export interface PageOptions {
  /** Default 50, at most 1,000. */
  limit?: number | undefined;
  /** The `next` of the page before. */
  after?: string | undefined;
  /** The `previous` of the page after. */
  before?: string | undefined;
}

/** An error without its stack. `cause` is the innermost of its causes. */
export interface ErrorSummary extends Pick<ErrorRecord, "name" | "message" | "code" | "status"> {
  cause?: ErrorSummary;
}

export interface JobSummary<Link = unknown> {
  id: number;
  name: string;
  status: JobStatus;
  priority: number;
  attempt: number;
  createdAt: Date;
  runAt: Date;
  /** What a pending job that is not due waits for. */
  scheduledBy: "delay" | "backoff" | "snooze" | "sleep" | "message" | "children" | null;
  /** The names of the messages that the job is waiting for. */
  awaitedMessages: string[];
  /**
   * The job that caused this job's cancel: its caller, or a parent under
   * `onParentFailure: "cancel"`.
   */
  cancelledBy: (RelatedJob & { role: "caller" | "parent" }) | null;
  /** When the latest attempt was claimed. */
  lockedAt: Date | null;
  /** Like `lockedAt`, except that for a workflow it is when the first run was claimed. */
  startedAt: Date | null;
  finishedAt: Date | null;
  /** The app's own columns, as Postgres prints them. */
  linkText: Record<string, string | null> & { [Key in keyof Link]-?: string | null };
  /** The last failed attempt's error. */
  error: ErrorSummary | null;
}

export interface JobPage<Link = unknown> {
  now: Date;
  jobs: JobSummary<Link>[];
  /** Pass it as `after` for the next page. Undefined on the last page. */
  next: string | undefined;
  /** Pass it as `before` for the previous page. Undefined on the first page. */
  previous: string | undefined;
}

export interface RelatedJob {
  id: number;
  name: string;
  status: JobStatus;
}
