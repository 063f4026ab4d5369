// Parking: a job that can only wait gives up its slot and its lease. It becomes `pending`, and is due when its first
// sleep or timeout ends, so it keeps its keys and costs a claim no more than any delayed job. `dj_parked` lists the
// messages and calls that would wake it sooner.
//
// The danger is a lost wake-up: a message or a child's end that comes after the job last looked, but before it is
// parked. The job's row prevents that. The review of a finished child updates that row, parked or not. A park that
// began before then finds the row changed and misses it, and its next try sees that the child has finished.
//
// A job's first message updates its row in the same way. Later senders update the row only if `dj_parked` names
// their message, and otherwise take just a KEY SHARE lock, so that a stream of them cannot keep the job from
// running. Parking such a job on messages therefore takes two statements. The first sets `dj_parked` under FOR
// UPDATE, a lock that it gets only while no send is open. The second sees the messages of all earlier senders, and
// every later sender sees `dj_parked`.
import { type SQL, sql } from "drizzle-orm";
import { notifyEach } from "../../../core/notify.js";
import {
  fencedChange,
  inspect,
  perJob,
  runFenced,
  type Written,
} from "../../../core/settle/fence.js";
import { UNCLAIMED } from "../../../core/settle/settle.js";
import type { LeasedJob } from "../../../core/types.js";
import { retryPause, sleep } from "../../../db/deadline.js";
import { execute } from "../../../db/execute.js";
import { isOutage } from "../../../db/query-error.js";
import { builtOnce, type Input } from "../../../db/sql/built-once.js";
import { plus } from "../../../db/sql/params.js";
import { entriesFrom, NO_SORT } from "../../../db/sql/planner.js";
import type { Tables } from "../../../schema/tables.js";
import type { Parked, StoredOptions } from "../../../schema/types.js";
import type { Park } from "../../../worker/held-job.js";
import type { WorkflowRun } from "../../../worker/running/run-controls.js";
import { someCallHasEnded } from "../children/conditions.js";
import { MAIL } from "./claimed.js";
import { HAS_OLD_MESSAGES } from "./older-formats.js";

/** The longest pause between two tries of `unpark`, in milliseconds. */
const LONGEST_PAUSE = 1_000;

export const IS_PARKED: SQL = sql`(job.status = 'pending' and job.dj_parked is not null)`;

/** A key of `dj_options`, set if a wait was answered while the job ran. Its next park then makes it due. */
export const ANSWERED: SQL = sql`'answered'`;

/** Identifies a job's step log. It differs for another job with the same id, and after a restart or a retry. */
export const LOG_IDENTITY: SQL = sql`concat(extract(epoch from job.created_at), ' ', job.dj_options ->> 'generation')`;

/** An object to add to `dj_options` whenever steps of the job may be deleted, which changes its `LOG_IDENTITY`. */
export const NEXT_GENERATION: SQL = sql`jsonb_build_object('generation', coalesce((job.dj_options ->> 'generation')::int, 0) + 1)`;

/** For how many milliseconds `job_parks` is to remember that this process parked the job: see recent-parks.ts. */
export interface RecentPark {
  process: string;
  lasts: number;
}

export interface ParkPlan {
  /** What is to wake the job, besides the time. */
  wakesOn: Parked;
  /** When the job is due at the latest, in milliseconds since 1970. */
  until: number;
  /** True if the job had been sent a message by the time of its claim. */
  hadMail?: boolean;
  recent?: RecentPark | undefined;
  readAhead?: StoredOptions["readAhead"];
}

type ParkingJob = LeasedJob & Park & { plan: ParkPlan };

export function parkOn(plan: ParkPlan): Park {
  const { wakesOn, until, readAhead } = plan;
  const json = JSON.stringify({ wakesOn, until, readAhead });
  const outcome: Park & { plan: ParkPlan } = { kind: "park", json, write: park, plan };
  return outcome;
}

const receives = ({ plan }: ParkingJob): boolean => "messages" in plan.wakesOn;

const park: Park["write"] = async (db, tables, given) => {
  const parkAll = async (batch: ParkingJob[], announced: ParkingJob[]): Promise<Written> => {
    if (announced.length > 0) await execute(db, announcing({ tables, batch: announced }));
    return runFenced(db, parking({ tables, batch }), batch);
  };
  const batch = given as ParkingJob[];
  const written = await parkAll(
    batch,
    batch.filter((job) => receives(job) && job.plan.hadMail),
  );

  // These jobs may have got their first message since their claim, and then need both statements after all.
  const missed = batch.filter(
    (job, place) => !written.accepted[place] && receives(job) && !job.plan.hadMail,
  );
  if (missed.length === 0) return written;
  const second = await parkAll(missed, missed);
  const parked = new Set(missed.filter((_, place) => second.accepted[place]));
  return {
    accepted: batch.map((job, place) => written.accepted[place] || parked.has(job)),
    toClaim: [...written.toClaim, ...second.toClaim],
    toReview: [...written.toReview, ...second.toReview],
  };
};

interface Parking {
  tables: Tables;
  batch: ParkingJob[];
}

/** The first of the two statements: it tells later senders which messages the job is about to wait for. */
const announcing = builtOnce<Parking>((tables, input) => {
  const batch = input.at("batch");
  const set = sql`dj_parked = ${perJob(batch, ({ json }) => json)} -> 'wakesOn'`;
  return fencedChange(tables, batch, { set }, { excludesSharers: true });
});

