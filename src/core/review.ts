// An enqueue cannot tell whether a job with a `fifoKey` or parents is free, since the job before
// it may finish before the commit. So it inserts the job as `waiting` and marks it in
// `to_review`, a job that finishes marks its own row, and any worker follows the marks up:
//
//   children: a parent completed, so its children get the mark `parents`
//   parents:  see whether every parent has completed, then pass on to `key`
//   key:      if no job holds this key, let the first waiting one through
//   line:     the same for a job that has just been enqueued; these can pile up, so they go apart
//
// A review skips locked rows, and keeps its mark unless it could lock all that it had to change.
import { type SQL, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import { among, exactly, NO_SORT } from "../db/planner.js";
import type { Review } from "../schema/types.js";

export const REVIEWS: readonly Review[] = ["children", "parents", "key", "line"];
export const REVIEW_BATCH = 1_000;

/** What one pass did. */
export interface Reviewed {
  /** Marks that it found, and how many of them it had to leave for later. */
  found: number;
  kept: number;
  /** The id of the last job whose mark it found. */
  last: number;
  /** The marks that it handed on to other reviews. */
  next: Review[];
  /** The names of the jobs that it made pending. */
  freed: string[];
}

/** The mark for a row named `job` that may have let go of a `fifoKey`. */
export const REVIEW_KEY: SQL = sql`case when job.fifo_key is not null then 'key' end`;

export const REVIEW_ON_COMPLETION: SQL = sql`case when job.awaited then 'children' else ${REVIEW_KEY} end`;

/** Which marks to take: the oldest beyond a job's id, or the newest. */
export type Where = { after: number } | "newest";

export function someMarks(jobs: PgTable, review: SQL, limit: number, where: Where): SQL {
  const after = where === "newest" ? 0 : where.after;
  const direction = sql.raw(where === "newest" ? "desc" : "asc");
  return sql`
    select job.id, job.xmin::text as version, job.fifo_key
    from ${jobs} as job, ${NO_SORT}
    where ${exactly(sql`job.to_review`, review)}
      ${after > 0 ? sql`and job.id > ${after}::bigint` : undefined}
    order by job.to_review ${direction}, job.id ${direction}
    limit ${limit}::int`;
}

/**
 * Two CTEs: `seen`, a batch of marks, and `marked`, those among them that could be locked. A row
 * that has changed since the statement began is left out: its mark may stand for a change that
 * this statement cannot see.
 */
export function lockMarks(jobs: PgTable, review: Review, where: Where): SQL {
  return sql`
    seen as materialized (${someMarks(jobs, sql`(select ${review}::text)`, REVIEW_BATCH, where)}),
    marked as materialized (
      select job.id, job.status, job.fifo_key, job.depends_on
      from ${jobs} as job
      where job.id = any(array(select id from seen))
        and ${among(sql`(job.id, job.xmin::text)`, sql`select id, version from seen`)}
      for no key update skip locked
    )`;
}

/**
 * The select list that gives `Reviewed`. It reads the CTEs `seen`, `done` (the marks dealt with)
 * and `changed` (`name`, `freed` and `to_review` of each updated row).
 */
export const REVIEWED: SQL = sql`
  json_build_object(
    'found', (select count(*) from seen),
    'kept', (select count(*) from seen) - (select count(*) from done),
    'last', (select coalesce(max(id), 0) from seen),
    'next', array(select distinct to_review from changed where to_review is not null),
    'freed', array(select distinct name from changed where freed)
  )::text as json`;
