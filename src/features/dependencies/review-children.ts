import { sql } from "drizzle-orm";
import { lockMarks, REVIEW_KEY, REVIEWED, type Reviewed, type Where } from "../../core/review.js";
import { executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { exactly } from "../../db/planner.js";
import type { Tables } from "../../schema/tables.js";

/** Marks the jobs that were waiting for a parent that has now completed. */
export function reviewChildren(db: Handle, { jobs }: Tables, where: Where): Promise<Reviewed> {
  return executeJson(
    db,
    sql`
      with ${lockMarks(jobs, "children", where)},
      children as materialized (
        select marked.id as parent, child.id, locked.id is not null as locked
        from marked,
        lateral (
          select job.id from ${jobs} as job
          where job.status = 'waiting' and ${exactly(sql`job.blocked_by`, sql`marked.id`)}
          offset 0
        ) as child
        left join lateral (
          select job.id from ${jobs} as job
          where job.id = child.id and job.status || '' = 'waiting'
          for no key update skip locked
        ) as locked on true
      ),
      done as materialized (
        select id from marked except select parent from children where not locked
      ),
      changed as (
        update ${jobs} as job
        set to_review = case when job.status = 'waiting' then 'parents' else ${REVIEW_KEY} end
        where job.id = any(array(select id from done union select id from children where locked))
        returning job.name, false as freed, job.to_review
      )
      select ${REVIEWED}`,
  );
}
