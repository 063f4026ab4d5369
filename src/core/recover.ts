// Recovery. A job whose lease has run out has lost its worker, and any other worker may put it back. That clears
// the token, so the fence refuses the first worker's writes if it turns out to be alive.
import { type SQL, sql } from "drizzle-orm";
import { executeJson } from "../db/execute.js";
import { inHalves } from "../db/halves.js";
import type { Handle } from "../db/handle.js";
import { isLockTimeout } from "../db/query-error.js";
import type { OnLock } from "../db/sql/locks.js";
import { andAlso, anyOf, jsonb, textArray } from "../db/sql/params.js";
import { NO_SORT } from "../db/sql/planner.js";
import type { Tables } from "../schema/tables.js";
import type { ErrorRecord } from "../schema/types.js";
import type { Spec, TablesAndFeatures } from "./hooks.js";
import { notifyEach } from "./notify.js";
import { afterFailures, isInTransaction, retryOrGiveUp } from "./settle/settle.js";

/** A job that has lost this many workers is a suspected poison job: see worker/claiming/suspects.ts. */
export const SUSPECT_AFTER = 2;

export const RECOVERY_BATCH = 1_000;

export const WORKER_LOST: ErrorRecord = {
  name: "JobsError",
  code: "WORKER_LOST",
  message:
    "The lease ran out: the worker crashed, lost its connection, or had its event loop blocked.",
};

export interface Recovered {
  id: number;
  name: string;
  attempt: number;
  status: "pending" | "failed";
  marked: boolean;
}

const LEASE_END: SQL = sql`coalesce(job.locked_until, '-infinity')`;

/**
 * Finds jobs of these names whose lease has run out. It leaves out rows that a transaction has
 * locked, since their worker may be alive and only unable to renew.
 */
export function findExpired(db: Handle, { jobs, now }: Tables, names: string[]): Promise<number[]> {
  return executeJson(
    db,
    sql`
      select to_json(array(
        select job.id
        from ${jobs} as job, ${NO_SORT}
        where job.status = 'processing' and ${LEASE_END} <= ${now}
          and job.name = any(${textArray(names)}::text[])
        order by ${LEASE_END}
        limit ${RECOVERY_BATCH}::int
        for no key update skip locked
      ))::text as json`,
  );
}

/**
 * Recovery for a manual claim loop. If a job's `onFailed` insert would wait for a linked row, that job is left for
 * the next time.
 */
export async function recover(
  db: Handle,
  tables: TablesAndFeatures,
  ids: number[],
  specs: readonly Spec[],
): Promise<Recovered[]> {
  if (await isInTransaction(db)) return recoverTogether(db, tables, ids, specs, "wait");
  const recovered: Recovered[] = [];
  const recoverPart = async (part: number[]): Promise<void> => {
    recovered.push(...(await recoverTogether(db, tables, part, specs, "skip")));
  };
  await inHalves(ids, recoverPart, () => {}, isLockTimeout);
  return recovered;
}

/**
 * Makes those jobs pending if their lease is still expired, or fails any that has lost too many workers.
 *
 * A job that had started gets a row in `job_attempts`, and its `lost_workers` goes up. A job that is still
 * `claimed_ahead` was prefetched and may never have started. So it gets no such row, and cannot fail for good
 * unless it may start only once. Its first two lost workers count anyway, or a job that kills its worker at once
 * would never be suspected. After that they do not: such a job records its start before its handler runs, so the
 * flag proves that it did not start.
 *
 * A row that has changed since the statement began is left for the next time. Its `onFailed` job would be made
 * from the row as it was, with a link that may be gone.
 */
export function recoverTogether(
  db: Handle,
  tables: TablesAndFeatures,
  ids: number[],
  specs: readonly Spec[],
  onLockedLink: OnLock,
): Promise<Recovered[]> {
  const { jobs, jobAttempts, now } = tables;
  const limits = jsonb(Object.fromEntries(specs.map((spec) => [spec.name, spec.maxLostWorkers])));
  const limit = sql`(${limits} ->> job.name)::int`;
  const forGood = sql`(${limit} = 1 or not job.claimed_ahead and job.lost_workers + 1 >= ${limit})`;
  const { ctes, pending } = afterFailures(db, tables, sql`recovered`, true, onLockedLink);
  const news = sql`(select name from recovered union all select name from ${pending}) as news`;
  return executeJson(
    db,
    sql`
      with recovered as (
        update ${jobs} as job
        set ${retryOrGiveUp(tables, forGood)},
            lost_workers = job.lost_workers
              + (not job.claimed_ahead or job.lost_workers < ${SUSPECT_AFTER}::int)::int,
            lease_token = null
        where job.ctid = any(array(
          select job.ctid from ${jobs} as job
          where job.id = ${anyOf(ids)}
            and job.status || '' = 'processing' and ${LEASE_END} <= ${now}
          for no key update skip locked
        ))
        returning job.id, job.name, job.status, job.attempt, job.to_review, job.locked_at, job.claimed_ahead
      ),
      recorded as (
        insert into ${jobAttempts} (job_id, attempt, outcome, error, started_at, finished_at)
        select id, attempt, 'lost', ${jsonb(WORKER_LOST)}, locked_at, ${now}
        from recovered
        where not claimed_ahead or status = 'failed'
      ) ${andAlso(ctes)}
      select coalesce(json_agg(job), '[]')::text as json, ${notifyEach(tables, news)}
      from (select id, name, attempt, status, to_review is not null as marked from recovered) as job`,
  );
}
