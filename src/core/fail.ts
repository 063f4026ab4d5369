import { sql } from "drizzle-orm";
import { executeJson } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import { lines, plus } from "../db/params.js";
import type { Tables } from "../schema/tables.js";
import type { AttemptOutcome, ErrorRecord } from "../schema/types.js";
import { ACCEPTED, held, type Lease, type OnLock } from "./fence.js";
import { wakeWorkers } from "./notify.js";
import { REVIEW_KEY } from "./review.js";

export interface Failure extends Lease {
  outcome: AttemptOutcome;
  error: ErrorRecord;
  /** Milliseconds until the next attempt, or null to fail for good. */
  retryIn: number | null;
}

/** Records failed attempts, and gives the places in `batch` of those whose lease still held. */
export function fail(
  db: Handle,
  tables: Tables,
  batch: readonly Failure[],
  onLock: OnLock,
): Promise<number[]> {
  const { jobs, jobAttempts, now } = tables;
  const values = {
    outcome: lines(batch.map((failure) => failure.outcome)),
    error: lines(batch.map((failure) => JSON.stringify(failure.error))),
    delay: lines(batch.map((failure) => String(failure.retryIn ?? ""))),
  };
  return executeJson(
    db,
    sql`
      with held as materialized (${held(jobs, batch, onLock, values)}),
      failed as (
        update ${jobs} as job
        set status = case when held.delay is null then 'failed' else 'pending' end,
            failures = job.failures + 1,
            run_at = coalesce(${plus(now, sql`held.delay`)}, job.run_at),
            finished_at = case when held.delay is null then ${now} end,
            locked_until = null,
            to_review = case when held.delay is null then ${REVIEW_KEY} end
        from held
        where job.id = held.id
        returning job.id, job.name, job.status, job.attempt, job.locked_at,
          held.n, held.outcome, held.error
      ),
      recorded as (
        insert into ${jobAttempts} (job_id, attempt, outcome, error, started_at, finished_at)
        select id, attempt, outcome, error::jsonb, locked_at, ${now} from failed
      )
      select ${ACCEPTED}, ${wakeWorkers(tables, sql`failed where status = 'pending'`)}
      from failed`,
  );
}
