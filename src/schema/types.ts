// Table types that tsc infers are tied to the Drizzle version that built the package. These are
// written so that the app's own Drizzle, 0.45 or 1.0, computes them.
import type { $Type, HasDefault, IsIdentity, NotNull } from "drizzle-orm";
import type {
  bigint,
  boolean,
  customType,
  integer,
  pgTable,
  text,
  timestamp,
  uuid,
} from "drizzle-orm/pg-core";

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
  /** Set if outcomes with lower numbers reached the handler only after this call: the last that it had got. */
  after?: number;
  /** True if the call ran by itself, inside another step or in a middleware. */
  detached?: true;
  /** What a step threw, if that was no object. */
  thrown?: { value?: unknown };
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

/** A job's finished steps by name. */
export type Steps = Record<string, FinishedStep>;

/** A step that waits, as it was first reached. Times are milliseconds since 1970. */
export interface Wait {
  kind: "sleep" | "receive" | "call" | "callMany";
  since: number;
  until?: number;
  messages?: string[];
  /** The children's name, and their ids as runs of consecutive numbers. */
  job?: string;
  ids?: [first: number, last: number][];
  /** Milliseconds for which the handler was seen to have other work in hand. */
  linger?: number;
  /** True of a sleep that was ended by hand, which has set its `until`. */
  woken?: true;
}

/** All the waits that a job has reached. One that has ended is among its steps too. */
export type Waits = Record<string, Wait>;

/** What would wake a parked job before its `run_at`: messages and calls, by name. */
export interface Parked {
  messages?: string[];
  calls?: string[];
}

/** A message that a job has yet to receive. `sentAt` is milliseconds since 1970. */
export interface StoredMessage {
  id: string;
  name: string;
  data: unknown;
  sentAt: number;
}

/**
 * A value of `to_review`. Each asks a worker to check whether some waiting job may now run, except
 * `next`, which only turns features/fifo/shortcut.ts off for its line.
 */
export type Mark = "caller" | "children" | "parents" | "key" | "line" | "next";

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
}

/** When each paused limit key may run again, in milliseconds since 1970. "" is the whole name. */
export type Pauses = Record<string, number>;

/** The names that share a limit. Times are milliseconds since 1970. */
export interface Members {
  /** When each last claimed jobs. */
  claimed?: Record<string, number>;
  /** Those that the limit has held back, in turn, and since when the first has had room. */
  waiting?: string[];
  offeredAt?: number | undefined;
}

/** What `pgTable` takes as columns. */
export type ColumnBuilders = ReturnType<Parameters<typeof pgTable>[1]>;

type Table<Name extends string, Columns extends ColumnBuilders> = ReturnType<
  typeof pgTable<Name, Columns>
>;

// With no type arguments, the last overload of `text` would give `any`.
type Text<T = string> = $Type<ReturnType<typeof text<string, [string, ...string[]]>>, T>;
type Integer = ReturnType<typeof integer>;
type Id = $Type<ReturnType<typeof bigint>, number>;
type Time = $Type<ReturnType<typeof timestamp>, Date>;
type Json<T = unknown> = ReturnType<ReturnType<typeof customType<{ data: T }>>>;
type Flag = Defaulted<ReturnType<typeof boolean>>;
type Defaulted<T extends ColumnBuilders[string]> = HasDefault<NotNull<T>>;

export type JobColumns = {
  id: IsIdentity<Id, "byDefault">;
  name: NotNull<Text>;
  payload: NotNull<Json>;
  status: Defaulted<Text<JobStatus>>;
  priority: Defaulted<Integer>;
  attempt: Defaulted<Integer>;
  maxAttempts: Integer;
  failures: Defaulted<Integer>;
  lostWorkers: Defaulted<Integer>;
  runAt: Defaulted<Time>;
  lockedAt: Time;
  lockedUntil: Time;
  leaseToken: ReturnType<typeof uuid>;
  claimedAhead: Flag;
  createdAt: Defaulted<Time>;
  finishedAt: Time;
  result: Json;
  progress: Json;
  steps: Json<Steps>;
  tickAt: Time;
  traceContext: Json<Record<string, string>>;
  uniqueKey: Text;
  debounced: Flag;
  throttledUntil: Time;
  limitKey: Text;
  fifoKey: Text;
  blockOnFailure: Flag;
  dependsOn: Json<number[]>;
  blockedBy: Id;
  awaited: Flag;
  toReview: Text<Mark>;
  djReadyAt: Time;
  djFifoTurn: Defaulted<Id>;
  djRecentSteps: Json<Steps>;
  djBatchLimit: Integer;
  djOptions: Json<StoredOptions>;
  djContext: Json;
  djWaits: Json<Waits>;
  djParked: Json<Parked>;
  djInbox: Json<StoredMessage[]>;
  djCaller: Id;
  djCall: Text;
};

