import { type SQL, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import { wakeWorkers } from "../../core/notify.js";
import { lockMarks, REVIEWED, type Reviewed, someMarks, type Where } from "../../core/review.js";
import { executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { among, exactly, NO_SORT } from "../../db/planner.js";
import { sqlState, UNIQUE_VIOLATION } from "../../db/query-error.js";
import { HOLDS_FIFO_KEY } from "../../schema/indexes.js";
import type { Tables } from "../../schema/tables.js";

const SKIM_BATCH = 20_000;

function isFree(jobs: PgTable, key: SQL): SQL {
  return sql`(select true from ${jobs} where ${HOLDS_FIFO_KEY} and fifo_key = ${key}
    order by fifo_key limit 1) is null`;
}

/** The id of the job whose turn it is on `key`, or null if the key is held or that job blocked. */
export function nextInLine(jobs: PgTable, key: SQL): SQL {
  return sql`(
    select case when job.blocked_by is null then job.id end
    from ${jobs} as job, ${NO_SORT}
    where job.status = 'waiting' and ${exactly(sql`job.fifo_key`, key)} and ${isFree(jobs, key)}
    order by job.fifo_key, job.id
    limit 1
  )`;
}

/** Lets the next job through on each marked `fifoKey` that no job holds. */
export async function reviewKeys(
  db: Handle,
  tables: Tables,
  review: "key" | "line",
  where: Where,
): Promise<Reviewed> {
  const { jobs, now } = tables;
  const isFreed = among(sql`job.id`, sql`select id from freed`);
  const statement = sql`
    with ${lockMarks(jobs, review, where)},
    line as materialized (
      select line.key, ${nextInLine(jobs, sql`line.key`)} as next
      from (select distinct fifo_key as key from marked) as line
    ),
    freed as materialized (
      select job.id
      from line,
      lateral (
        select job.id from ${jobs} as job
        where job.id = line.next and job.status || '' = 'waiting' and job.blocked_by is null
        for no key update skip locked
      ) as job
    ),
    done as materialized (
      select id from marked
      where fifo_key is null or fifo_key not in (
        select key from line where next is not null and next not in (select id from freed)
      )
    ),
    changed as (
      update ${jobs} as job
      set status = case when ${isFreed} then 'pending' else job.status end,
          run_at = case when ${isFreed} then greatest(job.run_at, ${now}) else job.run_at end,
          to_review = null
      where job.id = any(array(select id from done union all select id from freed))
      returning job.name, ${isFreed} as freed, job.to_review
    )
    select ${REVIEWED}, ${wakeWorkers(tables, sql`changed where freed`)}`;

  try {
    return await executeJson(db, statement);
  } catch (error) {
    // Two workers chose different jobs of one key, and the index let only the first through.
    if (sqlState(error) === UNIQUE_VIOLATION)
      return { found: 1, kept: 1, last: 0, next: [], freed: [] };
    throw error;
  }
}

export interface Skimmed {
  /** The first marked job whose key no job holds, if there is one. */
  free: number | null;
  /** The last marked job that it saw, if there may be more. */
  last: number | null;
}

/** Reads the `line` marks beyond the job `after`, and changes nothing. */
export function skimLines(db: Handle, { jobs }: Tables, after: number): Promise<Skimmed> {
  return executeJson(
    db,
    sql`
      select json_build_object(
        'free', min(first) filter (where ${isFree(jobs, sql`line.key`)}),
        'last', case when sum(marks) = ${SKIM_BATCH}::int then max(last) end
      )::text as json
      from (
        select fifo_key as key, min(id) as first, max(id) as last, count(*) as marks
        from (${someMarks(jobs, sql`(select 'line')`, SKIM_BATCH, { after })}) as mark
        group by fifo_key
      ) as line`,
  );
}
