// Claims of jobs that were chosen beforehand: by a limit, for a batch, or because one is contested.
//
// SKIP LOCKED never gets a job whose lock passes straight from one transaction to the next, as it
// does when a stream of requests all enqueue one `uniqueKey`. Such a job is contested, and a worker
// that sees one joins the queue for its lock. It waits only briefly and commits as soon as it has
// the job, so the app's transactions behind it hardly notice.
import { type SQL, sql } from "drizzle-orm";
import { execute } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { isLockTimeout } from "../../db/query-error.js";
import { lockClause, type OnLock, waitingAtMost } from "../../db/sql/locks.js";
import { anyOf } from "../../db/sql/params.js";
import { notPaused } from "../manage/pause.js";
import type { Spec } from "../seams.js";
import type { ClaimedRow, Terms } from "../types.js";
import { BY_ADDRESS, mayRunHere, startAttempts } from "./claim.js";
import { inStartOrder } from "./claimed-row.js";

const PATIENCE = 250;

/** A query that locks those of these jobs that are still due, for the CTE `claimed`. */
export function lockDue(spec: Spec, ids: number[], terms: Terms, onLock: OnLock, when: SQL): SQL {
  const { jobs, now } = spec.tables;
  return sql`
    select job.id, job.ctid as address from ${jobs} as job
    where job.id = ${anyOf(ids)}
      and job.status || '' = 'pending' and job.run_at <= ${now} and ${mayRunHere(terms)}
      and ${when} ${onLock === "wait" ? sql`and ${waitingAtMost(PATIENCE)}` : undefined}
    ${lockClause(onLock)}`;
}

/** Leases those jobs. One whose lock was waited for has most often changed, and has a new address. */
export function startLocked(spec: Spec, terms: Terms, onLock: OnLock): SQL {
  const byId = sql`job.id = any(array(select id from claimed))`;
  return startAttempts(spec, terms, onLock === "wait" ? byId : BY_ADDRESS);
}

export async function claimByIds(
  db: Handle,
  spec: Spec,
  ids: number[],
  terms: Terms,
  onLock: OnLock,
): Promise<ClaimedRow[]> {
  const unpaused = notPaused(spec.tables, sql`${spec.name}::text`);
  const statement = sql`
    with claimed as materialized (${lockDue(spec, ids, terms, onLock, unpaused)})
    ${startLocked(spec, terms, onLock)}`;
  return inStartOrder(await execute<ClaimedRow>(db, statement).catch(noneOnLockTimeout));
}

export function noneOnLockTimeout(error: unknown): never[] {
  if (isLockTimeout(error)) return [];
  throw error;
}
