import { sql } from "drizzle-orm";
import { markOn, review } from "../../core/marks.js";
import { makePending } from "../../core/ready.js";
import type { Review } from "../../core/seams.js";

/** One statement takes on no further child once it has this many parents to read. */
const PARENTS_AT_ONCE = 20_000;

/**
 * Lets through the marked children whose parents have all completed. Any other child watches its last
 * unfinished parent, or one that has failed. Locking that parent orders this against its completion:
 * either the completion sees `awaited`, or this sees that it has completed.
 */
export const reviewParents: Review["run"] = (db, tables, ids) => {
  const { jobs } = tables;
  // In a chain one row is both parent and child, and a statement can update a row only once. So
  // `changes` merges what is to be done to each.
  const ctes = sql`
    child as materialized (
      select id, status = 'waiting' as waiting, ${markOn(tables, "reviewed")} as mark, (
        select parent.id from ${jobs} as parent
        where parent.id = any(marked.depends_on) and parent.status || '' <> 'completed'
        order by parent.finished_at is null, -parent.id
        limit 1
      ) as blocker
      from (
        select *, sum(cardinality(depends_on)) over (order by id) - cardinality(depends_on) as earlier
        from marked
      ) as marked
      where coalesce(earlier, 0) < ${PARENTS_AT_ONCE}::int
    ),
    watched as materialized (
      select id from ${jobs}
      where id = any(array(select distinct blocker from child)) and status || '' <> 'completed'
      for no key update skip locked
    ),
    done as materialized (
      select * from child where blocker is null or blocker in (select id from watched)
    ),
    changes as materialized (
      select id, bool_or(reviewed) as reviewed, bool_or(not reviewed) as watched,
        max(blocker) as blocker, max(mark) as mark, bool_or(free) as free
      from (
        select id, true, blocker, mark, waiting and blocker is null and mark is null from done
        union all
        select id, false, null, null, false from watched
      ) as change(id, reviewed, blocker, mark, free)
      group by id
    ),
    changed as (
      update ${jobs} as job
      set ${makePending(tables, sql`change.free`)},
          awaited = job.awaited or change.watched,
          blocked_by = case when change.reviewed then change.blocker else job.blocked_by end,
          to_review = case when change.reviewed then change.mark else job.to_review end
      from unnest(array(select to_jsonb(changes) from changes)) as packed,
        jsonb_to_record(packed)
          as change(id bigint, reviewed boolean, watched boolean, blocker bigint, mark text, free boolean)
      where job.id = change.id
      returning job.id, job.name, change.mark, change.free as freed
    )`;
  const unfinished = sql`select id from marked except select id from child`;
  return review(db, tables, { mark: "parents", ids, ctes, unfinished });
};
