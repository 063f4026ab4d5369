// SKIP LOCKED never gets a job whose lock passes straight from one transaction to the next, as it
// does when a stream of requests all enqueue one `uniqueKey`. A worker that sees this happen joins
// the queue for that lock. It waits only briefly and commits as soon as it has the job, so the
// app's transactions behind it hardly notice.
import { type SQL, sql } from "drizzle-orm";
import { execute } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import { lockClause, waitingAtMost } from "../db/locks.js";
import { array } from "../db/params.js";
import { LOCK_TIMEOUT, sqlState } from "../db/query-error.js";
import { isWelcome, startAttempts } from "./claim.js";
import { inStartOrder } from "./claimed-row.js";
import { notPaused } from "./pause.js";
import type { Spec } from "./seams.js";
import type { ClaimedRow, OnLock, Terms } from "./types.js";

const PATIENCE = 250;

/** A job whose lock was waited for has most often changed meanwhile, and has a new address. */
export const BY_ID: SQL = sql`job.id = any(array(select id from claimed))`;

/** A query that locks those of these jobs that are still due, for the CTE `claimed`. */
export function lockDue(spec: Spec, ids: number[], terms: Terms, onLock: OnLock, when: SQL): SQL {
  const { jobs, now } = spec.tables;
  return sql`
    select job.id from ${jobs} as job
    where job.id = any(${array("bigint", ids)}::bigint[])
      and job.status || '' = 'pending' and job.run_at <= ${now} and ${isWelcome(terms)}
      and ${when} ${onLock === "wait" ? sql`and ${waitingAtMost(PATIENCE)}` : undefined}
    ${lockClause(onLock)}`;
}

/** Claims this one job, if its lock can be had in time. */
export async function claimContested(
  db: Handle,
  spec: Spec,
  id: number,
  terms: Terms,
): Promise<ClaimedRow[]> {
  const unpaused = notPaused(spec.tables, sql`${spec.name}::text`);
  const statement = sql`
    with claimed as materialized (${lockDue(spec, [id], terms, "wait", unpaused)})
    ${startAttempts(spec, terms, BY_ID)}`;
  return inStartOrder(await execute<ClaimedRow>(db, statement).catch(noneOnLockTimeout));
}

export function noneOnLockTimeout(error: unknown): never[] {
  if (sqlState(error) === LOCK_TIMEOUT) return [];
  throw error;
}
