// Ready jobs: how a claim knows which priorities and limit keys have due jobs.
//
// A claim goes through a name's priorities from the highest. If it tried every priority that has a pending job,
// then 100,000 reminders for next week, each with a score as its priority, would cost every claim 100,000 index
// probes. So a claim tries only priority 0 and the priorities that have a ready job.
//
// A job is ready if it was due when it was inserted, or if `makeReady` has since seen it fall due. The indexes
// work that out from the row, so it also holds for a job that plain SQL has added or delayed. A job with priority
// 0 and no limit key needs none of this, and is in none of those indexes.
import { type SQL, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import { countChanged } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { distinctValues, NO_SORT } from "../../db/sql/planner.js";
import { NOT_READY, READY_WITH_PRIORITY } from "../../schema/indexes.js";
import type { Tables } from "../../schema/tables.js";

const READY_BATCH = 2_000;

/** A query for the priorities at which `name` may have a due job, highest first, as `value`. */
export function readyPriorities(jobs: PgTable, name: SQL): SQL {
  return distinctValues({
    from: sql`${jobs} as job`,
    where: sql`${READY_WITH_PRIORITY} and job.name = ${name}`,
    column: sql`job.priority`,
    descending: true,
    including: sql`0`,
  });
}

/** FROM, WHERE and ORDER BY clauses for the jobs of `name` that are not ready, the soonest due first. */
export function notReady(jobs: PgTable, name: SQL, dueBy?: SQL): SQL {
  return sql`
    from ${jobs} as job, ${NO_SORT}
    where ${NOT_READY} and job.name = ${name} ${dueBy && sql`and job.run_at <= ${dueBy}`}
    order by job.run_at`;
}

/** True if `name` has a pending job that is due. At priority 0, it has to be due since `since`. */
export function hasDueJob({ jobs, now }: Tables, name: SQL, since: SQL): SQL {
  return sql`(coalesce(
    (select true from ${jobs} as job, ${NO_SORT}
      where job.status = 'pending' and job.name = ${name} and job.priority = 0 and job.run_at <= ${since}
      order by job.run_at limit 1),
    (select true from ${jobs} as job, ${NO_SORT}
      where ${READY_WITH_PRIORITY} and job.name = ${name} order by job.priority limit 1),
    (select true ${notReady(jobs, name, now)} limit 1)
  ) is true)`;
}

/** Makes a batch of the name's due jobs ready, and gives true if there may be more. */
export async function makeReady(db: Handle, { jobs, now }: Tables, name: string): Promise<boolean> {
  const change = sql`
    update ${jobs} set dj_ready_at = run_at
    where id = any(array(
      select job.id ${notReady(jobs, sql`(select ${name}::text)`, now)}
      limit ${READY_BATCH}::int
      for no key update skip locked
    ))`;
  return (await countChanged(db, change)) === READY_BATCH;
}
