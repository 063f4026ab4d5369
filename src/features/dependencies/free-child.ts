// In a chain, each parent has one child and each child one parent. The statement that completes such a
// parent makes its child pending too, which saves two reviews and makes a chain two to three times as
// fast. In any other case, or if the child is locked, the parent gets its mark as usual.
import { sql } from "drizzle-orm";
import { throughFence } from "../../core/fence.js";
import { makePending, markAfter, markOn } from "../../core/marks.js";
import { type Completion, completion, type Write } from "../../core/settle.js";
import { among } from "../../db/planner.js";
import { watchers } from "./review-children.js";

/**
 * It sees every watcher, since a review changes the parent's row as it adds one. If that came after
 * this statement began, the parent is not at the fence's address, and is left for another try. A
 * child for which another feature has a mark, as for a `fifoKey`, is left to the reviews.
 */
export const completeAndFreeChild: Write<Completion> = (db, tables, batch, options) => {
  const { jobs } = tables;
  const freed = sql`freed as (
    update ${jobs} as job
    set ${makePending(tables)}, blocked_by = null
    where job.ctid = any(array(
      select child.ctid
      from fenced,
      lateral (select id from ${jobs} where ctid = fenced.address and awaited offset 0) as parent,
      lateral (
        select ctid from ${jobs}
        where id = (select min(id) from (${watchers(jobs, sql`parent.id`)} limit 2) as few having count(*) = 1)
          and status || '' = 'waiting' and cardinality(depends_on) = 1
          and coalesce(to_review, ${markAfter(tables, "parents")}) is null
        for no key update skip locked
      ) as child
    ))
    returning job.name, job.depends_on[1] as parent
  )`;
  const usual = markOn(tables, "complete");
  const mark = sql`case when ${among(sql`job.id`, sql`select parent from freed`)} and ${usual} = 'children'
    then ${markAfter(tables, "parents")} else ${usual} end`;
  const change = { ...completion(tables, batch, mark), before: [freed], nowPending: sql`freed` };
  return throughFence(db, tables, batch, change, options);
};
