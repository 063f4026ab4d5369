// A parked job is `pending`, and due when its first sleep or timeout ends. So it keeps its keys, and
// costs a claim no more than any delayed job. `dj_parked` lists what else would wake it.
//
// No wake-up is lost, because whoever brings news updates the job's row, parked or not, and so does the
// park. The second to get the row sees what the first has left. A park that began before the news
// finds the row at a new address, which the fence refuses, and is sent again.
import { type SQL, sql } from "drizzle-orm";
import { inspect, perJob, throughFence } from "../../core/fence.js";
import { notifyEach } from "../../core/notify.js";
import { unclaimed } from "../../core/settle.js";
import { retryPause, sleep } from "../../db/deadline.js";
import { executeJson } from "../../db/execute.js";
import { jsonb } from "../../db/params.js";
import { exactly, NO_SORT } from "../../db/planner.js";
import { isOutage } from "../../db/query-error.js";
import type { Tables } from "../../schema/tables.js";
import type { Parked } from "../../schema/types.js";
import type { Park } from "../../worker/held-job.js";
import type { Running } from "../../worker/seams.js";

/** The `run_at` of a job that waits with no end. Drizzle would read `infinity` as an invalid Date. */
export const NEVER = Date.UTC(9999, 0);

export const IS_PARKED: SQL = sql`(job.status = 'pending' and job.dj_parked is not null)`;

/** `until` is milliseconds since 1970. */
export function parkOn(parked: Parked, until: number): Park {
  return { kind: "park", json: JSON.stringify({ ...parked, until }), write: park };
}

const park: Park["write"] = (db, tables, batch, options) => {
  const { now } = tables;
  const hasMessage = sql`exists (
    select from jsonb_array_elements(job.dj_inbox) as message where plan -> 'messages' ? (message ->> 'name')
  )`;
  const set = sql`${unclaimed(tables)}, dj_ready_at = ${now},
    (run_at, dj_parked) = (
      select case when woken then ${now} else greatest(${now}, to_timestamp((plan ->> 'until')::float8 / 1000)) end,
        case when not woken then plan - 'until' end
      from (select ${perJob(batch, ({ json }) => json)} as plan) as given,
      lateral (select ${hasMessage} or ${someCallHasEnded(tables, sql`plan`)} as woken offset 0) as news
    )`;
  // Workers have to hear of a sleep that ends before their next poll.
  const nowPending = sql`changed where run_at < ${now} + interval '1 minute'`;
  return throughFence(db, tables, batch, { set, nowPending }, options);
};

/** For a SET clause: makes the job due now, if it is parked and `when` holds. */
export function wake({ now }: Tables, when: SQL): SQL {
  const wakes = sql`${IS_PARKED} and ${when}`;
  return sql`
    run_at = case when ${wakes} then least(job.run_at, ${now}) else job.run_at end,
    dj_ready_at = case when ${wakes} then ${now} else job.dj_ready_at end,
    dj_parked = case when ${wakes} then null else job.dj_parked end`;
}

/** A FROM and WHERE clause for the children of one call, named `child`. */
export function childrenOf({ jobs }: Tables, caller: SQL, call: SQL): SQL {
  return sql`
    from ${jobs} as child
    where ${exactly(sql`child.dj_caller`, caller)} and ${exactly(sql`child.dj_call`, call)}`;
}

/** One probe tells, since the statuses of unfinished jobs sort from `pending` on, after the others. */
export function callHasEnded({ jobs }: Tables, caller: SQL, call: SQL): SQL {
  return sql`(
    select child.dj_call from ${jobs} as child, ${NO_SORT}
    where (child.dj_caller, child.dj_call, child.status) >= (${caller}, ${call}, 'pending')
      and child.dj_caller <= ${caller}
    order by child.dj_caller, child.dj_call, child.status
    limit 1
  ) is distinct from ${call}`;
}

/** True if one of the calls in `parked` has no unfinished child. */
export function someCallHasEnded(tables: Tables, parked: SQL): SQL {
  return sql`exists (
    select from unnest(array(select jsonb_array_elements_text(${parked} -> 'calls'))) as call(name)
    where ${callHasEnded(tables, sql`job.id`, sql`call.name`)}
  )`;
}

/**
 * Wakes a job that was parked too soon, and has its next run give these waits `linger` milliseconds.
 * The worker may have ended by then. It holds no row while it waits for this one.
 */
export async function unpark(
  { host, job }: Running,
  names: string[],
  linger: number,
): Promise<void> {
  const { tables, database, reporter } = host;
  const statement = (): SQL => sql`
    with woken as (
      update ${tables.jobs} as job
      set ${wake(tables, sql`true`)}, dj_waits = (
        select jsonb_object_agg(key, case when ${jsonb(names)} ? key then value || ${jsonb({ linger })} else value end)
        from jsonb_each(dj_waits)
      )
      where id = ${job.id}::bigint and lease_token = ${job.token}::uuid and status || '' = 'pending'
      returning name
    )
    select (count(*) > 0)::text as json, ${notifyEach(tables, sql`woken`)} from woken`;

  const giveUpAt = performance.now() + job.lease;
  for (let tries = 1; performance.now() < giveUpAt; tries++) {
    try {
      if (await database.outliving((db) => executeJson<boolean>(db, statement())))
        return host.follow({ toClaim: [job.spec.name] });
      // The park may not have been stored yet.
      const [state] = await database.outliving((db) => inspect(db, tables, [job]));
      if (state !== "processing" && state !== "pending") return;
    } catch (error) {
      reporter.error("wake a job whose handler went on after it was parked", error);
      if (!isOutage(error)) return;
    }
    await sleep(retryPause(tries, 1_000));
  }
}
