import { type SQL, sql } from "drizzle-orm";
import { afterCancelOf, type Review, type TablesAndFeatures } from "../../core/hooks.js";
import { type Look, look } from "../../core/review/look.js";
import { heldBackByOthers, MARK_OF_CHANGE, makePending } from "../../core/review/marks.js";
import { isInTransaction } from "../../core/settle/settle.js";
import { inHalves } from "../../db/halves.js";
import { isLockTimeout } from "../../db/query-error.js";
import type { Input } from "../../db/sql/built-once.js";
import { exactly, stillAt } from "../../db/sql/planner.js";

/** One statement takes on no further child once it has this many parents to read. */
const PARENTS_AT_ONCE = 20_000;

/** After this many statements have timed out on linked rows, a review postpones its other follow-up jobs. */
const MAX_TIMEOUTS = 25;

const HAS_ENDED: SQL = sql`parent.status || '' in ('failed', 'cancelled')`;
const POLICY: SQL = sql`(marked.dj_options ->> 'onParentFailure')`;

/**
 * A worker of 0.2.0 does not tell a child with this mark that its parent has finished. So the mark has to be replaced
 * while the parent is locked, and not only cleared afterwards.
 */
const HAS_OLD_MARK: SQL = sql`(to_review = 'parents')`;

/** True of a child that has a parent to wait for, or that no review has looked at yet. */
export const HAS_BLOCKER: SQL = sql`blocked_by is not null`;

/**
 * A child that is to be cancelled and has an `onCancelled` gets a second statement, which inserts its follow-up job
 * too. So the usual statement has no insert to plan, and a linked row that the app has locked holds up no other child.
 */
export const reviewParents: Review = {
  concerns: sql`(status = 'waiting' and depends_on is not null)`,
  async run(db, tables, ids) {
    const { setAside, ...reviewed } = await lookAtParents(db, tables, ids);
    if (setAside.length === 0) return reviewed;
    const onLock = (await isInTransaction(db)) ? "wait" : "skip";
    const lookAndFollowUp = look((_, current) =>
      parentsLook(tables, current, (ended) =>
        afterCancelOf(tables).insert(db, tables, ended, onLock),
      ),
    );
    let timeouts = 0;
    const postpone = (...ids: number[]): void => void reviewed.postponed.push(...ids);
    const reviewPart = async (part: number[]): Promise<void> => {
      if (timeouts >= MAX_TIMEOUTS) return postpone(...part);
      const { toClaim, toReview, postponed } = await lookAndFollowUp(db, tables, part);
      reviewed.toClaim.push(...toClaim);
      reviewed.toReview.push(...toReview);
      postpone(...postponed);
    };
    const mayBeOneLockedRow = (error: unknown): boolean => {
      timeouts++;
      return onLock === "skip" && isLockTimeout(error);
    };
    await inHalves(setAside, reviewPart, (id) => postpone(id), mayBeOneLockedRow);
    return reviewed;
  },
};

const lookAtParents = look(parentsLook);

/**
 * Frees the marked children whose parents have all completed. Any other child watches its last unfinished parent,
 * or one that has failed. Locking that parent orders this statement against the parent's completion: either the
 * completion sees `awaited`, or this sees that the parent has completed.
 *
 * A child with `onParentFailure` watches only unfinished parents. With "run" it counts a failed parent as done.
 * With "cancel" it is `doomed` by one, and is cancelled here. If it has an `onCancelled`, that takes
 * `insertFollowUps`, and without that the child is set aside.
 */
function parentsLook(
  tables: TablesAndFeatures,
  current: Input<TablesAndFeatures>,
  insertFollowUps?: (ended: SQL) => SQL,
): Look {
  const { jobs } = tables;
  const { hasFollowUp } = afterCancelOf(tables);
  const isSetAside = insertFollowUps ? sql`false` : sql`(doomed and followed)`;
  const ended = sql`select * from ${jobs} where id = any(array(select id from done where doomed))`;
  // A child that changes needs a mark for the other features, and another worker may have cleared its own meanwhile.
  const otherwise = {
    status: sql`case when change.doomed then 'cancelled' else job.status end`,
    mark: sql`case when change.reviewed then ${MARK_OF_CHANGE} else job.to_review end`,
  };
  // A row that needs no change is left alone, or its mark could never be cleared. A running parent is updated even if
  // it is awaited already, which only-child.ts relies on.
  //
  // In a chain one row is both parent and child, and a statement can update a row only once. So
  // `changes` merges what is to be done to each. `marked` has the app's columns too, so the one that is
  // added to it takes the reserved prefix.
  const ctes = sql`
    locked as materialized (
      select job.* from ${jobs} as job
      where ${stillAt(sql`select dj_address from marked`)}
      for no key update skip locked
    ),
    child as materialized (
      select id, status = 'waiting' as waiting, blocked_by as was_blocked_by,
        ${HAS_OLD_MARK} as has_old_mark, ${POLICY} as policy, blocker.parent as blocker,
        (${POLICY} = 'cancel' and blocker.ended and status = 'waiting') is true as doomed,
        ${heldBackByOthers(tables, HAS_BLOCKER)} as held, ${hasFollowUp(current)} as followed
      from (
        select *, sum(cardinality(depends_on)) over (order by id) - cardinality(depends_on) as dj_earlier
        from locked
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
      select id, ${HAS_ENDED} as ended, not awaited or status = 'processing' as must_know from ${jobs} as parent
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
        max(blocker) as blocker, bool_or(free) as free, bool_or(doomed) as doomed
      from (
        select id, true, blocker, blocker is null and not held, doomed from done
        where waiting and (blocker is null and not held or doomed or blocker is distinct from was_blocked_by or has_old_mark)
        union all
        select id, false, null, false, false from watched where must_know
      ) as change(id, reviewed, blocker, free, doomed)
      group by id
    ),
    updated as (
      update ${jobs} as job
      set ${makePending(tables, sql`change.free`, otherwise)},
          finished_at = case when change.doomed then ${tables.now} else job.finished_at end,
          awaited = job.awaited or change.watched,
          blocked_by = case when change.reviewed then change.blocker else job.blocked_by end
      from unnest(array(select to_jsonb(changes) from changes)) as packed,
        jsonb_to_record(packed)
          as change(id bigint, reviewed boolean, watched boolean, blocker bigint, free boolean, doomed boolean)
      where ${exactly(sql`job.id`, sql`change.id`)}
      returning job.name, change.free as freed
    ),
    ${insertFollowUps && sql`follow_ups as (${insertFollowUps(ended)}),`}
    changed as (
      select * from updated ${insertFollowUps && sql`union all select name, true from follow_ups`}
    )`;
  const setAside = sql`select id from child where ${isSetAside}`;
  const toReview = sql`select id from locked except select id from child`;
  return { ctes, toReview, setAside };
}
