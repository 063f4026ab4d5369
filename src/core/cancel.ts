import { type SQL, sql } from "drizzle-orm";
import { executeJson } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import type { Tables } from "../schema/tables.js";
import { CHECK_LEASES, REVIEW_MARKS, wakeWorkers } from "./notify.js";

/** Unfinished jobs, and failed ones that block their `fifoKey`. */
export const CANCELLABLE: SQL = sql`(status in ('pending', 'processing', 'waiting') or (status = 'failed' and block_on_failure))`;

/** Cancels the jobs that match, and gives their number. */
export function cancel(db: Handle, tables: Tables, condition: SQL): Promise<number> {
  const { jobs, now } = tables;
  // The token stays, so that a worker that holds the job can tell a cancel from a lost lease.
  return executeJson(
    db,
    sql`
      with cancelled as (
        update ${jobs}
        set status = 'cancelled', finished_at = ${now}, locked_until = null,
            to_review = case when fifo_key is not null then 'key' end
        where (${condition}) and ${CANCELLABLE}
        returning lease_token, to_review
      ),
      news as (
        select ${CHECK_LEASES}::text as name from cancelled where lease_token is not null
        union all
        select ${REVIEW_MARKS}::text from cancelled where to_review is not null
      )
      select count(*)::text as json, ${wakeWorkers(tables, sql`news`)} from cancelled`,
  );
}
