// Claims of jobs that were chosen beforehand: by a limit, for a batch, or because one is contested.
//
// SKIP LOCKED never gets a job whose lock passes straight from one transaction to the next, as it
// does when a stream of requests all enqueue one `uniqueKey`. Such a job is contested, and a worker
// that sees one waits for its lock. The worker waits only briefly and commits as soon as it has the
// job, so the app's transactions that queue behind it hardly notice.
import { type SQL, sql } from "drizzle-orm";
import { execute } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { isLockTimeout } from "../../db/query-error.js";
import { builtOnce, type Given } from "../../db/sql/built-once.js";
import { lockClause, type OnLock, waitingAtMost } from "../../db/sql/locks.js";
import { anyOf } from "../../db/sql/params.js";
import type { Spec } from "../hooks.js";
import { notPaused } from "../manage/pause.js";
import type { ClaimedRow, GivenTerms, Terms } from "../types.js";
import { BY_ADDRESS, mayRunHere, startAttempts, termsOf } from "./claim.js";
import { inStartOrder } from "./claimed-row.js";

/** How many milliseconds a claim waits for a contested job's lock. */
const MAX_LOCK_WAIT = 250;

/** A query that locks those of these jobs that are still due, for the CTE `claimed`. */
export function lockDue(
  spec: Spec,
  ids: Given<number[]>,
  terms: GivenTerms,
  onLock: OnLock,
  when: SQL,
): SQL {
  const { jobs, now } = spec.tables;
  return sql`
    select job.id, job.ctid as address from ${jobs} as job
    where job.id = ${anyOf(ids)}
      and job.status || '' = 'pending' and job.run_at <= ${now} and ${mayRunHere(terms)}
      and ${when} ${onLock === "wait" ? sql`and ${waitingAtMost(MAX_LOCK_WAIT)}` : undefined}
    ${lockClause(onLock)}`;
}

/**
 * Leases the jobs that `lockDue` has locked. A row whose lock it had to wait for has most often
 * been updated meanwhile, and so has moved to another address. Such a row is found by its id.
 */
export function startLocked(spec: Spec, terms: GivenTerms, onLock: OnLock): SQL {
  const byId = sql`job.id = any(array(select id from claimed))`;
  return startAttempts(spec, terms, onLock === "wait" ? byId : BY_ADDRESS);
}

interface Request {
  tables: Spec["tables"];
  spec: Spec;
  ids: number[];
  terms: Terms;
  onLock: OnLock;
}

const statement = builtOnce<Request>((tables, input) => {
  const [spec, onLock] = [input.fixed("spec"), input.fixed("onLock")];
  const terms = termsOf(input.at("terms"));
  const unpaused = notPaused(tables, sql`${spec.name}::text`);
  return sql`
    with claimed as materialized (${lockDue(spec, input.at("ids"), terms, onLock, unpaused)})
    ${startLocked(spec, terms, onLock)}`;
});

/** Claims those of these jobs that are still due, unless their name is paused. */
export async function claimByIds(
  db: Handle,
  spec: Spec,
  ids: number[],
  terms: Terms,
  onLock: OnLock,
): Promise<ClaimedRow[]> {
  const claim = statement({ tables: spec.tables, spec, ids, terms, onLock });
  return inStartOrder(await execute<ClaimedRow>(db, claim).catch(noneOnLockTimeout));
}

export function noneOnLockTimeout(error: unknown): never[] {
  if (isLockTimeout(error)) return [];
  throw error;
}
