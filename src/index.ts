export { createQueue, type Queue, type QueueOptions } from "./create-queue.js";
export type { Database, Handle } from "./db/handle.js";
export { type ErrorCode, JobsError, PermanentError } from "./errors.js";
export type { Duration } from "./options.js";
export { type JobTablesOptions, jobTables } from "./schema/job-tables.js";
export type {
  AttemptOutcome,
  CatchUp,
  ErrorRecord,
  JobStatus,
  JobTables,
  OnParentFailure,
  Overlap,
} from "./schema/types.js";
export type {
  Batch,
  BatchHandler,
  BatchJob,
  BatchOptions,
  BatchResults,
  FailedJob,
} from "./types/batch.js";
export type { Handler, Job, LinkValues, Middleware, Parent, Snoozed } from "./types/job.js";
export type {
  ClaimedJob,
  ClaimOptions,
  DeclaredSchedule,
  DefineOptions,
  Definition,
  Enqueued,
  EnqueueFromOptions,
  EnqueueOptions,
  FromJson,
  JobsQuery,
  Key,
  KeyLimitOptions,
  LimitOptions,
  LinkOf,
  NameLimitOptions,
  PauseOptions,
  QueueTables,
  Retention,
  ScheduleOptions,
  WaitOptions,
  Which,
} from "./types/queue.js";
export type { AttemptTelemetry, Telemetry, TraceContext } from "./types/telemetry.js";
export type { CallOptions, Child, Message, Moment, Received } from "./types/waits.js";
export type {
  HandlerOptions,
  JobEvent,
  Logger,
  StopOptions,
  Worker,
  WorkerEvents,
  WorkerHealth,
  WorkerOptions,
} from "./types/worker.js";
