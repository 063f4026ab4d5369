import { type SQL, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import { markAfter, REVIEW_BATCH, review } from "../../core/review/marks.js";
import { markStranded, type Sweep } from "../../core/review/sweep.js";
import type { Review } from "../../core/seams.js";
import { among, exactly } from "../../db/sql/planner.js";

/**
 * The children that watch `parent` and have yet to be told that it is gone. If it has `failed` or was
 * cancelled, those that wait for its retry need not know.
 */
export function watchers(jobs: PgTable, parent: SQL, failed: SQL = sql`false`): SQL {
  return sql`
    select job.id from ${jobs} as job
    where job.status = 'waiting' and ${exactly(sql`job.blocked_by`, parent)}
      and job.to_review is distinct from 'parents'
      and (not ${failed} or job.dj_options ? 'onParentFailure')`;
}

/** Marks a batch of the children of finished parents. A parent keeps its mark until all have one. */
export const reviewChildren: Review["run"] = (db, tables, ids) => {
  const { jobs } = tables;
  // A parent that SQL has put back keeps its mark. Its children would watch it again, without end.
  const ofMarked = sql`${watchers(jobs, sql`marked.id`, sql`(marked.status <> 'completed')`)}
    and marked.status in ('completed', 'failed', 'cancelled')`;
  const ctes = sql`
    children as materialized (
      select child.id
      from marked, lateral (${ofMarked} for no key update skip locked) as child
      limit ${REVIEW_BATCH}::int
    ),
    done as materialized (
      select id from marked
      where (
        ${ofMarked} and not ${among(sql`job.id`, sql`select id from children`)}
        limit 1
      ) is null
    ),
    changed as (
      update ${jobs} as job
      set to_review = case when job.status = 'waiting' then 'parents' else ${markAfter(tables, "parents")} end
      where job.id = any(array(select id from done union all select id from children))
      returning job.id, job.name, job.to_review as mark, false as freed
    )`;
  const unfinished = sql`
    select id from marked where (select count(*) from children) = ${REVIEW_BATCH}::int
    except select id from done`;
  return review(db, tables, { mark: "children", ids, ctes, unfinished });
};

/** Marks the children that watch a parent which was deleted or finished behind the queue's back. */
export const markOrphans: Sweep = (db, tables, after = "0") => {
  const { jobs } = tables;
  return markStranded(db, tables, "parents", {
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
        where (status not in ('completed', 'failed', 'cancelled') or to_review = 'children') is not true
        offset 0
      ) as gone,
      lateral (${watchers(jobs, sql`gone.id`, sql`(gone.failed is true)`)} offset 0) as child`,
  });
};
