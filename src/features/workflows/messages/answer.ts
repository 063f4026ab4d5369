// The admin API's way to give a message to one particular `job.receive`. The message does not go into
// `job_messages`, where a later wait could find it, but into the wait's own row: `value` gets the outcome, and
// `until` the time at which it came. Updating that row decides between two senders. If the wait ends in another way
// after all, the write that stores that ending drops the value.
//
// The SQL here is about a row named `job`, and one of its steps named `step`.
import { type SQL, sql } from "drizzle-orm";
import { notifyEach } from "../../../core/notify.js";
import { execute, executeJson } from "../../../db/execute.js";
import type { Handle } from "../../../db/handle.js";
import { millis } from "../../../db/sql/params.js";
import { exactly, seemingCheap } from "../../../db/sql/planner.js";
import type { Tables } from "../../../schema/tables.js";
import { allSteps, HAS_OLD_STEPS, movingSteps, OLD_MESSAGES } from "../storage/older-formats.js";
import { ANSWERED, wake } from "../storage/parking.js";
import { type Outgoing, UNFINISHED } from "./send.js";

/**
 * False of a wait whose deadline is before its job's due time. Such a wait has lost a `Promise.race`, and nothing
 * awaits it.
 */
export const ENDS_IN_TIME: SQL = sql`step.until > job.run_at - interval '1 millisecond'`;

/**
 * False of an open step that the handler is known to have left behind. That can be known only while the job is
 * parked.
 */
export const IS_AWAITED: SQL = sql`(job.finished_at is null and (job.dj_parked is null or case
  when step.kind = 'receive' then job.dj_parked ? 'messages' and (job.dj_parked -> 'receives' ? step.name) is not false
  when step.kind in ('call', 'callMany') then (job.dj_parked -> 'calls' ? step.name) is true
  else (${ENDS_IN_TIME}) is not false end))`;

/**
 * An id for a wait that does not reveal its name, and differs for a wait of that name after a restart or a retry
 * from a step.
 */
export const WAIT_ID: SQL = sql`left(encode(sha256(convert_to(
  concat_ws(' ', floor(${millis(sql`step.started_at`)}), step.try, step.name), 'UTF8'
)), 'hex'), 20)`;

const takes = (name: SQL, data: SQL): SQL =>
  sql`((step.details -> 'messages')::jsonb ? ${name} and (${data} @> (step.details -> 'match')::jsonb) is not false)`;

/**
 * True if one of the job's deadlines has passed and no worker has acted on that yet. Any other wait may have lost a
 * race to it.
 */
export function isBehind(tables: Tables): SQL {
  return sql`exists (
    select from (${allSteps(tables)}) as step
    where step.status = 'open' and step.kind <> 'step' and step.until <= ${tables.now} and ${ENDS_IN_TIME}
  )`;
}

/** True of a `receive` that would take a message now, unless its job `isBehind`. */
export function isOpen({ jobMessages, now }: Tables): SQL {
  return sql`case when step.kind = 'receive' and step.status = 'open' and step.value is null
    and (step.until <= ${now}) is not true and ${IS_AWAITED}
  then not exists (
    select from (
      select name, data from ${jobMessages} where ${exactly(sql`job_id`, sql`job.id`)} and child_id is null
      union all select name, data from (${OLD_MESSAGES}) as old
    ) as unread
    where ${takes(sql`unread.name`, sql`unread.data`)}
  ) else false end`;
}

/**
 * Answers the wait whose name or `WAIT_ID` is `wait`. It gives "unwanted" if that wait is open, but not for this
 * message or data.
 */
export async function answer(
  db: Handle,
  tables: Tables,
  { id, wait }: { id: number; wait: string },
  { name, json }: Pick<Outgoing, "name" | "json">,
): Promise<"sent" | "ended" | "unwanted"> {
  const { jobs, jobSteps, now } = tables;
  const old = sql`
    select job.ctid as address from ${jobs} as job
    where id = ${id}::bigint and status || '' = 'pending' and ${HAS_OLD_STEPS}
    for no key update`;
  await execute(db, movingSteps(tables, old));

  const found = sql`(
    select to_json(one) from (
      select step.name, step.try, step.started_at, ${takes(sql`${name}::text`, sql`${json}::text::jsonb`)} as fits
      from ${jobs} as job, lateral (${allSteps(tables)}) as step
      where job.id = ${id}::bigint and not ${isBehind(tables)}
        and case when ${isOpen(tables)} then ${wait}::text in (step.name, ${WAIT_ID}) end
      limit 1
    ) as one
  )`;
  // Like a worker, this locks the job before its step, so the two cannot deadlock. If it has to wait for a lock,
  // Postgres checks the step's conditions again.
  return executeJson(
    db,
    sql`
      with chosen as materialized (
        select wait.* from (${seemingCheap(found, sql`json`, sql`found`)}) as search,
        json_to_record(found) as wait(name text, try int, started_at timestamptz, fits boolean)
      ),
      locked as materialized (
        select id from ${jobs} where id = ${id}::bigint and ${UNFINISHED} and (select fits from chosen)
        for no key update
      ),
      answered as (
        update ${jobSteps}
        set value = ${`{"name":${JSON.stringify(name)},"data":${json}}`}::text::json, until = date_trunc('milliseconds', ${now})
        where job_id = (select id from locked) and name = (select name from chosen) and try = (select try from chosen)
          and started_at = (select started_at from chosen) and status = 'open' and value is null
        returning job_id
      ),
      woken as (
        update ${jobs} as job set ${wake(tables, sql`true`)},
          dj_options = case when job.status = 'processing'
            then job.dj_options || jsonb_build_object(${ANSWERED}, true) else job.dj_options end
        where id = (select job_id from answered)
        returning name
      )
      select to_json(case when exists (select from woken) then 'sent'
        when not (select fits from chosen) then 'unwanted' else 'ended' end)::text as json,
        ${notifyEach(tables, sql`woken`)}`,
  );
}
