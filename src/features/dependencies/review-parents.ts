import { type SQL, sql } from "drizzle-orm";
import { makePending, markAfter, review } from "../../core/review/marks.js";
import {
  afterCancelOf,
  type Review,
  type Reviewed,
  type TablesAndFeatures,
} from "../../core/seams.js";
import { isInTransaction } from "../../core/settle/settle.js";
import { inHalves } from "../../db/halves.js";
import type { Handle } from "../../db/handle.js";
import { isLockTimeout } from "../../db/query-error.js";
import type { OnLock } from "../../db/sql/locks.js";
import { exactly } from "../../db/sql/planner.js";

/** One statement takes on no further child once it has this many parents to read. */
const PARENTS_AT_ONCE = 20_000;

/** After this many statements have timed out on linked rows, a review leaves its other followers for later. */
const MAX_TIMEOUTS = 25;

const HAS_ENDED: SQL = sql`parent.status || '' in ('failed', 'cancelled')`;
const POLICY: SQL = sql`(marked.dj_options ->> 'onParentFailure')`;

/**
 * A doomed child that has an `onCancelled` gets a second statement, which inserts the follower too. So the usual
 * statement has no insert to plan, and a linked row that the app has locked holds up no other review.
 */
export const reviewParents: Review["run"] = async (db, tables, ids) => {
  const { setAside = [], ...reviewed } = await reviewOnce(db, tables, ids);
  if (setAside.length === 0) return reviewed;

  const onLock = (await isInTransaction(db)) ? "wait" : "skip";
  let timeouts = 0;
  const reviewPart = async (part: number[]): Promise<void> => {
    if (timeouts >= MAX_TIMEOUTS) return postpone();
    const { toClaim, marks, postponed } = await reviewOnce(db, tables, part, onLock);
    reviewed.toClaim.push(...toClaim);
    reviewed.marks.push(...marks);
    if (postponed) postpone();
  };
  const postpone = (): void => {
    reviewed.postponed = true;
  };
  await inHalves(setAside, reviewPart, postpone, (error) => {
    timeouts++;
    return onLock === "skip" && isLockTimeout(error);
  });
  return reviewed;
};

/**
 * Lets through the marked children whose parents have all completed. Any other child watches its last
 * unfinished parent, or one that has failed. Locking that parent orders this against its completion:
 * either the completion sees `awaited`, or this sees that it has completed.
 *
 * With `onParentFailure`, a child watches only unfinished parents. It either counts those that have
 * failed as done, or is `doomed` by them, and cancelled. Only with `onLockedLink` does this insert followers.
 */
function reviewOnce(
  db: Handle,
  tables: TablesAndFeatures,
  ids: number[],
  onLockedLink?: OnLock,
): Promise<Reviewed & { setAside?: number[] }> {
  const { jobs } = tables;
  const { hasFollower, insert } = afterCancelOf(tables);
  const isSetAside = onLockedLink ? sql`false` : sql`(doomed and followed)`;
  const ended = sql`select * from ${jobs} where id = any(array(select id from done where doomed))`;
  // In a chain one row is both parent and child, and a statement can update a row only once. So
  // `changes` merges what is to be done to each. `marked` has the app's columns too, so the one that is
  // added to it takes the reserved prefix.
  const ctes = sql`
    child as materialized (
      select id, status = 'waiting' as waiting, ${POLICY} as policy, blocker.parent as blocker,
        (${POLICY} = 'cancel' and blocker.ended and status = 'waiting') is true as doomed,
        ${markAfter(tables, "parents")} as mark, ${hasFollower(tables)} as followed
      from (
        select *, sum(cardinality(depends_on)) over (order by id) - cardinality(depends_on) as dj_earlier
        from marked
      ) as marked
      left join lateral (
        select parent.id as parent, ${HAS_ENDED} as ended from ${jobs} as parent
        where parent.id = any(marked.depends_on) and parent.status || '' <> 'completed'
          and (${POLICY} = 'run' and ${HAS_ENDED}) is not true
        order by parent.finished_at is null, -parent.id
        limit 1
      ) as blocker on true
      where coalesce(dj_earlier, 0) < ${PARENTS_AT_ONCE}::int
    ),
    watched as materialized (
      select id, ${HAS_ENDED} as ended from ${jobs} as parent
      where id = any(array(select distinct blocker from child where not doomed)) and status || '' <> 'completed'
      for no key update skip locked
    ),
    done as materialized (
      select * from child
      where not ${isSetAside} and (
        not waiting or blocker is null or doomed or blocker in (select id from watched where not ended)
        or policy is null and blocker in (select id from watched)
      )
    ),
    changes as materialized (
      select id, bool_or(reviewed) as reviewed, bool_or(not reviewed) as watched,
        max(blocker) as blocker, max(mark) as mark, bool_or(free) as free, bool_or(doomed) as doomed
      from (
        select id, true, blocker, mark, waiting and blocker is null and mark is null, doomed from done
        union all
        select id, false, null, null, false, false from watched
      ) as change(id, reviewed, blocker, mark, free, doomed)
      group by id
    ),
    updated as (
      update ${jobs} as job
      set ${makePending(tables, sql`change.free`, sql`case when change.doomed then 'cancelled' else job.status end`)},
          finished_at = case when change.doomed then ${tables.now} else job.finished_at end,
          awaited = job.awaited or change.watched,
          blocked_by = case when change.reviewed then change.blocker else job.blocked_by end,
          to_review = case when change.doomed and (job.awaited or change.watched) then 'children'
            when change.reviewed then change.mark else job.to_review end
      from unnest(array(select to_jsonb(changes) from changes)) as packed,
        jsonb_to_record(packed)
          as change(id bigint, reviewed boolean, watched boolean, blocker bigint, mark text, free boolean, doomed boolean)
      where ${exactly(sql`job.id`, sql`change.id`)}
      returning job.id, job.name, case when change.reviewed then job.to_review end as mark, change.free as freed
    ),
    ${onLockedLink && sql`followers as (${insert(db, tables, ended, onLockedLink)}),`}
    changed as (
      select * from updated ${onLockedLink && sql`union all select id, name, null, true from followers`}
    )`;
  const setAside = sql`select id from child where ${isSetAside}`;
  const unfinished = sql`select id from marked except select id from child`;
  return review(db, tables, { mark: "parents", ids, ctes, unfinished, setAside });
}
