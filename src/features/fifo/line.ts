// Lookups in the index that has the jobs of each FIFO key in order.

import { type SQL, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import { entriesFrom, NO_SORT } from "../../db/sql/planner.js";
import { FIFO_PLACE, IN_FIFO_INDEX } from "../../schema/indexes.js";

/** Only this feature may free a job that has a key. */
export const HAS_FIFO_KEY: SQL = sql`fifo_key is not null`;

/** A query for the id of the job that holds `key`. It reads backwards, past no entries of earlier holders. */
export function holderOf(jobs: PgTable, key: SQL): SQL {
  return sql`
    select id from ${jobs}, ${NO_SORT}
    where ${IN_FIFO_INDEX} and ${entriesFrom(sql`fifo_key`, key, FIFO_PLACE, sql`0`, "desc")}
    order by fifo_key desc, ${FIFO_PLACE} desc
    limit 1`;
}

/** A query for the `id` and `address` of the first job that waits for `key`. */
export function firstInLine(jobs: PgTable, key: SQL): SQL {
  return sql`
    select id, job.ctid as address from ${jobs} as job, ${NO_SORT}
    where ${IN_FIFO_INDEX} and ${entriesFrom(sql`fifo_key`, key, FIFO_PLACE, sql`1`)}
    order by fifo_key, ${FIFO_PLACE}
    limit 1`;
}
