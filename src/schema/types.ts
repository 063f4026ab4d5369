// The values that the tables hold. table-types.ts has the types of the tables themselves.

export const JOB_STATUSES = [
  "pending",
  "processing",
  "completed",
  "failed",
  "cancelled",
  "waiting",
] as const;

export const FINISHED = ["completed", "failed", "cancelled"] as const;

export type JobStatus = (typeof JOB_STATUSES)[number];

export function isFinished(status: JobStatus): boolean {
  return (FINISHED as readonly JobStatus[]).includes(status);
}

/** How an attempt went wrong. */
export type AttemptOutcome = "threw" | "timed_out" | "lost";

/** A thrown value as `jobAttempts.error` keeps it. */
export interface ErrorRecord {
  name: string;
  message: string;
  code?: string;
  /** The HTTP status, for an error that has one. */
  status?: number;
  stack?: string;
  /** The step that threw it, or that was running when the time ran out. */
  step?: string;
  cause?: ErrorRecord;
  /** The members of an `AggregateError`. */
  errors?: ErrorRecord[];
}

/** The method of `job` that made a row of `jobSteps`. */
export type StepKind = "step" | "sleep" | "receive" | "call" | "callMany" | "race";

/** A `callMany` has `failed` if any child did not complete. The losers of a `job.race` are `cancelled`. */
export type StepStatus = "open" | "completed" | "failed" | "cancelled";

/** What only some rows of `jobSteps` have. */
export interface StepDetails {
  /** The messages that a `receive` asks for. */
  messages?: string[];
  /** What their data has to contain. */
  match?: unknown;
  /** True of a `job.stream`. */
  stream?: true;
  /** How many of a step's own attempts have failed, while it has more. */
  failures?: number;
  /** The first and the latest of its own attempts that failed and were followed by another. */
  tries?: StoredTry[];
  /** When its latest attempt began, if it has `tries`. */
  triedAt?: number;
  /** The `job.race` and the branch in which the call was made. */
  race?: { name: string; branch: string };
  /** The name of a call's children, and their ids as runs of consecutive numbers. */
  job?: string;
  ids?: [first: number, last: number][];
  /** The branch of a race that ended first. */
  winner?: string;
  /** True of a sleep that was ended by hand, which has set its `until`. */
  woken?: true;
  /** The definition's `version`, if it is above 1. */
  version?: number;
  /** Set if the handler made this call after awaiting something that is no step: for how many milliseconds. */
  gap?: number;
  /**
   * Set if the handler made this call before some earlier outcomes had reached it. It is the number of the last
   * one that had.
   */
  after?: number;
  /** True if the call ran by itself, inside another step or in a middleware. */
  detached?: true;
  /**
   * When a detached call was made and when it ended, by the counter of `callOrder`. Only a retry from a step reads
   * these.
   */
  order?: number;
  ended?: number;
  /** What a step threw, if that was no object. */
  thrown?: { value?: unknown };
}

/** Times are milliseconds, by the clock of the worker. */
export interface StoredTry {
  attempt: number;
  at: number;
  took: number;
  error: ErrorRecord;
}

export interface FinishedStep {
  /** A step that returned nothing has none. */
  value?: unknown;
  finishedAt: string;
  /** Its place among the job's steps, in the order in which the handler got them. */
  order?: number;
  /** True of a call with a child that did not complete. A retry of the job makes it wait again. */
  failed?: true;
}

/** A job's finished steps by name, as earlier releases stored them. */
export type Steps = Record<string, FinishedStep>;

/** A step that waits, as 0.2.0 stored it. Times are milliseconds since 1970. */
export interface Wait {
  kind: "sleep" | "receive" | "call" | "callMany";
  since: number;
  until?: number;
  messages?: string[];
  /** The children's name, and their ids as runs of consecutive numbers. */
  job?: string;
  ids?: [first: number, last: number][];
  /** True of a sleep that was ended by hand, which has set its `until`. */
  woken?: true;
}

/** All the waits that a job has reached. One that has ended is among its steps too. */
export type Waits = Record<string, Wait>;

/** The `run_at` of a job that waits with no end. Drizzle would read `infinity` as an invalid Date. */
export const NEVER = Date.UTC(9999, 0);

/** What would wake a parked job before its `run_at`: messages and calls, by name. */
export interface Parked {
  messages?: string[];
  /** For a message that is wanted only with certain data: JSON, one of which it has to contain. */
  matches?: Record<string, unknown[]>;
  /** The steps that wait for those messages. A `receive` that has lost a `Promise.race` is not among them. */
  receives?: string[];
  calls?: string[];
  /** True if a step is waiting for its next attempt. */
  retrying?: true;
}

/** A message that a job has yet to receive. `sentAt` is milliseconds since 1970. */
export interface StoredMessage {
  id: string;
  name: string;
  data: unknown;
  sentAt: number;
}

/** When jobs under a rate limit were claimed, in milliseconds since 1970, and how many. */
export type Starts = [time: number, count: number][];

/** Which of a schedule's missed ticks get a job. */
export type CatchUp = "latest" | "all" | "none";

/** Whether a tick gets a job while the schedule's last job is unfinished. */
export type Overlap = "allow" | "skip";

/** A tick that made no job: for an `error`, or else because it was missed. `at` is milliseconds since 1970. */
export interface SkippedTick {
  at: number;
  error?: Pick<ErrorRecord, "name" | "message">;
}

/** What becomes of a job when one in its `dependsOn` fails for good or is cancelled. */
export type OnParentFailure = "wait" | "run" | "cancel";

/** Times are milliseconds. */
export interface StoredOptions {
  timeout?: number;
  maxWait?: number;
  onParentFailure?: OnParentFailure;
  /** The key of the schedule that made the job. */
  schedule?: string;
  /** Whether unread messages still hold up the job's completion: see features/workflows/messages/unread.ts. */
  mail?: string;
  /** What the claim after the job's latest park is to read: see features/workflows/storage/read-ahead.ts. */
  readAhead?: { question: string; withLog: boolean };
  /**
   * How often a restart or retry has cleared the job's steps, and the position of its last chunk before the latest
   * restart.
   */
  generation?: number;
  chunksAfter?: number;
  /** The start of the run in which a workflow stored its first step. */
  startedAt?: number;
  /** Set if a wait was answered while the job was running: see features/workflows/storage/parking.ts. */
  answered?: true;
  /** The attempt of its latest restart, which counts as progress. */
  restartedIn?: number;
  /** True if it last restarted because of an unread message. */
  forUnread?: boolean;
  /** The definition's `onCancelled`, for a cancel in a process that lacks the definition. */
  onCancelled?: StoredFollowUp;
  /** Set if a cancel has enqueued this job: the cancelled job's `attempt` at that moment. */
  cancelledIn?: number;
}

/** What it takes to enqueue the job of an `onFailed` or an `onCancelled` without its definition. */
export interface StoredFollowUp {
  name: string;
  priority: number;
  /** The follow-up job's limit key. */
  key?: string;
  options?: StoredOptions;
}

/** When each paused limit key may run again, in milliseconds since 1970. "" is the whole name. */
export type Pauses = Record<string, number>;

/** The names that share a limit. Times are milliseconds since 1970. */
export interface Members {
  /** When each name last claimed jobs. */
  claimed?: Record<string, number>;
  /**
   * The names that the limit has held back, the next to go first, and since when there has been room for that one.
   */
  waiting?: string[];
  offeredAt?: number | undefined;
}
