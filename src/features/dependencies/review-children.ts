import { type SQL, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import type { Review } from "../../core/hooks.js";
import { look } from "../../core/review/look.js";
import { MARK_OF_CHANGE, REVIEW_BATCH } from "../../core/review/marks.js";
import { markStranded, type Sweep } from "../../core/review/sweep.js";
import { HAS_FINISHED } from "../../core/statuses.js";
import { among, exactly } from "../../db/sql/planner.js";

/**
 * A query for the children that watch `parent`. If `failed` is true, the parent has failed or was cancelled, and
 * the children that simply wait for its retry are left out.
 */
export function watchers(jobs: PgTable, parent: SQL, failed: SQL = sql`false`): SQL {
  return sql`
    select job.id from ${jobs} as job
    where job.status = 'waiting' and ${exactly(sql`job.blocked_by`, parent)}
      and (not ${failed} or job.dj_options ? 'onParentFailure')`;
}

/**
 * Marks a batch of the children that watch finished parents. A parent keeps its own mark while it has a child that
 * this statement did not mark. An earlier mark on that child is not enough, since its review may have looked before
 * the parent finished, and be about to clear it.
 */
export const reviewChildren: Review = {
  concerns: sql`(awaited and ${HAS_FINISHED})`,
  run: look((tables) => {
    const { jobs } = tables;
    const ofParent = sql`${watchers(jobs, sql`parent.id`, sql`parent.failed`)} and parent.finished`;
    const ctes = sql`
      parents as materialized (select id, ${HAS_FINISHED} as finished, status <> 'completed' as failed from marked),
      children as materialized (
        select child.id
        from parents as parent,
        lateral (${ofParent} and job.to_review is null for no key update skip locked) as child
        limit ${REVIEW_BATCH}::int
      ),
      done as materialized (
        select id from parents as parent
        where (${ofParent} and not ${among(sql`job.id`, sql`select id from children`)} limit 1) is null
      ),
      changed as (
        update ${jobs} set to_review = ${MARK_OF_CHANGE}
        where id = any(array(select id from children))
        returning name, false as freed
      )`;
    const toReview = sql`
      select id from children
      union all
      (select id from parents where (select count(*) from children) = ${REVIEW_BATCH}::int except select id from done)`;
    return { ctes, toReview };
  }),
};

/** Marks the children that watch a parent which was deleted or finished behind the queue's back. */
export const markOrphans: Sweep = (db, tables, after = "0") => {
  const { jobs } = tables;
  return markStranded(db, tables, {
    values: {
      from: sql`${jobs} as job`,
      where: sql`job.status = 'waiting' and job.blocked_by is not null`,
      column: sql`job.blocked_by`,
      after: sql`${after}::text::bigint`,
    },
    stranded: sql`
      select child.id
      from (
        select value as id, parent.status in ('failed', 'cancelled') as failed
        from batch
        left join lateral (select status, to_review from ${jobs} where id = batch.value offset 0) as parent on true
        where (not ${HAS_FINISHED} or to_review is not null) is not true
        offset 0
      ) as gone,
      lateral (${watchers(jobs, sql`gone.id`, sql`(gone.failed is true)`)} and job.to_review is null offset 0) as child`,
  });
};
