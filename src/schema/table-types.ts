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
import type {
  AttemptOutcome,
  CatchUp,
  ErrorRecord,
  JobStatus,
  Members,
  Overlap,
  Parked,
  Pauses,
  SkippedTick,
  Starts,
  StepDetails,
  StepKind,
  StepStatus,
  Steps,
  StoredMessage,
  StoredOptions,
  Waits,
} from "./types.js";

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
  toReview: Text;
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
  mustBeRead: Flag;
  childId: Id;
};

type ChunkColumns = {
  jobId: NotNull<Id>;
  position: NotNull<Id>;
  step: NotNull<Text>;
  value: Json;
  createdAt: Defaulted<Time>;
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
  jobChunks: Table<`${Prefix}job_chunks`, ChunkColumns>;
  jobParks: Table<`${Prefix}job_parks`, ParkColumns>;
  jobWorkers: Table<`${Prefix}job_workers`, WorkerColumns>;
  jobReceipts: Table<`${Prefix}job_receipts`, ReceiptColumns>;
}
