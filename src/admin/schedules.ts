import { type SQL, sql } from "drizzle-orm";
import { fromJsonToShow } from "../core/json.js";
import { notPaused } from "../core/pause.js";
import { millis, plus } from "../db/params.js";
import { ABANDONED_AFTER } from "../features/cron/store.js";
import { checkKeys } from "../options.js";
import type { SkippedTick } from "../schema/types.js";
import type { Context } from "./context.js";
import { explainBadValue, optionalText } from "./filter.js";
import { type Chain, lastError, summaryOf } from "./last-error.js";
import { readPage, type Stretch } from "./page.js";
import { type Raw, toDate, withDates } from "./read.js";
import type { Admin, RelatedJob, SchedulePage, ScheduleSummary } from "./types/index.js";

type PlainFields = Omit<ScheduleSummary, "lastJob" | "skipped">;

interface Row extends Raw<PlainFields> {
  payload: string;
  /** `heldLastTick` is true if it was unfinished at a later tick. */
  lastJob: (RelatedJob & { error: Chain | null; heldLastTick: boolean }) | null;
  skipped: SkippedTick | null;
}

/** One page of schedules, by name and key. */
export async function schedules(
  context: Context,
  options: Parameters<Admin["schedules"]>[0] = {},
): Promise<SchedulePage> {
  checkKeys("schedules", options, ["name", "limit", "after", "before"]);
  const name = optionalText("schedules: name", options.name);
  const { rows, ...page } = await readPage<Row>(context, "schedules", options, (stretch) =>
    pageQuery(context, name, stretch),
  ).catch(explainBadValue("schedules", { columns: [] }));
  return { ...page, schedules: rows.map(toSchedule) };
}

function pageQuery({ tables }: Context, name: string | undefined, stretch: Stretch): SQL {
  const { limit, cursor, backwards } = stretch;
  const [past, direction] = backwards ? [sql`<`, sql`desc`] : [sql`>`, sql`asc`];
  return sql`
    select name, key, cron, time_zone as "timeZone", catch_up as "catchUp", overlap, payload::text,
      ${millis(sql`next_tick_at`)} as "nextTickAt", ${millis(sql`last_tick_at`)} as "lastTickAt",
      case when declared_at is null then 'database' else 'code' end as source,
      (declared_at < ${plus(tables.now, -ABANDONED_AFTER)}) is true as abandoned,
      not ${notPaused(tables, sql`schedule.name`)} as paused,
      skipped, (
        select json_build_object(
          'id', id, 'name', name, 'status', status, 'error', ${lastError(tables)},
          'heldLastTick', tick_at < schedule.last_tick_at and (finished_at < schedule.last_tick_at) is not true
        )
        from ${tables.jobs} as job where id = schedule.last_job_id
      ) as "lastJob",
      array[name, key] as cursor
    from ${tables.jobSchedules} as schedule
    where ${name === undefined ? sql`true` : sql`name = ${name}::text`}
      and ${cursor ? sql`(name, key) ${past} (${cursor[0]}::text, ${cursor[1]}::text)` : sql`true`}
    order by name ${direction}, key ${direction}
    limit ${limit}::int`;
}

function toSchedule({ lastJob, skipped, ...fields }: Row): ScheduleSummary {
  const schedule: ScheduleSummary = {
    ...withDates<PlainFields>(fields),
    payload: fromJsonToShow(fields.payload),
    lastJob: null,
    skipped: skipped && {
      at: toDate(skipped.at),
      reason: skipped.error ? "error" : "missed",
      error: skipped.error ?? null,
    },
  };
  if (!lastJob) return schedule;
  const { heldLastTick, ...job } = lastJob;
  schedule.lastJob = { ...job, error: summaryOf(job.error) };
  if (heldLastTick && schedule.overlap === "skip" && schedule.lastTickAt) {
    schedule.skipped ??= { at: schedule.lastTickAt, reason: "overlap", error: null };
  }
  return schedule;
}
