// How a `waiting` job gets to run.
//
// An enqueue cannot tell whether a job has to wait for another, because the other may finish before the
// enqueue commits. Locking the other job would settle that, but the app and the workers would then wait for
// each other. So nobody decides on the spot. Instead, a row gets a mark in `to_review`, which has one meaning:
// a worker has to look at this row again. A job that may have to wait is inserted as `waiting` with a mark, and
// a job that others may be waiting for marks its own row as it finishes.
//
// A mark becomes visible only when its transaction commits. So whichever of the two commits last, the review of
// its mark sees both jobs, and frees the one that waits. A review has three steps, which backlog.ts takes:
//
// 1. Read the marked rows, with their versions.
// 2. Let every feature look at the rows that concern it.
// 3. Clear the mark of each row that is still at that version, unless a feature had to put the row off.
//
// A row that changed meanwhile keeps its mark and is reviewed again, even if it was a feature's look that changed
// it. Every feature therefore sees the row's final state, and the order of the features does not matter.

import { type SQL, sql } from "drizzle-orm";
import { anyHolds } from "../../db/sql/params.js";
import type { Tables } from "../../schema/tables.js";
import type { Feature, JobChange, TablesAndFeatures } from "../hooks.js";

/** How many jobs one statement of a review takes. */
export const REVIEW_BATCH = 1_000;

/**
 * The two texts that `to_review` can be set to. Both mean the same. Workers take turns between them, so that a
 * million new jobs cannot delay the jobs that a completion has just unblocked.
 */
export const MARK_OF_NEW_JOB = "new";
export const MARK_OF_CHANGE: SQL = sql`'changed'`;

/**
 * The value of `to_review` after this change: a mark if any feature asks for one, and otherwise NULL. `dealtWith`
 * gives the condition under which the same statement has already done a feature's work.
 */
export function markOn(
  { features }: TablesAndFeatures,
  change: JobChange,
  dealtWith?: (feature: Feature) => SQL | undefined,
): SQL {
  const conditions = features.flatMap((feature) => {
    const [asks, unless] = [feature.marksOn?.[change], dealtWith?.(feature)];
    return asks ? [sql`(${asks} ${unless && sql`and not ${unless}`})`] : [];
  });
  return sql`case when ${anyHolds(conditions)} then ${MARK_OF_CHANGE} end`;
}

/** True of a waiting job that some other feature may still hold back. `own` is the caller's own `holdsBack`. */
export function heldBackByOthers({ features }: TablesAndFeatures, own: SQL): SQL {
  const others = features.flatMap(({ holdsBack }) =>
    holdsBack && holdsBack !== own ? [holdsBack] : [],
  );
  return anyHolds(others);
}

/**
 * For the SET clause that frees a waiting job, if `when` holds. The job joins the end of its name's queue, and
 * needs no mark any more. `otherwise` has the values for the other rows.
 */
export function makePending(
  { now }: Tables,
  when: SQL = sql`true`,
  otherwise = { status: sql`job.status`, mark: sql`job.to_review` },
): SQL {
  return sql`
    status = case when ${when} then 'pending' else ${otherwise.status} end,
    to_review = case when not ${when} then ${otherwise.mark} end,
    run_at = case when ${when} then greatest(job.run_at, ${now}) else job.run_at end,
    dj_ready_at = case when ${when} and (job.priority <> 0 or job.limit_key is not null)
      then ${now} else job.dj_ready_at end`;
}
