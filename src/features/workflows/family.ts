// What a caller and its children do to each other. A child that finishes gets the mark `caller`, as
// core/marks.ts explains, and the review of the last one wakes the caller. A cancel or a retry of the
// caller spreads to its children.
import { type SQL, sql } from "drizzle-orm";
import { markAfter, REVIEW_BATCH, review } from "../../core/marks.js";
import { notifyEach } from "../../core/notify.js";
import { RETRYABLE } from "../../core/retry.js";
import type { Feature, Review } from "../../core/seams.js";
import type { Sweep } from "../../core/sweep.js";
import { executeJson } from "../../db/execute.js";
import { among, exactly, NO_SORT, seemingCheap } from "../../db/planner.js";
import { PARKED_ON_CALLS } from "../../schema/indexes.js";
import type { Tables } from "../../schema/tables.js";
import { callHasEnded, someCallHasEnded, wake } from "./parking.js";

/** It updates a caller that is running too, which is what makes its park look again. */
export const reviewCallers: Review["run"] = (db, tables, ids) => {
  const { jobs } = tables;
  const isDone = among(sql`job.id`, sql`select id from done`);
  // One object by caller, since searching `ended` for each of them would take their number squared.
  const byCaller = sql`(
    select jsonb_object_agg(caller, calls)
    from (select caller, jsonb_agg(call) as calls from ended group by caller) as grouped
  )`;
  const isAwaited = sql`(job.dj_parked -> 'calls') ?| array(
    select jsonb_array_elements_text(${byCaller} -> job.id::text)
  )`;
  // A row may be both a finished child and a caller, and a statement can update it only once.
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
    changed as (
      update ${jobs} as job
      set ${wake(tables, isAwaited)},
          to_review = case when ${isDone} then ${markAfter(tables, "caller")} else job.to_review end
      where job.id = any(array(select id from done union all select id from callers))
      returning job.id, job.name, case when ${isDone} then job.to_review end as mark,
        job.status = 'pending' and job.dj_parked is null as freed
    )`;
  return review(db, tables, { mark: "caller", ids, ctes });
};

/**
 * A cancel passes through children that have finished, and a retry stops at any that it leaves alone.
 *
 * The planner expects every job to have a two-hundredth of the table as its children. The inner array
 * hides that number, for which Postgres would set up a hash table of megabytes on every cancel.
 */
export const descendants: Feature["spread"] & {} = ({ jobs }, change, changed) =>
  cheaply(sql`
    with recursive family(id, calls) as (
      select id, true from unnest(array(select id from ${changed} where calls)) as first(id)
      union
      select child.id, child.calls from family,
      unnest(array(
        select (id, dj_waits is not null) from ${jobs}
        where ${exactly(sql`dj_caller`, sql`family.id`)} and ${change === "retry" ? RETRYABLE : sql`true`}
      )) as child(id bigint, calls boolean)
      where family.calls
    )
    select id from family`);

function cheaply(ids: SQL): SQL {
  const all = seemingCheap(sql`array(${ids})`, sql`bigint[]`, sql`ids`);
  return sql`select id from unnest((${all})) as found(id)`;
}

/** For the SET clause of a retry: the job is due, and the calls whose children are retried go on. */
export const REOPEN_CALLS: SQL = sql`dj_parked = null, steps = case when job.dj_waits is null then job.steps
  else job.steps - array(select key from jsonb_each(job.steps) where value ? 'failed') end`;

/** True of a child, named `job`, that its caller may still read. */
export function callerNeeds({ jobs }: Tables): SQL {
  return sql`job.dj_caller is not null and (select status <> 'completed' from ${jobs} where id = job.dj_caller)`;
}

/** Wakes callers whose last child was deleted, or finished by hand, which leaves no mark. */
export const sweepCallers: Sweep = (db, tables, after = "0") => {
  const { jobs } = tables;
  return executeJson(
    db,
    sql`
      with batch as materialized (
        select job.* from unnest(array(
          select id from ${jobs}, ${NO_SORT}
          where ${PARKED_ON_CALLS} and id > ${after}::text::bigint
          order by id
          limit ${REVIEW_BATCH}::int
        )) as next(id),
        lateral (select id, dj_parked from ${jobs} where id = next.id offset 0) as job
      ),
      woken as (
        update ${jobs} as job set ${wake(tables, sql`true`)}
        where id = any(array(
          select id from ${jobs}
          where id = any(array(select id from batch as job where ${someCallHasEnded(tables, sql`dj_parked`)}))
          for no key update skip locked
        ))
        returning name
      )
      select json_build_object(
        'last', (select max(id)::text from batch having count(*) = ${REVIEW_BATCH}::int),
        'toClaim', array(select distinct name from woken)
      )::text as json, ${notifyEach(tables, sql`woken`)}`,
  );
};
