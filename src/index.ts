// The package's main entry. It exports every type that the public types are made of, because an app
// that emits declarations has to be able to name them.
export type { StandardSchemaV1 } from "@standard-schema/spec";
export { createQueue, type Queue, type QueueOptions } from "./create-queue.js";
export type { Database, Handle } from "./db/handle.js";
export { type QueryCache, skipJobTables } from "./db/query-cache.js";
export { type ErrorCode, JobsError, PermanentError } from "./errors.js";
export type { Duration } from "./options.js";
export { unchecked } from "./payloads/unchecked.js";
export { type JobTablesOptions, jobTables } from "./schema/job-tables.js";
export type * from "./schema/table-types.js";
export type * from "./schema/types.js";
export type * from "./types/batch.js";
export type * from "./types/define-options.js";
export type * from "./types/enqueue.js";
export type * from "./types/job.js";
export type * from "./types/queue.js";
export type * from "./types/telemetry.js";
export type * from "./types/values.js";
export type * from "./types/waits.js";
export type * from "./types/watch.js";
export type * from "./types/worker.js";
