// No table lists the job names in use, so they are read from the indexes that start with the name.
import { type SQL, sql } from "drizzle-orm";
import { distinctValues } from "../../db/sql/planner.js";
import type { Tables } from "../../schema/tables.js";

/** A subquery for each `name` that has pending jobs, or finished ones. */
export function namesOf({ jobs }: Tables, kind: "pending" | "finished"): SQL {
  const where = kind === "pending" ? sql`job.status = 'pending'` : sql`job.finished_at is not null`;
  const names = distinctValues({ from: sql`${jobs} as job`, where, column: sql`job.name` });
  return sql`(select value as name from (${names}) as names)`;
}
