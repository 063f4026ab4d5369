import { type SQL, sql } from "drizzle-orm";
import { executeJson } from "../db/execute.js";
import { type Database, type Handle, isTransaction } from "../db/handle.js";
import { sqlState, UNIQUE_VIOLATION } from "../db/query-error.js";
import { HOLDS_UNIQUE_KEY } from "../schema/indexes.js";
import type { Tables } from "../schema/tables.js";
import { REVIEW_MARKS, wakeWorkers } from "./notify.js";

export const RETRYABLE: SQL = sql`status in ('failed', 'cancelled')`;

const MAX_TRIES = 5;

/**
 * Gives the failed and cancelled jobs that match a fresh set of attempts, and their number. A job
 * whose `uniqueKey` another job now holds is left as it is.
 */
export async function retry(db: Handle, tables: Tables, condition: SQL): Promise<number> {
  const run = (handle: Handle): Promise<number> =>
    executeJson(handle, statement(tables, condition));

  // A twin that is not yet committed shows only as a violation, and the next try sees it. The
  // savepoint keeps the caller's transaction usable.
  for (let tries = 1; ; tries++) {
    try {
      return await (isTransaction(db) ? (db as Database<Handle>).transaction(run) : run(db));
    } catch (error) {
      if (sqlState(error) !== UNIQUE_VIOLATION || tries === MAX_TRIES) throw error;
    }
  }
}

function statement(tables: Tables, condition: SQL): SQL {
  const { jobs, begun } = tables;
  return sql`
    with matched as materialized (
      select id, name, unique_key, unique_key is not null and throttled_until is null as needs_key
      from ${jobs}
      where (${condition}) and ${RETRYABLE}
    ),
    chosen as (
      select id from matched where not needs_key
      union all
      select max(id) from matched
      where needs_key and not exists (
        select from ${jobs}
        where ${HOLDS_UNIQUE_KEY} and name = matched.name and unique_key = matched.unique_key
      )
      group by name, unique_key
    ),
    retried as (
      update ${jobs}
      set status = case when fifo_key is null and depends_on is null then 'pending' else 'waiting' end,
          to_review = case when depends_on is not null then 'parents'
                           when fifo_key is not null then 'key' end,
          blocked_by = depends_on[1],
          run_at = ${begun}, failures = 0, lost_workers = 0, finished_at = null, lease_token = null
      where id = any(array(select id from chosen)) and ${RETRYABLE}
      returning case when to_review is null then name else ${REVIEW_MARKS}::text end as name
    )
    select count(*)::text as json, ${wakeWorkers(tables, sql`retried`)} from retried`;
}
