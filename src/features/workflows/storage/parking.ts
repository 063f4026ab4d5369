// A parked job is `pending`, and due when its first sleep or timeout ends. So it keeps its keys, and
// costs a claim no more than any delayed job. `dj_parked` lists what else would wake it.
//
// No wake-up is lost, because the job's row orders the park against each piece of news. The review of a
// finished child updates that row, parked or not. A park that began before then finds the row at a new
// address, which the fence refuses, and is sent again.
//
// A sender updates the row only if `dj_parked` names its message, and otherwise takes just a KEY SHARE lock,
// so that a stream of senders cannot keep the job from running. A park on messages therefore takes two
// statements. The first sets `dj_parked` under FOR UPDATE, which it gets only while no send is open. The
// second sees the messages of all earlier senders, and any later sender updates the row.
import { type SQL, sql } from "drizzle-orm";
import { notifyEach } from "../../../core/notify.js";
import { inspect, perJob, throughFence } from "../../../core/settle/fence.js";
import { UNCLAIMED } from "../../../core/settle/settle.js";
import { retryPause, sleep } from "../../../db/deadline.js";
import { execute } from "../../../db/execute.js";
import { isOutage } from "../../../db/query-error.js";
import { entriesFrom, NO_SORT } from "../../../db/sql/planner.js";
import type { Tables } from "../../../schema/tables.js";
import type { Parked } from "../../../schema/types.js";
import type { Park } from "../../../worker/held-job.js";
import type { WorkflowRun } from "../../../worker/running/run-controls.js";
import { someCallHasEnded } from "../children/conditions.js";
import { HAS_OLD_MESSAGES } from "./older-formats.js";

/** In milliseconds, between two tries to take a job back. */
const LONGEST_PAUSE = 1_000;

export const IS_PARKED: SQL = sql`(job.status = 'pending' and job.dj_parked is not null)`;

/** A key of `dj_options`, set if a wait was answered while the job ran. Its next park then makes it due. */
export const ANSWERED: SQL = sql`'answered'`;

/** Differs for another job with the same id, and after the job's steps have been forgotten. */
export const LOG_IDENTITY: SQL = sql`concat(extract(epoch from job.created_at), ' ', job.dj_options ->> 'generation')`;

/** An object to join to `dj_options` whenever a job's steps may be forgotten. */
export const NEXT_GENERATION: SQL = sql`jsonb_build_object('generation', coalesce((job.dj_options ->> 'generation')::int, 0) + 1)`;

/** For how many milliseconds `job_parks` is to remember that this process parked the job: see recent-parks.ts. */
export interface RecentPark {
  process: string;
  lasts: number;
}

interface Plan extends Park {
  hasMessages: boolean;
  recent: RecentPark | undefined;
}

/** `until` is milliseconds since 1970. */
export function parkOn(parked: Parked, until: number, recent?: RecentPark): Park {
  const json = JSON.stringify({ ...parked, until });
  const plan: Plan = { kind: "park", json, write: park, hasMessages: "messages" in parked, recent };
  return plan;
}

const park: Park["write"] = async (db, tables, given, options) => {
  const { now, jobParks } = tables;
  const batch = given as (Plan & (typeof given)[number])[];
  const plan = perJob(batch, ({ json }) => json);
  const receivers = batch.filter(({ hasMessages }) => hasMessages);
  if (receivers.length > 0) {
    const set = sql`dj_parked = ${plan} - 'until'`;
    await throughFence(db, tables, receivers, { set }, { ...options, excludesSharers: true });
  }

  const hasMessage = sql`(plan ? 'messages' and (${HAS_OLD_MESSAGES} or (job.dj_options ? ${ANSWERED}) is true or exists (
    select from unnest(array(select jsonb_array_elements_text(plan -> 'messages'))) as wanted(name),
    lateral (${firstMessage(tables, sql`job.id`, sql`wanted.name`, sql`plan -> 'matches' -> wanted.name`)}) as first
  )))`;
  const set = sql`${UNCLAIMED}, dj_ready_at = ${now}, dj_options = job.dj_options - ${ANSWERED},
    (run_at, dj_parked) = (
      select case when woken then ${now} else greatest(${now}, to_timestamp((plan ->> 'until')::float8 / 1000)) end,
        case when not woken then plan - 'until' end
      from (select ${plan} as plan) as given,
      lateral (select ${hasMessage} or ${someCallHasEnded(tables, sql`plan`)} as woken offset 0) as news
    )`;
  // Without the first statement's lock, a job can be made due for a message, but not parked.
  const andWhen = sql`(job.dj_parked is not null or not ${plan} ? 'messages' or (
    select ${hasMessage} from (select ${perJob(receivers, ({ json }) => json, { inRecheck: true })} as plan offset 0) as given
  ))`;

  const remembered = batch.filter(({ recent }) => recent);
  const { process, lasts } = remembered[0]?.recent ?? {};
  const remember = sql`remembered as (
    insert into ${jobParks} (process, job_ids, expires_at)
    select ${process}::uuid, jsonb_agg(id), ${now} + ${lasts}::float8 * interval '1 millisecond'
    from changed as job where run_at > ${now} and ${perJob(remembered, () => "true")} is not null
    having count(*) > 0
  )`;
  // Workers have to hear of a sleep that ends before their next poll.
  const nowPending = sql`changed where run_at < ${now} + interval '1 minute'`;
  return throughFence(
    db,
    tables,
    batch,
    { set, nowPending, after: process ? [remember] : [] },
    { ...options, ...(receivers.length > 0 && { andWhen }) },
  );
};