const parking = builtOnce<Parking>((tables, input) => {
  const { now } = tables;
  const batch = input.at("batch");
  const hasMessage = sql`(wakes_on ? 'messages' and (${HAS_OLD_MESSAGES} or (job.dj_options ? ${ANSWERED}) is true or exists (
    select from unnest(array(select jsonb_array_elements_text(wakes_on -> 'messages'))) as wanted(name),
    lateral (${firstMessage(tables, sql`job.id`, sql`wanted.name`, sql`wakes_on -> 'matches' -> wanted.name`)}) as first
  )))`;
  const set = sql`${UNCLAIMED}, dj_ready_at = ${now},
    (run_at, dj_parked, dj_options) = (
      select case when woken then ${now} else greatest(${now}, to_timestamp((plan ->> 'until')::float8 / 1000)) end,
        case when not woken then wakes_on end,
        (job.dj_options - ${ANSWERED} - 'readAhead') || (plan - 'wakesOn' - 'until')
      from (select plan, plan -> 'wakesOn' as wakes_on from (select ${perJob(batch, ({ json }) => json)} as plan) as given) as given,
      lateral (select ${hasMessage} or ${someCallHasEnded(tables, sql`wakes_on`)} as woken offset 0) as news
    )`;

  // If a sender may be open with only a KEY SHARE lock, the job can be made due for a message, but not parked.
  const receivers = batch.map((jobs) => jobs.filter(receives));
  const planOf = (inRecheck: boolean): SQL => perJob(receivers, ({ json }) => json, { inRecheck });
  const isSafe = receivers.decide(({ length }) => length > 0) && {
    andWhen: sql`(${MAIL} is null or job.dj_parked is not null or ${planOf(false)} is null or (
      select ${hasMessage} from (select ${planOf(true)} -> 'wakesOn' as wakes_on offset 0) as given
    ))`,
  };

  // Workers have to hear of a sleep that ends before their next poll.
  const nowPending = sql`changed where run_at < ${now} + interval '1 minute'`;
  const after = remembering(tables, batch);
  return fencedChange(tables, batch, { set, nowPending, after }, { ...isSafe });
});

/** The CTE that lists the parked jobs in `job_parks`, if any of them is to be listed. */
function remembering({ jobParks, now }: Tables, batch: Input<ParkingJob[]>): SQL[] {
  const listed = batch.map((jobs) => jobs.filter(({ plan }) => plan.recent));
  if (listed.decide(({ length }) => length === 0)) return [];
  const recent = listed.map(([first]) => first?.plan.recent as RecentPark);
  return [
    sql`remembered as (
      insert into ${jobParks} (process, job_ids, expires_at)
      select ${recent.at("process")}::uuid, jsonb_agg(id), ${plus(now, recent.at("lasts"))}
      from changed as job where run_at > ${now} and ${perJob(listed, () => "true")} is not null
      having count(*) > 0
    )`,
  ];
}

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

/** The jobs that this process has yet to wake, although their handlers have gone on. */
export const unparking = new Set<LeasedJob>();

/**
 * Makes a job due that this run has parked, and gives its `LOG_IDENTITY`. It gives undefined if another run has
 * claimed the job since. It may be called after the worker has stopped.
 */
export function unpark(running: WorkflowRun): Promise<string | undefined> {
  unparking.add(running.job);
  return keepWaking(running).finally(() => unparking.delete(running.job));
}

async function keepWaking({ host, job }: WorkflowRun): Promise<string | undefined> {
  const { tables, database, reporter } = host;
  // While this worker is running, no other is notified, so that the job most likely returns to the process that has
  // its handler.
  const statement = (): SQL => sql`
    with woken as (
      update ${tables.jobs} as job set ${wake(tables, sql`true`)}
      where id = (
        select id from ${tables.jobs}
        where id = ${job.id}::bigint and lease_token = ${job.token}::uuid and status || '' = 'pending'
        for no key update skip locked
      )
      returning name, ${LOG_IDENTITY} as created
    )
    select created
      ${host.isStopping() ? sql`, ${notifyEach(tables, sql`woken`)}` : undefined}
    from woken`;

  // No other worker checks the jobs that a live worker has parked, so this one has to keep trying however long the
  // park or an outage takes. Only a worker that is stopping gives up, after one more lease.
  let giveUpAt = Number.POSITIVE_INFINITY;
  for (let tries = 1; performance.now() < giveUpAt; tries++) {
    if (host.isStopping()) giveUpAt = Math.min(giveUpAt, performance.now() + job.lease);
    try {
      const [woken] = await database.outliving((db) =>
        execute<{ created: string }>(db, statement()),
      );
      if (woken) {
        host.actOn({ toClaim: [job.spec.name] });
        return woken.created;
      }
      const [state] = await database.outliving((db) => inspect(db, tables, [job]));
      // A pending job's row was merely locked, which even a stopping worker waits out. A job that is still
      // processing has a park that is yet to be stored.
      if (state === "pending") giveUpAt = Number.POSITIVE_INFINITY;
      else if (state !== "processing") return undefined;
    } catch (error) {
      reporter.error("wake a job whose handler went on after it was parked", error);
      if (host.isStopping() && !isOutage(error)) return undefined;
    }
    await sleep(retryPause(tries, LONGEST_PAUSE, 5));
  }
  return undefined;
}
