import { type SQL, sql } from "drizzle-orm";
import { executeJson } from "../../db/execute.js";
import { type Database, type Handle, isTransaction } from "../../db/handle.js";
import { sqlState, UNIQUE_VIOLATION } from "../../db/query-error.js";
import { andAlso } from "../../db/sql/params.js";
import { fromFeatures, mayHaveChildren, spreadsTo, type TablesAndFeatures } from "../hooks.js";
import { notifyEach, REVIEW_MARKS } from "../notify.js";
import { markOn } from "../review/marks.js";

export const RETRYABLE: SQL = sql`status in ('failed', 'cancelled')`;

const MAX_TRIES = 5;

/**
 * `queue.retry`: gives the failed and cancelled jobs that match a fresh set of attempts, and resolves to their
 * number. `from` names the step from which a workflow should run again.
 */
export async function retry(
  db: Handle,
  tables: TablesAndFeatures,
  condition: SQL,
  from?: string,
): Promise<number> {
  const run = (handle: Handle): Promise<number> =>
    executeJson(handle, statement(tables, condition, from));

  // Another transaction may be taking a retried job's `uniqueKey`. That shows only as a unique violation, and the
  // next try sees the other job. The savepoint keeps the caller's transaction usable.
  for (let tries = 1; ; tries++) {
    try {
      return await (isTransaction(db) ? (db as Database<Handle>).transaction(run) : run(db));
    } catch (error) {
      if (sqlState(error) !== UNIQUE_VIOLATION || tries === MAX_TRIES) throw error;
    }
  }
}

function statement(tables: TablesAndFeatures, condition: SQL, from: string | undefined): SQL {
  const { jobs, begun } = tables;
  const mark = markOn(tables, "retry");
  const allowed = fromFeatures(tables, (feature) => feature.onRetry?.(tables).where);
  const retrying = (which: SQL): SQL => sql`
    update ${jobs} as job
    set status = case when ${mark} is null then 'pending' else 'waiting' end,
        to_review = ${mark},
        run_at = ${begun}, dj_ready_at = ${begun},
        failures = 0, lost_workers = 0, finished_at = null, lease_token = null
        ${andAlso(fromFeatures(tables, (feature) => feature.onRetry?.(tables).set))}
    where ${which} and ${sql.join([RETRYABLE, ...allowed], sql` and `)}
    returning id, ${mayHaveChildren(tables)} as calls,
      case when to_review is null then name else ${REVIEW_MARKS}::text end as name`;
  const callers = sql`select id from retried where calls union all select id from spread where calls`;
  const after = tables.features.flatMap(
    (feature) => feature.onRetry?.(tables).after?.(callers, from) ?? [],
  );
  const news = sql`(select name from retried union all select name from spread) as news`;
  return sql`
    with matched as materialized (select id from ${jobs} where (${condition}) and ${RETRYABLE}),
    retried as (${retrying(sql`id = any(array(select id from matched))`)}),
    spread as (${retrying(spreadsTo(tables, "retry", sql`retried`, from))})
    ${andAlso(after)}
    select count(*)::text as json, ${notifyEach(tables, news)} from retried`;
}
