// Up to 0.2.0, a job's steps, waits and messages were JSON in its own row: in `steps`, `dj_recent_steps`,
// `dj_waits` and `dj_inbox`. This module moves them into rows when the job next runs. No other module reads those
// columns.
//
// It also keeps workers of 0.2.0 away from a job that has rows, since they would see no steps and run them all
// again. Their claim casts the `timeout` in `dj_options` to a number, so a job with rows has its `timeout` in an
// array. The old claim then fails before it changes anything, and a newer worker takes the job.
//
// The SQL here is about a row named `job`, unless it names no table.
import { type SQL, sql } from "drizzle-orm";
import { OLD_TOKEN } from "../../../core/claim/token.js";
import { fenced } from "../../../core/settle/fence.js";
import type { JobRow } from "../../../core/types.js";
import { execute } from "../../../db/execute.js";
import type { Handle } from "../../../db/handle.js";
import { anyOf, millis } from "../../../db/sql/params.js";
import { exactly } from "../../../db/sql/planner.js";
import type { Tables } from "../../../schema/tables.js";
import type { StoredOptions } from "../../../schema/types.js";
import type { HeldJob } from "../../../worker/held-job.js";

/** True of a job that may have steps or messages in rows. It names no table. */
export const IS_IN_ROWS: SQL = sql`((jsonb_typeof(dj_options -> 'timeout') = 'array') is true)`;

const GUARDED_OPTIONS: SQL = sql`case when ${IS_IN_ROWS} then job.dj_options
  else coalesce(job.dj_options, '{}') || jsonb_build_object('timeout', jsonb_path_query_array(coalesce(job.dj_options, '{}'), '$.timeout')) end`;

/** False of a job that has no steps or children in any format. It names no table. */
export const MAY_HAVE_STEPS: SQL = sql`(dj_waits is not null or steps is not null)`;

/**
 * When the job's work began: with its latest attempt, or for a workflow with the run that stored its first step.
 * Earlier releases did not note that, so their workflows count from their enqueue.
 */
export const STARTED_AT: SQL = sql`case when ${MAY_HAVE_STEPS}
  then coalesce((job.dj_options ->> 'startedAt')::float8, ${millis(sql`job.created_at`)})
  else ${millis(sql`job.locked_at`)} end`;

/**
 * For the SET clause of a job's first step. It sets `dj_waits`, because an app of 0.2.0 spreads a cancel to
 * children only if that is set.
 */
export const MOVED_TO_ROWS: SQL = sql`dj_waits = coalesce(job.dj_waits, '{}'),
  dj_options = ${GUARDED_OPTIONS} || jsonb_build_object('startedAt', floor(${STARTED_AT}))`;

export const HAS_OLD_STEPS: SQL = sql`(job.steps is not null)`;
export const HAS_OLD_MESSAGES: SQL = sql`(job.dj_inbox is not null)`;

const ALL_OLD_STEPS: SQL = sql`coalesce(job.steps || job.dj_recent_steps, job.steps)`;

/**
 * A query for the job's old steps and waits, with the columns of `job_steps`. A failure counts as handled if any
 * step ended or any wait began after it. The old format rounded the start of a wait down to a millisecond.
 */
export const OLD_STEPS: SQL = sql`
  select name, 1 as try, coalesce(wait ->> 'kind', 'step') as kind,
    case when step is null then 'open' when step ? 'failed' then 'failed' else 'completed' end as status,
    (step -> 'value')::json as value, null::json as error,
    (step ? 'failed' and finished_at < max(
      started_at + case when wait is null then interval '0' else interval '1 millisecond' end
    ) over ()) is true as kept, job.attempt,
    started_at, finished_at, to_timestamp((wait ->> 'until')::float8 / 1000) as until,
    (coalesce(wait, '{}') - '{kind,since,until,linger}'::text[])::json as details,
    null::int as call_order,
    case when step is not null
      then row_number() over (order by step -> 'order' nulls first, finished_at, name)
    end::int as outcome_order
  from jsonb_each(${ALL_OLD_STEPS}) as steps(name, step)
  full join jsonb_each(job.dj_waits) as waits(name, wait) using (name),
  lateral (select (step ->> 'finishedAt')::timestamptz as finished_at) as ended,
  lateral (select coalesce(to_timestamp((wait ->> 'since')::float8 / 1000), finished_at) as started_at) as begun`;

/**
 * A query for the job's old messages, with the columns of `job_messages`, and their place in the inbox as `id`.
 * Messages in rows are received in the order of their times, so none gets an earlier time than the one before it.
 */
export const OLD_MESSAGES: SQL = sql`
  select id, message ->> 'name' as name, message -> 'data' as data,
    octet_length((message -> 'data')::text) as bytes,
    to_timestamp(max((message ->> 'sentAt')::float8) over (order by id) / 1000) as sent_at
  from jsonb_array_elements(job.dj_inbox) with ordinality as inbox(message, id)`;

