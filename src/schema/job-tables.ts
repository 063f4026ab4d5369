import { is, sql } from "drizzle-orm";
import {
  type AnyPgColumn,
  check,
  type ForeignKeyBuilder,
  foreignKey,
  index,
  PgColumnBuilder,
  PgSchema,
  pgSchema,
  pgTable,
  primaryKey,
} from "drizzle-orm/pg-core";
import { JobsError } from "../errors.js";
import { boolean, checkKeys, describe, invalid, isObject } from "../options.js";
import {
  attemptColumns,
  chunkColumns,
  jobColumns,
  limitColumns,
  messageColumns,
  parkColumns,
  receiptColumns,
  scheduleColumns,
  stepColumns,
  workerColumns,
} from "./columns.js";
import { getsIndex, jobIndexes, UNWATCHED_CALL } from "./indexes.js";
import type { ColumnBuilders, JobColumns, JobTables, NoColumns } from "./table-types.js";
import { labelTables } from "./tables.js";
import { JOB_STATUSES } from "./types.js";

export interface JobTablesOptions<Columns extends ColumnBuilders, Prefix extends string> {
  /** The app's own columns on `jobs`, usually foreign keys. Each gets an index. */
  columns?: Columns & { [Key in keyof JobColumns]?: never };
  /** Goes before every table name: `"queue_"` gives `queue_jobs`. */
  prefix?: Prefix;
  /** A `pgSchema(...)` that your schema file exports too, or the name of one that exists. */
  schema?: { schemaName: string } | string;
  /** Turns row-level security on: only the tables' owner and roles with a policy reach any row. */
  rls?: boolean;
}

// Postgres cuts names at 63 bytes, and drizzle-kit would then never find them again.
const MAX_IDENTIFIER_BYTES = 63;
const PREFIX = /^[a-z_][a-z0-9_]{0,29}$/i;

