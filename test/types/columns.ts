// src/schema/types.ts spells out the column types by hand. They have to match the real columns.
import type { JobTables } from "drizzle-jobs";
import { pgTable } from "drizzle-orm/pg-core";
import { expectTypeOf } from "vitest";
import * as columns from "../../src/schema/columns.js";

/** What an app can observe of a table: the rows that it reads, and those that it may insert. */
type Rows<Table extends { $inferSelect: object; $inferInsert: object }> = [
  Table["$inferSelect"],
  Table["$inferInsert"],
];

const jobs = pgTable("jobs", columns.jobColumns());
const attempts = pgTable("job_attempts", columns.attemptColumns());
const limits = pgTable("job_limits", columns.limitColumns());
const schedules = pgTable("job_schedules", columns.scheduleColumns());
const steps = pgTable("job_steps", columns.stepColumns());
const messages = pgTable("job_messages", columns.messageColumns());
const chunks = pgTable("job_chunks", columns.chunkColumns());
const parks = pgTable("job_parks", columns.parkColumns());
const workers = pgTable("job_workers", columns.workerColumns());
const receipts = pgTable("job_receipts", columns.receiptColumns());

expectTypeOf<Rows<JobTables["jobs"]>>().toEqualTypeOf<Rows<typeof jobs>>();
expectTypeOf<Rows<JobTables["jobAttempts"]>>().toEqualTypeOf<Rows<typeof attempts>>();
expectTypeOf<Rows<JobTables["jobLimits"]>>().toEqualTypeOf<Rows<typeof limits>>();
expectTypeOf<Rows<JobTables["jobSchedules"]>>().toEqualTypeOf<Rows<typeof schedules>>();
expectTypeOf<Rows<JobTables["jobSteps"]>>().toEqualTypeOf<Rows<typeof steps>>();
expectTypeOf<Rows<JobTables["jobMessages"]>>().toEqualTypeOf<Rows<typeof messages>>();
expectTypeOf<Rows<JobTables["jobChunks"]>>().toEqualTypeOf<Rows<typeof chunks>>();
expectTypeOf<Rows<JobTables["jobParks"]>>().toEqualTypeOf<Rows<typeof parks>>();
expectTypeOf<Rows<JobTables["jobWorkers"]>>().toEqualTypeOf<Rows<typeof workers>>();
expectTypeOf<Rows<JobTables["jobReceipts"]>>().toEqualTypeOf<Rows<typeof receipts>>();

type KeysOfAny<Row> = { [Key in keyof Row]: 0 extends 1 & Row[Key] ? Key : never }[keyof Row];
type AnyColumns = { [Name in keyof JobTables]: KeysOfAny<JobTables[Name]["$inferSelect"]> };
expectTypeOf<AnyColumns[keyof JobTables]>().toBeNever();