const STEP_COLUMNS: SQL = sql`name, try, kind, status, value, error, kept, attempt, started_at, finished_at,
  until, details, call_order, outcome_order`;

/** A query for all of the job's steps, wherever they are. */
export function allSteps({ jobSteps }: Tables): SQL {
  return sql`select ${STEP_COLUMNS} from ${jobSteps} where ${exactly(sql`job_id`, sql`job.id`)}
    union all ${OLD_STEPS}`;
}

/** Moves a running job's old steps into rows. It does nothing if the job's row is locked, or its lease is gone. */
export async function moveOldSteps(db: Handle, tables: Tables, job: HeldJob): Promise<void> {
  await execute(db, movingSteps(tables, fenced(tables, [job], {})));
}

/**
 * A statement that moves old steps into rows. `locking` is a query that locks the jobs, and gives each one's
 * `address`.
 *
 * A parked job loses its token. With the token, a handler of 0.2.0 that resumed would clear `dj_waits`, and so hide
 * the rows from the next run. Nothing keeps a worker of 0.1.0 out, so a step may be in both places. Its row was
 * then written first, and stays.
 */
export function movingSteps({ jobs, jobSteps }: Tables, locking: SQL): SQL {
  return sql`
    with locked as materialized (${locking}),
    moved as (
      insert into ${jobSteps} (job_id, ${STEP_COLUMNS})
      select job.id, old.* from ${jobs} as job, lateral (${OLD_STEPS}) as old
      where job.ctid = any(array(select address from locked))
      on conflict do nothing
    )
    update ${jobs} as job
    set dj_options = ${GUARDED_OPTIONS}, steps = null, dj_recent_steps = null, dj_waits = '{}',
      lease_token = case when job.status = 'processing' then job.lease_token end
    where job.ctid = any(array(select address from locked))`;
}

/**
 * Moves old messages into rows, and skips a job whose row is locked. An app of 0.2.0 may send at any time, so this
 * can be needed again.
 */
export async function moveOldMessages(db: Handle, tables: Tables, ids: number[]): Promise<void> {
  const { jobs, jobMessages } = tables;
  await execute(
    db,
    sql`
      with locked as materialized (
        select id, dj_inbox from ${jobs} as job where id = ${anyOf(ids)} and ${IS_IN_ROWS}
        for no key update skip locked
      ),
      moved as (
        insert into ${jobMessages} (job_id, name, data, bytes, sent_at)
        select job.id, old.name, old.data, old.bytes, old.sent_at
        from locked as job, lateral (${OLD_MESSAGES}) as old
        order by job.id, old.id
      )
      update ${jobs} set dj_inbox = null where id = any(array(select id from locked))`,
  );
}

/**
 * True of a job that a worker of 0.2.0 has run last, and may be running now. It is also true of a debounced job
 * that has not started, since an enqueue by any release may yet replace its `dj_options`. It names no table.
 */
export const IS_OPEN_TO_OLD_WORKERS: SQL = sql`(
  not ${IS_IN_ROWS} and (${OLD_TOKEN} or debounced and unique_key is not null)
)`;

/** Marks a new job as having rows from its start. */
export function startInRows(row: JobRow): void {
  const options = row.dj_options as StoredOptions | undefined;
  row.dj_options = { ...options, timeout: [options?.timeout ?? []].flat() };
}

/**
 * For the SET clause of a send, which adds these `options` to the job. A job that `IS_OPEN_TO_OLD_WORKERS` gets the
 * message in `dj_inbox` instead, where those workers look for it.
 */
export function onSend(
  { now }: Tables,
  { uuid, name, data }: Record<"uuid" | "name" | "data", SQL>,
  options: SQL,
): SQL {
  const message = sql`jsonb_build_object(
    'id', ${uuid}, 'name', ${name}, 'data', ${data}, 'sentAt', ${millis(now)}
  )`;
  return sql`
    dj_options = case when ${IS_OPEN_TO_OLD_WORKERS} then job.dj_options else ${GUARDED_OPTIONS} || ${options} end,
    dj_inbox = case when ${IS_OPEN_TO_OLD_WORKERS}
      then coalesce(job.dj_inbox, '[]') || (select jsonb_build_array(${message})) else job.dj_inbox end`;
}

/** A query for the names of the old calls that a retry opens again: those whose failure is unhandled. */
const OLD_CALLS_TO_RETRY: SQL = sql`select name from (${OLD_STEPS}) as old where status = 'failed' and not kept`;

/** For the SET clause of a retry. */
export const REOPEN_OLD_CALLS: SQL = sql`dj_recent_steps = null,
  steps = case when ${HAS_OLD_STEPS} then ${ALL_OLD_STEPS} - array(${OLD_CALLS_TO_RETRY}) end`;
