import { type SQL, sql } from "drizzle-orm";
import { execute } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import { jsonb, lines, plus } from "../db/params.js";
import { NO_SORT } from "../db/planner.js";
import type { Tables } from "../schema/tables.js";
import type { Review } from "../schema/types.js";
import { notPaused } from "./pause.js";
import { pendingPriorities } from "./priorities.js";
import { SUSPECT_AFTER } from "./recover.js";
import { REVIEW_ON_COMPLETION } from "./review.js";

/** A place in the pending index of one name. */
export interface Position {
  priority: number;
  /** `run_at` in seconds since 1970, which a double holds to the microsecond. */
  due: number;
  id: number;
}

/** How many jobs of one name to claim. */
export interface Share {
  name: string;
  size: number;
  /** True if the worker has no free slot for some of them yet. */
  ahead: boolean;
  /** Where to resume, highest priority first. Without it, each priority is read from its head. */
  resume?: Position[] | undefined;
}

export interface ClaimTerms {
  token: string;
  lease: number;
  /** A worker runs jobs that keep losing workers one by one, so it holds those as not started. */
  holdSuspects: boolean;
  /** A share that claims ahead leaves payloads of this many bytes behind, which bounds its size. */
  payloadCap: number;
  /** True to report how long each job had waited. */
  withWait: boolean;
}

/** What most jobs have none of. */
export interface Extras {
  /** How many attempts have failed. */
  failures?: number;
  /** The job's own `max_attempts`. */
  maxAttempts?: number;
  /** It has lost several workers, and the terms say to hold such jobs. */
  suspect?: true;
  /** The review that finishing the job calls for. */
  frees?: Review;
  hasSteps?: true;
  tick?: string;
  trace?: Record<string, string>;
  /** Milliseconds. */
  wait?: number;
}

export interface ClaimedRow extends Position {
  name: string;
  attempt: number;
  /** JSON, or null if it was over the cap. */
  payload: string | null;
  /** `Extras` as JSON. */
  extras: string | null;
}

const NO_EXTRAS: Extras = {};
const KEY_ONLY: Extras = { frees: "key" };
const KEY_ONLY_JSON = JSON.stringify(KEY_ONLY);

/** A payload that takes less room than this is not worth measuring, even if it is compressed. */
const SMALL = 128;

/** Takes due jobs that no one else holds, and gives them in the order they should start. */
export async function claim(
  db: Handle,
  tables: Tables,
  shares: Share[],
  terms: ClaimTerms,
): Promise<ClaimedRow[]> {
  const { jobs, now } = tables;
  const pending = sql`job.status = 'pending' and job.name = share.name`;
  const ahead = shares.filter((share) => share.ahead).map((share) => share.name);

  // MATERIALIZED, or a plan could run the locking query twice and take more than the limit.
  // Each LIMIT stops the scans beneath it, so no row is locked that is not also claimed.
  // The innermost looks redundant, but only with it does the planner walk the index.
  const rows = await execute<ClaimedRow>(
    db,
    sql`
      with claimed as materialized (
        select next.address
        from jsonb_to_recordset(${jsonb(shares.map(withTextTimes))})
          as share(name text, size int, resume jsonb),
        lateral (
          select next.address
          from (
            select priority, due, id
            from jsonb_to_recordset(share.resume) as resume(priority int, due float8, id bigint)
            union all
            select priority, '-infinity', 0
            from (${pendingPriorities(jobs, pending)}) as head
            where share.resume is null
          ) as start,
          lateral (
            select job.ctid as address
            from ${jobs} as job, ${NO_SORT}
            where job.status = 'pending'
              and job.name = share.name
              and job.priority = start.priority
              and (job.run_at, job.id) >= (to_timestamp(start.due), start.id)
              and job.run_at <= ${now}
            order by job.run_at, job.id
            limit share.size
            for no key update skip locked
          ) as next
          limit share.size
        ) as next
        where ${notPaused(tables, sql`share.name`)}
        limit ${totalSize(shares)}::int
      )
      ${startAttempts(tables, terms, ahead)}`,
  );
  return inStartOrder(rows);
}

export function totalSize(shares: readonly { size: number }[]): number {
  return shares.reduce((sum, share) => sum + share.size, 0);
}

/** `due` comes as text, because `extra_float_digits = 0` would round a float's microseconds. */
export function inStartOrder(rows: ClaimedRow[]): ClaimedRow[] {
  for (const row of rows) row.due = Number(row.due);
  return rows.sort(inClaimOrder);
}

export function extrasOf({ extras }: ClaimedRow): Extras {
  if (extras === null) return NO_EXTRAS;
  return extras === KEY_ONLY_JSON ? KEY_ONLY : JSON.parse(extras);
}

/**
 * The second half of a claim: leases the rows whose `address` the CTE `claimed` has locked.
 * `ahead` names the shares that claim ahead, and `also` is more for the SET clause.
 */
export function startAttempts(
  { jobs, now }: Tables,
  { token, lease, holdSuspects, payloadCap, withWait }: ClaimTerms,
  ahead: string[],
  also?: SQL,
): SQL {
  const aheadNames = sql`${lines(ahead)}::text[]`;
  const suspect = sql`(${holdSuspects}::boolean and job.lost_workers >= ${SUSPECT_AFTER}::int)`;
  // A debounced job gives up its key, so that a call from now on makes a new job.
  return sql`
    update ${jobs} as job
    set status = 'processing',
        attempt = job.attempt + 1,
        lease_token = ${token}::uuid,
        locked_at = ${now},
        locked_until = (select ${plus(now, lease)}),
        claimed_ahead = job.name = any(${aheadNames}) or ${suspect},
        unique_key = case when not job.debounced then job.unique_key end
        ${also && sql`, ${also}`}
    where job.ctid = any(array(select address from claimed))
    returning job.id::float8 as id, job.name, job.priority, job.attempt,
      extract(epoch from job.run_at)::text as due,
      case when pg_column_size(job.payload) < ${SMALL}::int or job.name <> all(${aheadNames})
        or pg_column_size(job.payload) < ${payloadCap}::int
          and octet_length(job.payload::text) < ${payloadCap}::int
        then job.payload::text end as payload,
      case when ${withWait}::boolean or job.awaited or job.failures > 0 or ${suspect}
        or num_nonnulls(job.max_attempts, job.steps, job.tick_at, job.trace_context) > 0
        then json_strip_nulls(json_build_object(
          'failures', job.failures,
          'maxAttempts', job.max_attempts,
          'suspect', nullif(${suspect}, false),
          'frees', ${REVIEW_ON_COMPLETION},
          'hasSteps', nullif(job.steps is not null, false),
          'tick', job.tick_at,
          'trace', job.trace_context,
          'wait', 1000 * date_part('epoch', ${now} - greatest(job.run_at, job.created_at))
        ))::text
        when job.fifo_key is not null then ${KEY_ONLY_JSON}::text end as extras`;
}

export function inClaimOrder(a: Position, b: Position): number {
  return b.priority - a.priority || a.due - b.due || a.id - b.id;
}

// `run_at` can be infinite, which JSON has no number for.
function withTextTimes(share: Share): object {
  return { ...share, resume: share.resume?.map((at) => ({ ...at, due: String(at.due) })) };
}
