// How a parked caller learns that a child was deleted. A deleted row leaves no mark, and searching all parked
// callers would cost every idle worker in proportion to their number.
//
// So each open call watches one of its unfinished children: `watched_child_id` is a foreign key, which Postgres
// sets to NULL when that child is deleted. The review of a watched child that has finished clears it too. An index
// lists the open calls that watch no child, and only those need a look.
import { type SQL, sql } from "drizzle-orm";
import { notifyEach } from "../../../core/notify.js";
import { REVIEW_BATCH } from "../../../core/review/marks.js";
import type { Sweep } from "../../../core/review/sweep.js";
import { executeJson } from "../../../db/execute.js";
import { among, NO_SORT } from "../../../db/sql/planner.js";
import { PARKED_ON_CALLS, UNWATCHED_CALL } from "../../../schema/indexes.js";
import type { Tables } from "../../../schema/tables.js";
import { HAS_OLD_STEPS } from "../storage/older-formats.js";
import { wake } from "../storage/parking.js";
import { someCallHasEnded, unfinishedChild } from "./conditions.js";

/** How many parked callers one spot check looks at. */
const SPOT_CHECK = 10;

/** A statement that stops watching the children whose ids this query gives. */
export function unwatching({ jobSteps }: Tables, children: SQL): SQL {
  return sql`
    update ${jobSteps} set watched_child_id = null
    where ctid = any(array(
      select step.ctid from (${children}) as child(id),
      lateral (select ctid from ${jobSteps} where watched_child_id = child.id for no key update skip locked) as step
    ))`;
}

/**
 * Gives each call that watches no child another one to watch, or wakes its caller if no unfinished child is left.
 * The new child is locked meanwhile, so it cannot finish before its review is able to see the watch.
 */
export const rewatchCalls: Sweep = (db, tables) => {
  const { jobs, jobSteps } = tables;
  return executeJson(
    db,
    sql`
      with calls as materialized (
        select call.*, (${unfinishedChild(tables, sql`call.job_id`, sql`call.name`)}) as child
        from (
          select step.ctid as address, job_id, name from ${jobSteps} as step, ${NO_SORT}
          where ${UNWATCHED_CALL}
          order by job_id
          limit ${REVIEW_BATCH}::int
          for no key update of step skip locked
        ) as call
      ),
      children as materialized (
        select id from ${jobs}
        where id = any(array(select child from calls)) and status || '' in ('pending', 'processing', 'waiting')
        for share skip locked
      ),
      woken as (
        update ${jobs} as job set ${wake(tables, sql`job.dj_parked ? 'calls'`)}
        where id = any(array(
          select id from ${jobs} where id = any(array(select job_id from calls where child is null))
          for no key update skip locked
        ))
        returning id, name
      ),
      done as materialized (
        select address, child from calls
        where ${among(sql`child`, sql`select id from children`)}
          or child is null and ${among(sql`job_id`, sql`select id from woken`)}
      ),
      changed as (
        update ${jobSteps} as step
        set (watching, watched_child_id) = (select child is not null, child from done where address = step.ctid)
        where step.ctid = any(array(select address from done))
      )
      select json_build_object(
        'last', (select '' from done having count(*) = ${REVIEW_BATCH}::int),
        'toClaim', array(select distinct name from woken)
      )::text as json, ${notifyEach(tables, sql`woken`)}`,
  );
};

/** A query for the ids of some parked callers, in this order. */
function parkedCallers({ jobs }: Tables, where: SQL, order: SQL, count: number): SQL {
  return sql`
    select id from ${jobs}, ${NO_SORT} where ${PARKED_ON_CALLS} and ${where} order by ${order} limit ${count}::int`;
}

/**
 * Checks a few parked callers for what no foreign key shows: a child that was finished with plain SQL, or a caller
 * that an earlier release parked. While it finds such callers, it continues at once in full batches, which it asks
 * for with a `+` after the last id. A drain in a new process does not know where the last one stopped, so each
 * round also checks a few callers from a random place.
 */
export const spotCheckCallers: Sweep = (db, tables, after) => {
  const { jobs } = tables;
  const size = after?.endsWith("+") ? REVIEW_BATCH : SPOT_CHECK;
  const last = after?.replace("+", "") ?? "0";
  const end = (order: SQL): SQL => sql`(${parkedCallers(tables, sql`true`, order, 1)})`;
  const somewhere = sql`(
    select low + floor(random() * (high - low + 1))::bigint
    from (select ${end(sql`id`)} as low, ${end(sql`id desc`)} as high offset 0) as ends
  )`;
  const sample = parkedCallers(tables, sql`id >= ${somewhere}`, sql`id`, SPOT_CHECK);
  return executeJson(
    db,
    sql`
      with onward as materialized (${parkedCallers(tables, sql`id > ${last}::text::bigint`, sql`id`, size)}),
      batch as materialized (
        select job.*
        from unnest(array(select id from onward ${after === undefined ? sql`union (${sample})` : undefined})) as next(id),
        lateral (select id, dj_parked, ${HAS_OLD_STEPS} as old from ${jobs} as job where id = next.id offset 0) as job
      ),
      woken as (
        update ${jobs} as job set ${wake(tables, sql`job.dj_parked ? 'calls'`)}
        where id = any(array(
          select id from ${jobs}
          where id = any(array(select id from batch as job where ${someCallHasEnded(tables, sql`dj_parked`)}))
          for no key update skip locked
        ))
        returning name
      )
      select json_build_object(
        'last', (select max(id) from onward having count(*) = ${size}::int) || case when found then '+' else '' end,
        'rests', not found,
        'toClaim', array(select distinct name from woken)
      )::text as json, ${notifyEach(tables, sql`woken`)}
      from (select exists (select from batch where old) or exists (select from woken) as found) as news`,
  );
};
