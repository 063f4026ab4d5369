import { sql } from "drizzle-orm";
import type { Handle } from "../../db/handle.js";
import { plus } from "../../db/params.js";
import { ABANDONED_AFTER } from "../../features/cron/store.js";
import type { Tables } from "../../schema/tables.js";
import type { CatchUp } from "../../schema/types.js";
import { ms, read, rowsOf, type Time } from "./common.js";

export interface ListedSchedule {
  name: string;
  key: string;
  cron: string;
  timeZone: string;
  catchUp: CatchUp;
  /** JSON. */
  payload: string;
  nextTickAt: Time | null;
  lastTickAt: Time | null;
  source: "code" | "database";
  abandoned: boolean;
}

/** One page of schedules, by name and key. */
export function listSchedules(
  db: Handle,
  { jobSchedules, now }: Tables,
  name: string | undefined,
  after: { name: string; key: string } | undefined,
  limit: number,
): Promise<{ now: number; rows: ListedSchedule[] }> {
  return read(
    db,
    sql`
      select json_build_object('now', ${ms(now)}, 'rows', ${rowsOf(sql`
        select name, key, cron, time_zone as "timeZone", catch_up as "catchUp", payload::text,
          ${ms(sql`next_tick_at`)} as "nextTickAt", ${ms(sql`last_tick_at`)} as "lastTickAt",
          case when declared_at is null then 'database' else 'code' end as source,
          (declared_at < ${plus(now, -ABANDONED_AFTER)}) is true as abandoned
        from ${jobSchedules}
        where ${name === undefined ? sql`true` : sql`name = ${name}::text`}
          and ${after ? sql`(name, key) > (${after.name}::text, ${after.key}::text)` : sql`true`}
        order by name, key
        limit ${limit}::int`)})::text as json`,
  );
}
