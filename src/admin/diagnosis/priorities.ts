import { type SQL, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import { distinctValues } from "../../db/sql/planner.js";

/** A query for each `priority` among the rows, named `job`, that are `pending`, highest first. */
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
