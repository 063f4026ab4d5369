import { type SQL, sql } from "drizzle-orm";
import { execute, executeJson } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import { array, jsonb, lines } from "../db/params.js";
import { NO_SORT } from "../db/planner.js";
import type { Tables } from "../schema/tables.js";
import type { ErrorRecord } from "../schema/types.js";
import { wakeWorkers } from "./notify.js";
import { REVIEW_KEY } from "./review.js";

/** A job that has lost this many workers may be what kills them, and from then on runs alone. */
export const SUSPECT_AFTER = 2;

export const RECOVERY_BATCH = 5_000;

export const WORKER_LOST: ErrorRecord = {
  name: "JobsError",
  code: "WORKER_LOST",
  message: "The lease ran out: the worker crashed, froze or lost its connection.",
};

export interface Recovered {
  id: number;
  name: string;
  attempt: number;
  status: "pending" | "failed";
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
      select coalesce(json_agg(id), '[]')::text as json
      from (
        select job.id
        from ${jobs} as job, ${NO_SORT}
        where job.status = 'processing' and ${LEASE_END} <= ${now}
          and job.name = any(${lines(names)}::text[])
        order by ${LEASE_END}
        limit ${RECOVERY_BATCH}::int
        for no key update skip locked
      ) as expired`,
  );
}

/** Puts those jobs back in line if their lease is still out, or fails one that lost too many. */
export function recover(
  db: Handle,
  tables: Tables,
  ids: number[],
  maxLostWorkersByName: Record<string, number>,
): Promise<Recovered[]> {
  const { jobs, jobAttempts, now } = tables;
  // A job that was claimed ahead may never have started, so it gets no row in the attempts
  // table. It still counts the loss, unless it was a suspect that had not had its turn.
  return execute(
    db,
    sql`
      with expired as materialized (
        select job.*
        from unnest(${array("bigint", ids)}) as wanted(id),
        lateral (
          select job.id,
            (not job.claimed_ahead or job.lost_workers < ${SUSPECT_AFTER}::int)::int as loss,
            not job.claimed_ahead
              and job.lost_workers + 1 >= (${jsonb(maxLostWorkersByName)} ->> job.name)::int as fatal
          from ${jobs} as job
          where job.id = wanted.id and job.status || '' = 'processing' and ${LEASE_END} <= ${now}
          for no key update skip locked
        ) as job
      ),
      recovered as (
        update ${jobs} as job
        set status = case when expired.fatal then 'failed' else 'pending' end,
            lost_workers = job.lost_workers + expired.loss,
            finished_at = case when expired.fatal then ${now} end,
            to_review = case when expired.fatal then ${REVIEW_KEY} end,
            locked_until = null,
            lease_token = null
        from expired
        where job.id = expired.id
        returning job.id, job.name, job.status, job.attempt, job.locked_at, job.claimed_ahead
      ),
      recorded as (
        insert into ${jobAttempts} (job_id, attempt, outcome, error, started_at, finished_at)
        select id, attempt, 'lost', ${jsonb(WORKER_LOST)}, locked_at, ${now}
        from recovered
        where not claimed_ahead
      )
      select id::float8 as id, name, attempt, status, ${wakeWorkers(tables, sql`recovered`)}
      from recovered`,
  );
}
