// Lookups among the jobs of one FIFO key. Each is a single probe of an index.

import { type SQL, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import { exactly, NO_SORT } from "../../db/sql/planner.js";
import { HOLDS_FIFO_KEY } from "../../schema/indexes.js";

export const HAS_FIFO_KEY: SQL = sql`fifo_key is not null`;

/**
 * For the SET clause that gives a job its key. The unique index is on `fifo_key` and `dj_fifo_turn`, a column that
 * is left from 0.2.0. So the index guards a key only while every job that takes it has the same value there.
 */
export const RESET_TURN: SQL = sql`dj_fifo_turn = 0`;

/** A query for the id of the job that holds `key`. It reads backwards, to meet the newest index entry first. */
export function holderOf(jobs: PgTable, key: SQL): SQL {
  return sql`
    select id from ${jobs}, ${NO_SORT}
    where ${HOLDS_FIFO_KEY} and ${exactly(sql`fifo_key`, key)}
    order by fifo_key desc, dj_fifo_turn desc
    limit 1`;
}

/** A query for the `id` and `address` of the first job that waits for `key`. */
export function firstInLine(jobs: PgTable, key: SQL): SQL {
  return sql`
    select job.id, job.ctid as address from ${jobs} as job, ${NO_SORT}
    where job.status = 'waiting' and ${exactly(sql`job.fifo_key`, key)}
    order by job.fifo_key, job.id
    limit 1`;
}
