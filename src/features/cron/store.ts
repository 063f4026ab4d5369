import { type SQL, sql } from "drizzle-orm";
import { notifyEach } from "../../core/notify.js";
import { countChanged, execute } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { jsonb, plus } from "../../db/sql/params.js";
import type { Tables } from "../../schema/tables.js";
import type { CatchUp, Overlap } from "../../schema/types.js";

export const CHECK_SCHEDULES = " schedules";

/** How often a worker says that it still declares its schedules. */
export const DECLARE_EVERY = 60_000;
/** A version that no worker has declared for this long gives way to an earlier one. */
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
  /** Left out if it is `allow`, so that a schedule keeps the version it had before this option. */
  overlap?: Overlap;
}

/**
 * Adds or changes schedules. `next` is the first tick from now. It counts only if the times
 * changed, so that saving the same schedule again neither skips nor repeats a tick.
 *
 * A schedule from the code has a `version`, and the row lists the versions it has had, the
 * current one last. An earlier version comes from an older build, and changes nothing for as long
 * as a worker keeps declaring the current one.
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

/** Gives true if there may be more, which there never is: an app's code declares only a few. */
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