type AttemptColumns = {
  id: IsIdentity<Id, "byDefault">;
  jobId: NotNull<Id>;
  attempt: NotNull<Integer>;
  outcome: NotNull<Text<AttemptOutcome>>;
  error: NotNull<Json<ErrorRecord>>;
  startedAt: Time;
  finishedAt: Defaulted<Time>;
};

type StepColumns = {
  jobId: NotNull<Id>;
  name: NotNull<Text>;
  try: Defaulted<Integer>;
  kind: NotNull<Text<StepKind>>;
  status: NotNull<Text<StepStatus>>;
  value: Json;
  error: Json<ErrorRecord>;
  kept: Flag;
  attempt: NotNull<Integer>;
  startedAt: Defaulted<Time>;
  finishedAt: Time;
  until: Time;
  details: NotNull<Json<StepDetails>>;
  callOrder: Integer;
  outcomeOrder: Integer;
  revision: Defaulted<Integer>;
  watching: Flag;
  watchedChildId: Id;
};

type MessageColumns = {
  id: IsIdentity<Id, "byDefault">;
  jobId: NotNull<Id>;
  name: NotNull<Text>;
  data: NotNull<Json>;
  bytes: NotNull<Integer>;
  sentAt: Defaulted<Time>;
  childId: Id;
};

type ParkColumns = {
  id: IsIdentity<Id, "byDefault">;
  process: NotNull<ReturnType<typeof uuid>>;
  jobIds: NotNull<Json<number[]>>;
  expiresAt: NotNull<Time>;
};

type WorkerColumns = {
  key: NotNull<ReturnType<typeof uuid>>;
  names: NotNull<Json<string[]>>;
  slots: NotNull<Integer>;
  fullNames: NotNull<Json<string[]>>;
  seenAt: NotNull<Time>;
  expiresAt: NotNull<Time>;
};

type ReceiptColumns = {
  token: NotNull<Text>;
  turn: Defaulted<Integer>;
  underWay: Flag;
  content: NotNull<Json>;
  expiresAt: NotNull<Time>;
};

type LimitColumns = {
  name: NotNull<Text>;
  key: NotNull<Text>;
  paused: Flag;
  lastKey: Text;
  starts: Json<Starts>;
  expiresAt: Time;
  pauses: Json<Pauses>;
  members: Json<Members>;
  record: Json;
};

type ScheduleColumns = {
  name: NotNull<Text>;
  key: NotNull<Text>;
  cron: NotNull<Text>;
  timeZone: NotNull<Text>;
  catchUp: NotNull<Text<CatchUp>>;
  payload: NotNull<Json>;
  nextTickAt: Time;
  lastTickAt: Time;
  declaredAt: Time;
  versions: Json<string[]>;
  overlap: Defaulted<Text<Overlap>>;
  lastJobId: Id;
  skipped: Json<SkippedTick>;
};

export type NoColumns = Record<never, never>;

/** The tables that `jobTables` returns. Export every one from your schema file. */
export interface JobTables<Columns extends ColumnBuilders = NoColumns, Prefix extends string = ""> {
  jobs: Table<`${Prefix}jobs`, JobColumns & Columns>;
  jobAttempts: Table<`${Prefix}job_attempts`, AttemptColumns>;
  jobLimits: Table<`${Prefix}job_limits`, LimitColumns>;
  jobSchedules: Table<`${Prefix}job_schedules`, ScheduleColumns>;
  jobSteps: Table<`${Prefix}job_steps`, StepColumns>;
  jobMessages: Table<`${Prefix}job_messages`, MessageColumns>;
  jobParks: Table<`${Prefix}job_parks`, ParkColumns>;
  jobWorkers: Table<`${Prefix}job_workers`, WorkerColumns>;
  jobReceipts: Table<`${Prefix}job_receipts`, ReceiptColumns>;
}