/** True if `data` contains one of `matches`, a JSON array, or if that is NULL. */
export function fits(data: SQL, matches: SQL): SQL {
  return sql`(${matches} is null or ${data} @> any(array(select jsonb_array_elements(${matches}))))`;
}

/** A query for the oldest message of this name that a job has not received, and whose data `fits`. */
export function firstMessage({ jobMessages }: Tables, job: SQL, name: SQL, matches: SQL): SQL {
  return sql`
    select * from (
      select message.* from ${jobMessages} as message, ${NO_SORT}
      where ${entriesFrom(sql`message.job_id`, job, sql`message.name`, name)}
        and (message.name <> ${name} or ${fits(sql`message.data`, sql`(${matches})`)})
      order by message.job_id, message.name, message.sent_at, message.id
      limit 1
    ) as next
    where next.name = ${name}`;
}

/** For a SET clause: makes the job due now, if it is parked and `when` holds. */
export function wake({ now }: Tables, when: SQL): SQL {
  const wakes = sql`${IS_PARKED} and ${when}`;
  return sql`
    run_at = case when ${wakes} then least(job.run_at, ${now}) else job.run_at end,
    dj_ready_at = case when ${wakes} then ${now} else job.dj_ready_at end,
    dj_parked = case when ${when} then null else job.dj_parked end`;
}

/**
 * Makes a job due that this run has parked, and gives its `LOG_IDENTITY`, unless somebody has claimed it since.
 * The worker may have ended by then. It holds no row while it waits for this one.
 */
export async function unpark({ host, job }: WorkflowRun): Promise<string | undefined> {
  const { tables, database, reporter } = host;
  // While this worker runs, no other is told, so that the job comes back to the process that has its handler.
  const statement = (): SQL => sql`
    with woken as (
      update ${tables.jobs} as job set ${wake(tables, sql`true`)}
      where id = ${job.id}::bigint and lease_token = ${job.token}::uuid and status || '' = 'pending'
      returning name, ${LOG_IDENTITY} as created
    )
    select created
      ${host.isStopping() ? sql`, ${notifyEach(tables, sql`woken`)}` : undefined}
    from woken`;

  let giveUpAt = performance.now() + job.lease;
  for (let tries = 1; performance.now() < giveUpAt; tries++) {
    try {
      const [woken] = await database.outliving((db) =>
        execute<{ created: string }>(db, statement()),
      );
      if (woken) {
        host.actOn({ toClaim: [job.spec.name] });
        return woken.created;
      }
      // The park may not have been stored yet.
      const [state] = await database.outliving((db) => inspect(db, tables, [job]));
      if (state !== "processing" && state !== "pending") return undefined;
    } catch (error) {
      reporter.error("wake a job whose handler went on after it was parked", error);
      if (!isOutage(error)) return undefined;
      // Nobody else looks again at the jobs that a live worker has parked, so it has to outlast the outage.
      if (!host.isStopping()) giveUpAt = performance.now() + LONGEST_PAUSE + job.lease;
    }
    await sleep(retryPause(tries, LONGEST_PAUSE, 5));
  }
  return undefined;
}
