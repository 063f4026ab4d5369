// No table lists the job names in use, so they are read from the indexes that start with the name.
import { type SQL, sql } from "drizzle-orm";
import { millis } from "../db/params.js";
import { distinctValues } from "../db/planner.js";
import type { Tables } from "../schema/tables.js";
import type { Context } from "./context.js";
import { readRow } from "./read.js";

/** A subquery for each `name` that has pending jobs, or finished ones. */
export function namesOf({ jobs }: Tables, kind: "pending" | "finished"): SQL {
  const where = kind === "pending" ? sql`job.status = 'pending'` : sql`job.finished_at is not null`;
  const names = distinctValues({ from: sql`${jobs} as job`, where, column: sql`job.name` });
  return sql`(select value as name from (${names}) as names)`;
}

/** The database's clock, and the names whose history to read: `only`, or else all. */
export function historyNames(
  { db, tables }: Context,
  only: string | undefined,
): Promise<{ now: number; names: string[] }> {
  const names = only === undefined ? namesOf(tables, "finished") : sql`(select ${only}::text)`;
  return readRow(db, sql`select ${millis(tables.now)} as now, array${names} as names`);
}
