import { sql } from "drizzle-orm";
import { wakeWorkers } from "../../core/notify.js";
import { lockMarks, REVIEW_KEY, REVIEWED, type Reviewed, type Where } from "../../core/review.js";
import { executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import type { Tables } from "../../schema/tables.js";

/**
 * Frees jobs whose parents have all completed. Any other job waits on just one parent, its last
 * unfinished one, which is told that it is `awaited`. So a fan-in of thousands is not looked at
 * again for every parent that finishes.
 */
export function reviewParents(db: Handle, tables: Tables, where: Where): Promise<Reviewed> {
  const { jobs, now } = tables;
  // Locking the parent orders this against its completion: either that sees `awaited`, or this
  // sees that it has completed. In a chain one row is both parent and child, and a statement
  // can update a row only once, hence the merge in `changes`.
  return executeJson(
    db,
    sql`
      with ${lockMarks(jobs, "parents", where)},
      child as materialized (
        select marked.id, marked.status = 'waiting' as waiting, marked.fifo_key, (
          select parent.id from ${jobs} as parent
          where parent.id = any(marked.depends_on) and parent.status || '' <> 'completed'
          order by parent.finished_at is null, -parent.id
          limit 1
        ) as blocker
        from marked
      ),
      watched as materialized (
        select parent.id
        from unnest(array(select distinct blocker from child)) as blocker(id),
        lateral (
          select job.id from ${jobs} as job
          where job.id = blocker.id and job.status || '' <> 'completed'
          for no key update skip locked
        ) as parent
      ),
      done as materialized (
        select * from child where blocker is null or blocker in (select id from watched)
      ),
      changes as materialized (
        select id, bool_or(reviewed) as reviewed, bool_or(not reviewed) as awaited,
          max(blocker) as blocker, bool_or(free) as free
        from (
          select id, true, blocker, waiting and blocker is null and fifo_key is null from done
          union all
          select id, false, null, false from watched
        ) as change(id, reviewed, blocker, free)
        group by id
      ),
      changed as (
        update ${jobs} as job
        set awaited = job.awaited or change.awaited,
            blocked_by = case when change.reviewed then change.blocker else job.blocked_by end,
            to_review = case when change.reviewed then ${REVIEW_KEY} else job.to_review end,
            status = case when change.free then 'pending' else job.status end,
            run_at = case when change.free then greatest(job.run_at, ${now}) else job.run_at end
        from unnest(array(select to_jsonb(changes) from changes)) as packed,
          jsonb_to_record(packed)
            as change(id bigint, reviewed boolean, awaited boolean, blocker bigint, free boolean)
        where job.id = change.id
        returning job.name, change.free as freed, job.to_review
      )
      select ${REVIEWED}, ${wakeWorkers(tables, sql`changed where freed`)}`,
  );
}
