// How a parked caller learns that the last child of its call has finished.
//
// Usually the statement that completes that child wakes the caller too: see core/settle/successors.ts. It cannot if
// the caller is locked or still running, or if two workers complete the last two children at once. A child that
// fails or is cancelled never does. In all those cases the child gets a mark, and its review wakes the caller: see
// core/review/marks.ts. deleted-children.ts covers a child that is deleted.
import { sql } from "drizzle-orm";
import type { Review, Successors } from "../../../core/hooks.js";
import { look } from "../../../core/review/look.js";
import { among, stillAt } from "../../../db/sql/planner.js";
import { claimedAs } from "../storage/claimed.js";
import { wake } from "../storage/parking.js";
import { callHasEnded, unfinishedChild } from "./conditions.js";
import { unwatching } from "./deleted-children.js";

export const parkedCaller: Successors = {
  applies: (row) => Boolean(claimedAs(row).caller),
  wake: (tables) => wake(tables, sql`true`),

  search(tables) {
    const { jobs } = tables;
    // The children that this statement completes still look unfinished to it. So a call ends if it has no others.
    const completing = sql`select address from fenced`;
    const isOther = sql`not ${among(sql`child.ctid`, completing)}`;
    const ending = sql`ending_calls as materialized (
      select calls.caller, calls.call, caller.address
      from (
        select distinct dj_caller as caller, dj_call as call from ${jobs} where ctid = any(array(${completing}))
      ) as calls,
      lateral (
        select ctid as address from ${jobs}
        where id = calls.caller and status || '' = 'pending' and dj_parked -> 'calls' ? calls.call
        offset 0
      ) as caller
      where (${unfinishedChild(tables, sql`calls.caller`, sql`calls.call`, isOther)}) is null
    )`;
    const locked = sql`parked_callers as materialized (
      select job.id, job.ctid as address from ${jobs} as job
      where ${stillAt(sql`select address from ending_calls`)}
      for no key update skip locked
    )`;
    const woken = sql`
      select caller, call from ending_calls where ${among(sql`caller`, sql`select id from parked_callers`)}`;
    return {
      ctes: [ending, locked],
      locked: sql`parked_callers`,
      hasFreed: among(sql`(job.dj_caller, job.dj_call)`, woken),
    };
  },
};

/** The review also updates a caller that is still running, so that a park which is under way has to try again. */
export const reviewCallers: Review["run"] = look((tables) => {
  const { jobs } = tables;
  // One object by caller, since searching `ended` for each of them would take their number squared.
  const byCaller = sql`(
    select jsonb_object_agg(caller, calls)
    from (select caller, jsonb_agg(call) as calls from ended group by caller) as grouped
  )`;
  // A subquery here would be unsafe: see "Rechecks" in db/sql/planner.ts.
  const isAwaited = sql`jsonb_path_exists(
    job.dj_parked, '$.calls[*] ? (@ == $ended[*])', jsonb_build_object('ended', ${byCaller} -> job.id::text)
  )`;
  const ctes = sql`
    ended as materialized (
      select caller, call
      from (select distinct dj_caller as caller, dj_call as call from marked) as calls
      where ${callHasEnded(tables, sql`calls.caller`, sql`calls.call`)}
        and (select finished_at is null from ${jobs} where id = calls.caller)
    ),
    callers as materialized (
      select id from ${jobs} where id = any(array(select caller from ended))
      for no key update skip locked
    ),
    done as materialized (
      select id from marked
      where not ${among(sql`dj_caller`, sql`select caller from ended except select id from callers`)}
    ),
    unwatched as (${unwatching(tables, sql`select id from marked where not ${among(sql`(dj_caller, dj_call)`, sql`select caller, call from ended`)}`)}),
    changed as (
      update ${jobs} as job
      set ${wake(tables, isAwaited)}
      where job.id = any(array(select id from callers))
      returning job.name, job.status = 'pending' and job.dj_parked is null as freed
    )`;
  return { ctes };
});
