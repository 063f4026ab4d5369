import type { Duration } from "../../options.js";
import type { AttemptOutcome, ErrorRecord, JobStatus, StepKind } from "../../schema/types.js";

/** A number of jobs. `formatCount` writes it as "1,234", "~1.2M" or "5,000+". */
export interface Count {
  value: number;
  precision: "exact" | "about" | "atLeast";
}

/** A status, with `pending` split into the jobs that are `due` and those `scheduled` for later. */
export type State = Exclude<JobStatus, "pending"> | "due" | "scheduled";

/** A job has to match every part. An empty list matches no job. */
export interface JobFilter<Link = unknown> {
  name?: string | undefined;
  status?: JobStatus | State | readonly (JobStatus | State)[] | undefined;
  ids?: readonly number[] | undefined;
  /** The app's own columns: `{ orderId: 42 }`. */
  link?: Partial<Link> | undefined;
  /** The same as text, from a URL or a command line: `{ orderId: "42" }`. */
  linkText?: Record<string, string> | undefined;
  /** The `key` of a group from `failures`. */
  error?: string | undefined;
  /** Jobs that finished at least this long ago. */
  olderThan?: Duration | undefined;
  /** Jobs that were enqueued or finished since this long ago, or this time. With `error`: that had it since. */
  since?: Duration | Date | undefined;
  /** The children of this job's `job.call` and `job.callMany`. */
  caller?: number | undefined;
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

/** An error with no stack. `cause` is the innermost. */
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
  /** When the latest attempt was claimed. */
  lockedAt: Date | null;
  finishedAt: Date | null;
  /** The app's own columns, as Postgres prints them. */
  linkText: Record<string, string | null> & { [Key in keyof Link]-?: string | null };
  /** The last failed attempt's error. */
  error: ErrorSummary | null;
}

export interface JobPage<Link = unknown> {
  now: Date;
  jobs: JobSummary<Link>[];
  /** Undefined on the last page. */
  next: string | undefined;
  /** Undefined on the first. */
  previous: string | undefined;
}

export interface RelatedJob {
  id: number;
  name: string;
  status: JobStatus;
}

/** What is known of the workers that handle a name. */
export interface Workers {
  /** `busy` ones are at work on other jobs. `free` ones have a slot, and should claim at any moment. */
  state: "none" | "busy" | "free";
  /** How many are running. A drain and an app's own loop are not counted, though they set `state`. */
  count: number;
  lastSeenAt: Date | null;
  /** The jobs that they hold, by name, the most first. */
  inHand: { name: string; count: number }[];
}

/** Why a job is not running. An `until` that is null means no set end. */
export type WaitReason =
  | { kind: "delay" | "backoff" | "snooze" | "sleep"; until: Date }
  | { kind: "message"; messages: string[]; until: Date | null }
  | { kind: "children"; steps: string[] }
  | { kind: "paused" | "keyPaused"; until: Date | null }
  | { kind: "parent" | "fifoKey"; job: RelatedJob }
  | {
      kind: "limit" | "keyLimit";
      limit: "concurrency" | "rate";
      max: number;
      /** A rate's period, in milliseconds. */
      per?: number | undefined;
      /** When a rate next lets a job through. */
      until: Date | null;
      group?: string;
    }
  | ({ kind: "worker"; defined: boolean } & Workers);

export interface FailedAttempt {
  attempt: number;
  outcome: AttemptOutcome;
  error: ErrorRecord;
  startedAt: Date | null;
  finishedAt: Date;
}

/** A sleep, a wait for a message or a call, that the handler has reached. */
export interface ReachedWait {
  step: string;
  kind: Exclude<StepKind, "step" | "race">;
  startedAt: Date;
  /** When a sleep ends, or a wait for a message gives up. */
  until: Date | null;
  /** The messages that would end it, and the one that did. */
  messages: string[];
  received: { name: string; data: unknown } | null;
  /** The name and number of a call's children. */
  children: { name: string; count: number } | null;
  endedAt: Date | null;
  /** True of a sleep that `wake` has ended. */
  woken: boolean;
  /** True if it ended because its branch lost a `job.race`. */
  lostRace: boolean;
}

/** The children of one `job.call` or `job.callMany`. */
export interface Call {
  step: string;
  name: string;
  /** How many it added. The `counts` leave out those that have been deleted. */
  total: number;
  counts: Partial<Record<JobStatus, Count>>;
  /** Up to ten, the failed ones first. `calls` is null for a child whose own were not read. */
  jobs: (RelatedJob & { calls: Call[] | null })[];
}

export type Action = "retry" | "cancel" | "runNow" | "wake" | "delete";

export interface JobDetails<Link = unknown> extends JobSummary<Link> {
  now: Date;
  payload: unknown;
  result: unknown;
  progress: unknown;
  /** In the order they finished. */
  steps: { name: string; kind: StepKind; value: unknown; finishedAt: Date }[];
  /** In the order they were reached. */
  waits: ReachedWait[];
  /** The messages that it has not received yet. */
  inbox: { name: string; data: unknown; sentAt: Date }[];
  caller: RelatedJob | null;
  /** Its latest 100, with their children's own, to three levels. */
  calls: Call[];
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
  attemptCount: number;
  /** Up to 100, those that have not completed first. */
  parents: RelatedJob[];
  parentCount: number;
  /** Up to 100 of the jobs that depend on it. */
  children: RelatedJob[];
  childCount: number;
  /** Empty unless the job is `pending` or `waiting`. */
  waitingFor: WaitReason[];
  /** Which actions would change this job. */
  can: Record<Action, boolean>;
}
