import { sql } from "drizzle-orm";
import { fromJsonToShow } from "../core/json.js";
import { millis, plus } from "../db/params.js";
import { ABANDONED_AFTER } from "../features/cron/store.js";
import { checkKeys } from "../options.js";
import type { Context } from "./context.js";
import { optionalText } from "./filter.js";
import { readPage } from "./page.js";
import type { Admin, SchedulePage, ScheduleSummary } from "./types.js";

/** One page of schedules, by name and key. */
export async function schedules(
  context: Context,
  options: Parameters<Admin["schedules"]>[0] = {},
): Promise<SchedulePage> {
  const { tables } = context;
  checkKeys("schedules", options, ["name", "limit", "after"]);
  const name = optionalText("schedules: name", options.name);

  const { now, rows, next } = await readPage<ScheduleSummary>(
    context,
    "schedules",
    options,
    (limit, after) => sql`
      select name, key, cron, time_zone as "timeZone", catch_up as "catchUp", overlap, payload::text,
        ${millis(sql`next_tick_at`)} as "nextTickAt", ${millis(sql`last_tick_at`)} as "lastTickAt",
        case when declared_at is null then 'database' else 'code' end as source,
        (declared_at < ${plus(tables.now, -ABANDONED_AFTER)}) is true as abandoned,
        array[name, key] as cursor
      from ${tables.jobSchedules}
      where ${name === undefined ? sql`true` : sql`name = ${name}::text`}
        and ${after ? sql`(name, key) > (${after[0]}::text, ${after[1]}::text)` : sql`true`}
      order by name, key
      limit ${limit}::int`,
  );
  const shown = rows.map((row) => ({ ...row, payload: fromJsonToShow(row.payload as string) }));
  return { now, schedules: shown, next };
}
