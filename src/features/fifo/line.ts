import { type SQL, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import { entriesFrom, exactly, NO_SORT } from "../../db/sql/planner.js";
import { HOLDS_FIFO_KEY } from "../../schema/indexes.js";

/** A query for the id of the job that holds `key`. */
export function holderOf(jobs: PgTable, key: SQL): SQL {
  return sql`
    select id from ${jobs}, ${NO_SORT}
    where ${HOLDS_FIFO_KEY} and ${exactly(sql`fifo_key`, key)}
    order by fifo_key desc, dj_fifo_turn desc
    limit 1`;
}

/** A query for the first job that waits for `key`, from the id `from` on. */
export function firstInLine(jobs: PgTable, key: SQL, from: SQL = sql`0`): SQL {
  return sql`
    select job.ctid as address, job.id, job.blocked_by, job.to_review
    from ${jobs} as job, ${NO_SORT}
    where job.status = 'waiting' and ${entriesFrom(sql`job.fifo_key`, key, sql`job.id`, from)}
    order by job.fifo_key, job.id
    limit 1`;
}
