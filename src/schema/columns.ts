import { sql } from "drizzle-orm";
import { bigint, boolean, customType, integer, text, timestamp, uuid } from "drizzle-orm/pg-core";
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

// Drizzle 0.45's own jsonb() parses twice on read, so the string "123" comes back as a number.
const json = customType<{ data: unknown }>({
  dataType: () => "jsonb",
  toDriver: (value) => sql`${JSON.stringify(value)}::text::jsonb`,
});

// Unlike jsonb, this type keeps the text that it was given: the order of keys, and any escape.
const exactJson = customType<{ data: unknown }>({
  dataType: () => "json",
  toDriver: (value) => sql`${JSON.stringify(value)}::text::json`,
});

const time = (name: string) => timestamp(name, { withTimezone: true });
const identity = () => bigint("id", { mode: "number" }).primaryKey().generatedByDefaultAsIdentity();

// Every column spells out its SQL name, so that Drizzle's `casing` option cannot change it. A change here has to
// be repeated in table-types.ts, and the type tests compare the two.

export const jobColumns = () => ({
  id: identity(),
  name: text("name").notNull(),
  payload: json("payload").notNull(),
  status: text("status").$type<JobStatus>().notNull().default("pending"),
  priority: integer("priority").notNull().default(0),
  attempt: integer("attempt").notNull().default(0),
  maxAttempts: integer("max_attempts"),
  failures: integer("failures").notNull().default(0),
  lostWorkers: integer("lost_workers").notNull().default(0),
  runAt: time("run_at").notNull().defaultNow(),
  lockedAt: time("locked_at"),
  lockedUntil: time("locked_until"),
  leaseToken: uuid("lease_token"),
  claimedAhead: boolean("claimed_ahead").notNull().default(false),
  createdAt: time("created_at").notNull().defaultNow(),
  finishedAt: time("finished_at"),
  result: json("result"),
  progress: json("progress"),
  steps: json("steps").$type<Steps>(),
  tickAt: time("tick_at"),
  traceContext: json("trace_context").$type<Record<string, string>>(),

  uniqueKey: text("unique_key"),
  debounced: boolean("debounced").notNull().default(false),
  throttledUntil: time("throttled_until"),
  limitKey: text("limit_key"),
  fifoKey: text("fifo_key"),
  blockOnFailure: boolean("block_on_failure").notNull().default(false),
  dependsOn: bigint("depends_on", { mode: "number" }).array(),
  blockedBy: bigint("blocked_by", { mode: "number" }),
  awaited: boolean("awaited").notNull().default(false),
  toReview: text("to_review"),

  // Apps have columns of their own on this table, so new ones take the reserved prefix `dj`.
  djReadyAt: time("dj_ready_at"),
  // Only workers of 0.2.0 set this to anything but 0: see features/fifo/review.ts.
  djFifoTurn: bigint("dj_fifo_turn", { mode: "number" }).notNull().default(0),
  // This, `steps`, `djWaits` and `djInbox` hold what earlier releases stored: see features/workflows/storage/older-formats.ts.
  djRecentSteps: json("dj_recent_steps").$type<Steps>(),
  // The largest batch that the job may run in, once a batch with it has thrown: see features/batches.
  djBatchLimit: integer("dj_batch_limit"),
  // Enqueue options that few jobs have share one column, which keeps the row narrow.
  djOptions: json("dj_options").$type<StoredOptions>(),
  djContext: json("dj_context"),
  // Sleeps, messages and children: see features/workflows.
  djWaits: json("dj_waits").$type<Waits>(),
  djParked: json("dj_parked").$type<Parked>(),
  djInbox: json("dj_inbox").$type<StoredMessage[]>(),
  djCaller: bigint("dj_caller", { mode: "number" }),
  djCall: text("dj_call"),
});

export const attemptColumns = () => ({
  id: identity(),
  jobId: bigint("job_id", { mode: "number" }).notNull(),
  attempt: integer("attempt").notNull(),
  outcome: text("outcome").$type<AttemptOutcome>().notNull(),
  error: json("error").$type<ErrorRecord>().notNull(),
  startedAt: time("started_at"),
  finishedAt: time("finished_at").notNull().defaultNow(),
});