/** Builds the queue's tables, for your own drizzle-kit to migrate. */
export function jobTables<Columns extends ColumnBuilders = NoColumns, Prefix extends string = "">(
  options: JobTablesOptions<Columns, Prefix> = {},
): JobTables<Columns, Prefix> {
  checkKeys("jobTables", options, ["columns", "prefix", "schema", "rls"]);
  const { columns = {}, prefix = "", schema, rls = false } = options;
  if (prefix !== "" && !(typeof prefix === "string" && PREFIX.test(prefix))) {
    throw invalid("jobTables: prefix", "up to 30 letters, digits and underscores", prefix);
  }
  const table = tableFunction(schema);
  const appIndexes = appColumnIndexes(columns, prefix);

  // Literal text, since drizzle-kit would write a parameter into a migration as "$1".
  const statuses = sql.raw(JOB_STATUSES.map((status) => `'${status}'`).join(", "));

  const jobs = table(`${prefix}jobs`, { ...jobColumns(), ...columns }, (job) => [
    check(`${prefix}jobs_status_check`, sql`status in (${statuses})`),
    ...jobIndexes(prefix, job),
    ...appIndexes.map(({ key, name }) => {
      const column = job[key as "id"];
      return index(name).on(column).where(sql`${column} is not null`);
    }),
  ]);

  const toJobs = (name: string, column: AnyPgColumn): ForeignKeyBuilder =>
    foreignKey({ name: `${prefix}${name}_fk`, columns: [column], foreignColumns: [jobs.id] });

  const jobAttempts = table(`${prefix}job_attempts`, attemptColumns(), (attempt) => [
    toJobs("job_attempts_job_id", attempt.jobId).onDelete("cascade"),
    index(`${prefix}job_attempts_job_idx`).on(attempt.jobId, attempt.attempt),
  ]);

  const jobLimits = table(`${prefix}job_limits`, limitColumns(), (limit) => [
    primaryKey({ name: `${prefix}job_limits_pkey`, columns: [limit.name, limit.key] }),
  ]);

  const jobSchedules = table(`${prefix}job_schedules`, scheduleColumns(), (schedule) => [
    primaryKey({ name: `${prefix}job_schedules_pkey`, columns: [schedule.name, schedule.key] }),
    index(`${prefix}job_schedules_next_idx`).on(schedule.name, schedule.nextTickAt),
  ]);

  const jobSteps = table(`${prefix}job_steps`, stepColumns(), (step) => [
    primaryKey({ name: `${prefix}job_steps_pkey`, columns: [step.jobId, step.name, step.try] }),
    toJobs("job_steps_job_id", step.jobId).onDelete("cascade"),
    toJobs("job_steps_watched_child_id", step.watchedChildId).onDelete("set null"),
    index(`${prefix}job_steps_watched_idx`)
      .on(step.watchedChildId)
      .where(sql`watched_child_id is not null`),
    index(`${prefix}job_steps_unwatched_idx`).on(step.jobId).where(UNWATCHED_CALL),
  ]);

  const jobMessages = table(`${prefix}job_messages`, messageColumns(), (message) => [
    toJobs("job_messages_job_id", message.jobId).onDelete("cascade"),
    index(`${prefix}job_messages_job_idx`).on(
      message.jobId,
      message.name,
      message.sentAt,
      message.id,
    ),
  ]);

  const jobChunks = table(`${prefix}job_chunks`, chunkColumns(), (chunk) => [
    primaryKey({ name: `${prefix}job_chunks_pkey`, columns: [chunk.jobId, chunk.position] }),
    toJobs("job_chunks_job_id", chunk.jobId).onDelete("cascade"),
  ]);

  const jobParks = table(`${prefix}job_parks`, parkColumns(), (park) => [
    index(`${prefix}job_parks_expiry_idx`).on(park.expiresAt),
  ]);

  // A key of one column is declared on that column, or `drizzle-kit push` would rebuild it every time.
  const jobWorkers = table(`${prefix}job_workers`, workerColumns());
  const jobReceipts = table(`${prefix}job_receipts`, receiptColumns());

  const tables = {
    jobs,
    jobAttempts,
    jobLimits,
    jobSchedules,
    jobSteps,
    jobMessages,
    jobChunks,
    jobParks,
    jobWorkers,
    jobReceipts,
  };
  if (boolean("jobTables: rls", rls)) for (const each of Object.values(tables)) each.enableRLS();
  labelTables(tables, { prefix, rls }, Object.keys(columns));
  return tables as unknown as JobTables<Columns, Prefix>;
}

function tableFunction(schema: unknown): typeof pgTable {
  if (schema === undefined || schema === "public") return pgTable;
  const found = typeof schema === "string" && schema !== "" ? pgSchema(schema) : schema;
  if (!is(found, PgSchema)) throw invalid("jobTables: schema", "a pgSchema(...) or a name", schema);
  return found.table as unknown as typeof pgTable;
}

function appColumnIndexes(columns: unknown, prefix: string): { key: string; name: string }[] {
  if (!isObject(columns)) throw invalid("jobTables: columns", "an object of columns", columns);
  const taken = Object.keys(jobColumns()).map(snakeCase);

  return Object.entries(columns).flatMap(([key, column]) => {
    const what = `jobTables: column ${describe(key)}`;
    if (!is(column, PgColumnBuilder)) throw invalid(what, "a Drizzle pg-core column", column);
    const { config } = column as unknown as { config: { name: string; columnType: string } };
    if (taken.includes(snakeCase(key)) || taken.includes(config.name)) {
      throw new JobsError("INVALID_OPTION", `${what} is already in the table. Rename yours.`);
    }
    taken.push(snakeCase(key));
    if (!getsIndex(config)) return [];

    const name = `${prefix}jobs_by_${snakeCase(key)}_idx`;
    if (new TextEncoder().encode(name).length > MAX_IDENTIFIER_BYTES) {
      throw new JobsError(
        "INVALID_OPTION",
        `${what} makes an index name over Postgres's 63 bytes. Shorten the key or the prefix.`,
      );
    }
    return { key, name };
  });
}

function snakeCase(key: string): string {
  return key.replace(/([a-z0-9])([A-Z])/g, "$1_$2").toLowerCase();
}
