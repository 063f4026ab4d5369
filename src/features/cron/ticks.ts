// The statements that find due schedules and move them to their next tick. They use optimistic
// locking: a schedule moves only if its row has not changed since it was read.

import { type SQL, sql } from "drizzle-orm";
import { execute, executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { anyOf, jsonb, millis } from "../../db/sql/params.js";
import type { Tables } from "../../schema/tables.js";
import type { SkippedTick } from "../../schema/types.js";
import type { ScheduleRow } from "./store.js";

const SCHEDULE_BATCH = 500;

export interface DueSchedule extends ScheduleRow {
  /** The row's `xmin`, which changes whenever the row does. */
  version: string;
  /** True if the schedule comes from `define`. */
  declared: boolean;
  /** The tick that is due, in milliseconds since 1970. */
  next: number;
  /** The last tick that got a job. */
  last: number | null;
}

export interface DueSchedules {
  /** The database's clock, in milliseconds since 1970. */
  now: number;
  due: DueSchedule[];
  /** The first tick that is still to come. */
  upcoming: number | null;
}

/**
 * Finds the schedules of these names that have a tick due. A schedule from `define` is found only
 * if this worker's code declares its key, so it stops when the last such worker does.
 */
export function findDueSchedules(
  db: Handle,
  { jobSchedules, now }: Tables,
  names: { name: string; declared: string[] }[],
): Promise<DueSchedules> {
  const ms = (time: SQL): SQL => sql`round(${millis(time)})`;
  const first = (when: SQL, limit: number): SQL => sql`
    select schedule.*
    from mine,
    lateral (
      select name, key, cron, time_zone as zone, catch_up as "catchUp", overlap, payload::text,
        xmin::text as version, declared_at is not null as declared,
        ${ms(sql`next_tick_at`)} as next, ${ms(sql`last_tick_at`)} as last
      from ${jobSchedules}
      where name = mine.name and (declared_at is null or mine.declared ? key) and ${when}
      order by next_tick_at
      limit ${limit}::int
    ) as schedule
    order by schedule.next
    limit ${limit}::int`;

  return executeJson(
    db,
    sql`
      with mine as (
        select * from jsonb_to_recordset(${jsonb(names)}) as mine(name text, declared jsonb)
        limit ${names.length}::int
      )
      select json_build_object(
        'now', floor(${millis(now)}),
        'due', array(select to_json(due) from (${first(sql`next_tick_at <= ${now}`, SCHEDULE_BATCH)}) as due),
        'upcoming', (select next from (${first(sql`next_tick_at > ${now}`, 1)}) as upcoming)
      )::text as json`,
  );
}

export interface Advance {
  key: string;
  version: string;
  next: string | null;
  last: string | null;
  /** Set if a tick was due and makes no job. */
  skipped?: SkippedTick | undefined;
}

/**
 * Moves schedules to their next tick, and returns the keys of those that nobody else has moved or
 * changed since they were read. Only those schedules get jobs, so no tick gets two.
 */
export function advanceSchedules({ jobSchedules }: Tables, name: string, advances: Advance[]): SQL {
  return sql`
    update ${jobSchedules} as schedule
    set next_tick_at = won.next, last_tick_at = coalesce(won.last, schedule.last_tick_at),
      skipped = case when won.last is null then coalesce(won.skipped, schedule.skipped) end
    from (
      select advance.*
      from jsonb_to_recordset(${jsonb(advances)})
        as advance(key text, version text, next timestamptz, last timestamptz, skipped jsonb),
      lateral (
        select from ${jobSchedules}
        where name = ${name}::text and key = advance.key and xmin::text = advance.version
        for no key update skip locked
      ) as locked
      offset 0
    ) as won
    where schedule.name = ${name}::text and schedule.key = won.key
    returning schedule.key`;
}

/**
 * Stores on each schedule the id of its latest job. That takes a second statement, because the ids
 * are not yet known when the schedule is moved on.
 */
export async function noteLastJobs(
  db: Handle,
  { jobs, jobSchedules }: Tables,
  ids: number[],
): Promise<void> {
  await execute(
    db,
    sql`
      update ${jobSchedules} as schedule
      set last_job_id = greatest(schedule.last_job_id, made.id)
      from (
        select latest.*
        from (
          select name, dj_options ->> 'schedule' as key, max(id) as id
          from ${jobs} where id = ${anyOf(ids)}
          group by 1, 2
        ) as latest,
        lateral (
          select from ${jobSchedules} where name = latest.name and key = latest.key
          for no key update skip locked
        ) as locked
        offset 0
      ) as made
      where schedule.name = made.name and schedule.key = made.key`,
  );
}
