import { type SQL, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import { NO_SORT } from "../db/planner.js";

/**
 * The priorities among the rows, named `job`, that are `pending`: highest first, one probe each.
 *
 * Claims ask for one priority at a time. Without that equality, `run_at <= now` could not end
 * the index scan, and each claim would walk every job that is scheduled for later.
 */
export function pendingPriorities(jobs: PgTable, pending: SQL): SQL {
  return sql`
    with recursive hop(priority) as (
      select 2147483648
      union all
      select (
        select job.priority::bigint
        from ${jobs} as job, ${NO_SORT}
        where ${pending} and job.priority < hop.priority
        order by job.priority desc
        limit 1
      )
      from hop
      where hop.priority is not null
    )
    select priority::int from hop where priority < 2147483648`;
}
