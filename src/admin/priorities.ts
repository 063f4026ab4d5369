import { type SQL, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import { distinctValues } from "../db/sql/planner.js";

/**
 * A query for each distinct `priority` of the rows that match `pending`, highest first. That
 * condition calls the row `job`.
 */
export function pendingPriorities(jobs: PgTable, pending: SQL): SQL {
  const from = sql`${jobs} as job`;
  const values = distinctValues({
    from,
    where: pending,
    column: sql`job.priority`,
    descending: true,
  });
  return sql`select value as priority from (${values}) as priorities`;
}
