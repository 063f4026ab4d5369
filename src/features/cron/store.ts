// The statements that save and delete rows of `job_schedules`.

import { type SQL, sql } from "drizzle-orm";
import { notifyEach } from "../../core/notify.js";
import { countChanged, execute } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { jsonb, plus } from "../../db/sql/params.js";
import type { Tables } from "../../schema/tables.js";
import type { CatchUp, Overlap } from "../../schema/types.js";

/** The notification that a schedule has changed. No job's name can start with a space. */
export const CHECK_SCHEDULES = " schedules";

/** How often a worker confirms that its code still declares its schedules. */
export const DECLARE_EVERY = 60_000;
/**
 * If no worker has declared a schedule's current version for this long, an earlier version may
 * replace it, as after a rollback.
 */
export const ABANDONED_AFTER = 2.5 * DECLARE_EVERY;
/** A schedule that no worker has declared for this long is deleted. */
const FORGOTTEN_AFTER = 400 * 86_400_000;

export interface ScheduleRow {
  name: string;
  key: string;
  cron: string;
  zone: string;
  catchUp: CatchUp;
  /** JSON. */
  payload: string;
  /**
   * Left out if it is `allow`, so that a schedule stored before this option existed keeps its
   * version hash.
   */
  overlap?: Overlap;
}

/**
 * Adds or changes schedules. `next` is the first tick from now. It is used only if the expression
 * or the time zone changed, so saving the same schedule again neither skips nor repeats a tick.
 *
 * A schedule from `define` has a `version`, which is a hash of its options. The row lists the
 * versions that it has had, with the current version last. During a deploy, workers of the older
 * build still declare an earlier version. That changes nothing as long as some worker keeps
 * declaring the current version.
 */
export async function saveSchedules(
  db: Handle,
  tables: Tables,
  schedules: (ScheduleRow & { next: string | null; version?: string })[],
): Promise<void> {
  const { jobSchedules, now } = tables;
  await execute(
    db,
    sql`
      with saved as (
        insert into ${jobSchedules} as old
          (name, key, cron, time_zone, catch_up, overlap, payload, next_tick_at, declared_at, versions)
        select name, key, cron, zone, "catchUp", coalesce(overlap, 'allow'), payload::jsonb, next,
          case when version is not null then ${now} end,
          case when version is not null then jsonb_build_array(version) end
        from jsonb_to_recordset(${jsonb(schedules)}) as given(
          name text, key text, cron text, zone text, "catchUp" text, overlap text, payload text,
          next timestamptz, version text
        )
        order by name, key
        on conflict (name, key) do update
        set cron = excluded.cron, time_zone = excluded.time_zone, catch_up = excluded.catch_up,
            overlap = excluded.overlap, payload = excluded.payload, declared_at = excluded.declared_at,
            next_tick_at = case when (old.cron, old.time_zone) = (excluded.cron, excluded.time_zone)
              then coalesce(old.next_tick_at, excluded.next_tick_at)
              else least(excluded.next_tick_at, ${overdue(now)}) end,
            versions = (coalesce(old.versions, '[]') - (excluded.versions ->> 0)) || excluded.versions
        where not coalesce(
          old.versions - -1 ? (excluded.versions ->> 0)
            and old.declared_at > ${plus(now, -ABANDONED_AFTER)},
          false
        )
        returning ${CHECK_SCHEDULES}::text as name, declared_at
      )
      select ${notifyEach(tables, sql`saved where declared_at is null`)}`,
  );
}

// A tick that was already due when the times changed still gets its job.
function overdue(now: SQL): SQL {
  return sql`case when old.next_tick_at <= ${now} then old.next_tick_at end`;
}

export function deleteSchedule(
  db: Handle,
  { jobSchedules }: Tables,
  name: string,
  key: string,
): Promise<boolean> {
  const change = sql`delete from ${jobSchedules} where name = ${name}::text and key = ${key}::text`;
  return countChanged(db, change).then((count) => count > 0);
}

/**
 * Deletes the schedules that no worker has declared for a long time. It always returns false, for
 * "nothing left to do", because an app's code declares only a few schedules.
 */
export async function forgetUndeclared(db: Handle, { jobSchedules, now }: Tables): Promise<false> {
  await execute(
    db,
    sql`
      delete from ${jobSchedules}
      where ctid = any(array(
        select ctid from ${jobSchedules} where declared_at < ${plus(now, -FORGOTTEN_AFTER)}
        for update skip locked
      ))`,
  );
  return false;
}
