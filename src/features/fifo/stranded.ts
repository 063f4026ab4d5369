import { type SQL, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import { executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { exactly, NO_SORT } from "../../db/planner.js";
import type { Tables } from "../../schema/tables.js";
import { nextInLine } from "./review.js";

/**
 * Marks waiting jobs that nothing will wake, and gives their number. That happens only when the
 * job before them was deleted or finished behind the queue's back: by hand, or by a foreign key.
 * It hops from key to key and from parent to parent, so a long line or a wide fan-out costs little.
 */
export function markStranded(db: Handle, { jobs }: Tables): Promise<number> {
  return executeJson(
    db,
    sql`
      with line(key) as (${waitedFor(jobs, sql`job.fifo_key`, sql`''`)}),
      parent(id) as (${waitedFor(jobs, sql`job.blocked_by`, sql`0::bigint`)}),
      stranded as materialized (
        select ${nextInLine(jobs, sql`line.key`)} as id from line
        union all
        select child.id
        from unnest(array(
          select id from parent
          where coalesce((select status from ${jobs} where id = parent.id), 'completed') = 'completed'
        )) as gone(id),
        lateral (
          select job.id from ${jobs} as job
          where job.status = 'waiting' and ${exactly(sql`job.blocked_by`, sql`gone.id`)}
          offset 0
        ) as child
      ),
      marked as (
        update ${jobs} as job
        set to_review = case when job.blocked_by is null then 'key' else 'parents' end
        where job.id = any(array(
          select id from ${jobs}
          where id = any(array(select id from stranded where id is not null))
            and status || '' = 'waiting' and to_review is null
          for no key update skip locked
        ))
        returning 1
      )
      select count(*)::text as json from marked`,
  );
}

/** The values of `column` among the waiting jobs, at one index probe each. All are above `floor`. */
function waitedFor(jobs: PgTable, column: SQL, floor: SQL): SQL {
  return sql`
    with recursive hop(value) as (
      select ${floor}
      union all
      select (
        select ${column} from ${jobs} as job, ${NO_SORT}
        where job.status = 'waiting' and ${column} > hop.value
        order by ${column}
        limit 1
      )
      from hop
      where hop.value is not null
    )
    select value from hop where value > ${floor}`;
}
