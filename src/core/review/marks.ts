// How a `waiting` job gets to run.
//
// An enqueue cannot tell whether a job has to wait for another, because the other may finish before
// the enqueue commits. Locking the other job would settle it, but would make the app and the
// workers wait for each other. So the new job is inserted as `waiting` with a mark in `to_review`,
// and a job that others may be waiting for marks its own row as it finishes. A mark shows only once
// its transaction has committed. So the review of the later mark sees both jobs, and frees the new
// one, while that of the earlier may free nothing. A worker's poll finds the marks, and
// worker/services/reviewer.ts works through them with reviews.ts.
//
// The features say which marks there are, and how each is reviewed. A review skips locked rows, and
// leaves its mark in place unless it could lock all that it had to change.
import { type SQL, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import { executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { anyOf, list, textArray } from "../../db/sql/params.js";
import { entriesFrom, exactly, NO_SORT, stillAt } from "../../db/sql/planner.js";
import type { Tables } from "../../schema/tables.js";
import type { Mark } from "../../schema/types.js";
import { notifyEach } from "../notify.js";
import { type Feature, fromFeatures, type Reviewed, type TablesAndFeatures } from "../seams.js";
import type { MarkRange } from "../types.js";

/** How many jobs one statement of a review takes. */
export const REVIEW_BATCH = 1_000;

/** The mark that a change leaves on a job's row, or NULL. */
export function markOn(tables: TablesAndFeatures, change: keyof Required<Feature>["marks"]): SQL {
  const marks = fromFeatures(tables, (feature) => feature.marks?.[change]);
  return sql`coalesce(${list([...marks, sql`null::text`])})`;
}

/**
 * A row has one mark at a time. This is its next, from a later feature, once `mark` is dealt with. It
 * borrows the `giveUp` marks whatever the job's status, so those have to be harmless on any row.
 */
export function markAfter(tables: TablesAndFeatures, mark: Mark): SQL {
  const place = tables.features.findIndex((feature) => feature.reviews?.[mark]);
  return markOn({ ...tables, features: tables.features.slice(place + 1) }, "giveUp");
}

/** For the SET clause that lets a waiting job through: it joins the end of its name's queue. */
export function makePending(
  { now }: Tables,
  when: SQL = sql`true`,
  otherwise: SQL = sql`job.status`,
): SQL {
  return sql`
    status = case when ${when} then 'pending' else ${otherwise} end,
    run_at = case when ${when} then greatest(job.run_at, ${now}) else job.run_at end,
    dj_ready_at = case when ${when} and (job.priority <> 0 or job.limit_key is not null)
      then ${now} else job.dj_ready_at end`;
}

/** A query for the ids of jobs with this mark, in that direction and from that id on, if one is given. */
function jobsMarked(jobs: PgTable, mark: SQL, direction: "asc" | "desc", from?: number): SQL {
  const [column, order] = [sql`job.to_review`, sql.raw(direction)];
  return sql`
    select job.id from ${jobs} as job, ${NO_SORT}
    where ${from === undefined ? exactly(column, mark) : entriesFrom(column, mark, sql`job.id`, sql`${from}::bigint`, direction)}
    order by ${column} ${order}, job.id ${order}`;
}

/** A batch of the jobs in this range that have its mark, from one of its ends. */
export function findMarked(
  db: Handle,
  { jobs }: Tables,
  { mark, first, last }: MarkRange,
  newestFirst: boolean,
): Promise<number[]> {
  const kind = sql`(select ${mark}::text)`;
  const found = newestFirst
    ? jobsMarked(jobs, kind, "desc", last)
    : jobsMarked(jobs, kind, "asc", first);
  const most = Math.min(last - first + 1, REVIEW_BATCH);
  return executeJson(db, sql`select to_json(array(${found} limit ${most}::int))::text as json`);
}

/** A `MarkRange[]` as JSON, for the kinds of mark that some feature reviews. */
export function markRanges(tables: TablesAndFeatures): SQL {
  const { jobs } = tables;
  return sql`to_json(array(
    select json_build_object(
      'mark', mark, 'first', first.id, 'last', (${jobsMarked(jobs, sql`mark`, "desc")} limit 1)
    )
    from unnest(${reviewable(tables)}) as mark,
    lateral (${jobsMarked(jobs, sql`mark`, "asc")} limit 1) as first
  ))`;
}

export function reviewable({ features }: TablesAndFeatures): SQL {
  return textArray(features.flatMap((feature) => Object.keys(feature.reviews ?? {})));
}

export interface ReviewPlan {
  mark: Mark;
  ids: number[];
  /**
   * CTEs that read `marked`, the rows of those jobs, and define two more. `done` has the ids whose
   * marks are dealt with. `changed` updates jobs, and returns each one's `id` and `name`, whether it
   * was `freed`, and a new `mark` to review.
   */
  ctes: SQL;
  /** A query for the ids that were too much work for one statement, and come again at once. */
  unfinished?: SQL;
  /** A query for the ids that the review leaves to a statement of another kind. */
  setAside?: SQL;
}

/**
 * Runs one review. A row that has changed since the statement began is left out of `marked`, because
 * its mark may stand for a change that this statement cannot see.
 */
export function review(
  db: Handle,
  tables: Tables,
  plan: ReviewPlan,
): Promise<Reviewed & { setAside?: number[] }> {
  const { jobs } = tables;
  const { mark, ids, ctes, setAside, unfinished = sql`select id from marked where false` } = plan;
  return executeJson(
    db,
    sql`
      with seen as materialized (
        select ctid as address from ${jobs}
        where id = ${anyOf(ids)} and coalesce(to_review, '') = ${mark}::text
      ),
      marked as materialized (
        select job.* from ${jobs} as job
        where ${stillAt(sql`select address from seen`)}
        for no key update skip locked
      ),
      ${ctes},
      unfinished as materialized (${unfinished})
      select json_build_object(
        'postponed', (select count(*) from seen) > (select count(*) from done) + (select count(*) from unfinished)
          ${setAside && sql`+ cardinality(array(${setAside})), 'setAside', array(${setAside})`},
        'marks', array(
          select json_build_object('id', id, 'mark', mark) from changed where mark is not null
          union all
          select json_build_object('id', id, 'mark', ${mark}::text) from unfinished
        ),
        'toClaim', array(select distinct name from changed where freed)
      )::text as json, ${notifyEach(tables, sql`changed where freed`)}`,
  );
}