export const stepColumns = () => ({
  jobId: bigint("job_id", { mode: "number" }).notNull(),
  name: text("name").notNull(),
  // A step whose error the handler caught may be called again under its name, in a new row.
  try: integer("try").notNull().default(1),
  kind: text("kind").$type<StepKind>().notNull(),
  status: text("status").$type<StepStatus>().notNull(),
  value: exactJson("value"),
  error: exactJson("error").$type<ErrorRecord>(),
  // True of an error that the handler has caught and acted on. A replay throws it again, and does not rerun the
  // step.
  kept: boolean("kept").notNull().default(false),
  attempt: integer("attempt").notNull(),
  startedAt: time("started_at").notNull().defaultNow(),
  finishedAt: time("finished_at"),
  // When a sleep ends, or a wait for a message gives up.
  until: time("until"),
  details: exactJson("details").$type<StepDetails>().notNull(),

  // One counter for each job numbers the handler's calls and their outcomes: see features/workflows/engine/log.ts.
  callOrder: integer("call_order"),
  outcomeOrder: integer("outcome_order"),
  revision: integer("revision").notNull().default(0),
  // How a caller learns that a child was deleted: see features/workflows/children/deleted-children.ts.
  watching: boolean("watching").notNull().default(false),
  watchedChildId: bigint("watched_child_id", { mode: "number" }),
});

export const messageColumns = () => ({
  id: identity(),
  jobId: bigint("job_id", { mode: "number" }).notNull(),
  name: text("name").notNull(),
  data: json("data").notNull(),
  bytes: integer("bytes").notNull(),
  sentAt: time("sent_at").notNull().defaultNow(),
  // True if the message came by `sendOrEnqueue`. Its job then restarts rather than complete without reading it.
  mustBeRead: boolean("must_be_read").notNull().default(false),
  // Set if this is a child's result for its caller: see features/workflows/children/saved-results.ts.
  childId: bigint("child_id", { mode: "number" }),
});

export const chunkColumns = () => ({
  jobId: bigint("job_id", { mode: "number" }).notNull(),
  // The position counts up within a job, through all its streams and restarts.
  position: bigint("position", { mode: "number" }).notNull(),
  step: text("step").notNull(),
  // NULL says that the stream has started again.
  value: exactJson("value"),
  createdAt: time("created_at").notNull().defaultNow(),
});

export const parkColumns = () => ({
  id: identity(),
  process: uuid("process").notNull(),
  jobIds: json("job_ids").$type<number[]>().notNull(),
  expiresAt: time("expires_at").notNull(),
});

export const workerColumns = () => ({
  key: uuid("key").primaryKey(),
  names: json("names").$type<string[]>().notNull(),
  slots: integer("slots").notNull(),
  // The names for which the worker had no free slot.
  fullNames: json("full_names").$type<string[]>().notNull(),
  seenAt: time("seen_at").notNull(),
  expiresAt: time("expires_at").notNull(),
});

export const receiptColumns = () => ({
  token: text("token").primaryKey(),
  turn: integer("turn").notNull().default(0),
  underWay: boolean("under_way").notNull().default(false),
  content: json("content").notNull(),
  expiresAt: time("expires_at").notNull(),
});

export const limitColumns = () => ({
  name: text("name").notNull(),
  key: text("key").notNull(),
  paused: boolean("paused").notNull().default(false),
  lastKey: text("last_key"),
  starts: json("starts").$type<Starts>(),
  expiresAt: time("expires_at"),
  pauses: json("pauses").$type<Pauses>(),
  members: json("members").$type<Members>(),
  // See features/limits/used-up.ts. Release 0.2.0 has other uses for it, in rows whose `name` starts with a space.
  record: json("record"),
});

export const scheduleColumns = () => ({
  name: text("name").notNull(),
  key: text("key").notNull(),
  cron: text("cron").notNull(),
  timeZone: text("time_zone").notNull(),
  catchUp: text("catch_up").$type<CatchUp>().notNull(),
  payload: json("payload").notNull(),
  nextTickAt: time("next_tick_at"),
  lastTickAt: time("last_tick_at"),
  declaredAt: time("declared_at"),
  versions: json("versions").$type<string[]>(),
  overlap: text("overlap").$type<Overlap>().notNull().default("allow"),
  lastJobId: bigint("last_job_id", { mode: "number" }),
  skipped: json("skipped").$type<SkippedTick>(),
});
