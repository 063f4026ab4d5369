// Implements `admin.schedules`: lists schedules with their next tick and how their last jobs ended.

import { type SQL, sql } from "drizzle-orm";
import { notPaused } from "../../core/manage/pause.js";
import { millis, plus } from "../../db/sql/params.js";
import { ABANDONED_AFTER } from "../../features/cron/store.js";
import { checkKeys } from "../../options.js";
import { fromJsonToShow } from "../../payloads/json.js";
import { FINISHED, type SkippedTick } from "../../schema/types.js";
import type { Context } from "../context.js";
import { type Chain, lastError, summaryOf } from "../failures/last-error.js";
import { explainBadValue, optionalText } from "../filters/filter.js";
import { type PageRequest, readPage } from "../jobs/page.js";
import { type Raw, toDate, withDates } from "../read.js";
import type { Admin, RelatedJob, SchedulePage, ScheduleSummary } from "../types/index.js";
import { scheduleRuns } from "./schedule-runs.js";

type PlainFields = Omit<ScheduleSummary, "lastJob" | "lastFinished" | "skipped">;

interface Row extends Raw<PlainFields> {
  payload: string;
  /** `heldLastTick` is true if the job was still unfinished at the schedule's latest tick. */
  lastJob: (RelatedJob & { error: Chain | null; heldLastTick: boolean }) | null;
  lastFinished: (RelatedJob & { error: Chain | null; finishedAt: number }) | null;
  skipped: SkippedTick | null;
}

/** One page of schedules, by name and key. */
export async function schedules(
  context: Context,
  options: Parameters<Admin["schedules"]>[0] = {},
): Promise<SchedulePage> {
  checkKeys("schedules", options, ["name", "limit", "after", "before"]);
  const name = optionalText("schedules: name", options.name);
  const { rows, ...page } = await readPage<Row>(context, "schedules", options, (request) =>
    pageQuery(context, name, request),
  ).catch(explainBadValue("schedules", { columns: [] }));
  return { ...page, schedules: rows.map(toSchedule) };
}

function pageQuery(context: Context, name: string | undefined, request: PageRequest): SQL {
  const { tables } = context;
  const { limit, cursor, backwards } = request;
  const [past, direction] = backwards ? [sql`<`, sql`desc`] : [sql`>`, sql`asc`];
  const aboutJob = sql`'id', id, 'name', name, 'status', status, 'error', ${lastError(tables)}`;
  return sql`
    with page as materialized (
      select * from ${tables.jobSchedules}
      where ${name === undefined ? sql`true` : sql`name = ${name}::text`}
        and ${cursor ? sql`(name, key) ${past} (${cursor[0]}::text, ${cursor[1]}::text)` : sql`true`}
      order by name ${direction}, key ${direction}
      limit ${limit}::int
    ),
    runs as materialized (${scheduleRuns(context, sql`select distinct name from page`)})
    select name, key, cron, time_zone as "timeZone", catch_up as "catchUp", overlap, payload::text,
      ${millis(sql`next_tick_at`)} as "nextTickAt", ${millis(sql`last_tick_at`)} as "lastTickAt",
      case when declared_at is null then 'database' else 'code' end as source,
      (declared_at < ${plus(tables.now, -ABANDONED_AFTER)}) is true as abandoned,
      not ${notPaused(tables, sql`schedule.name`)} as paused,
      skipped, (
        select json_build_object(
          ${aboutJob},
          'heldLastTick', tick_at < schedule.last_tick_at and (finished_at < schedule.last_tick_at) is not true
        )
        from ${tables.jobs} as job where id = schedule.last_job_id
      ) as "lastJob",
      coalesce(runs.failures, 0) as failures, (
        select json_build_object(${aboutJob}, 'finishedAt', ${millis(sql`finished_at`)})
        from ${tables.jobs} as job
        where id in (runs.finished, schedule.last_job_id) and '' || status in ${[...FINISHED]}
        order by finished_at desc
        limit 1
      ) as "lastFinished",
      array[name, key] as cursor
    from page as schedule left join runs using (name, key)
    order by name ${direction}, key ${direction}`;
}

function toSchedule({ lastJob, lastFinished, skipped, ...fields }: Row): ScheduleSummary {
  const schedule: ScheduleSummary = {
    ...withDates<PlainFields>(fields),
    payload: fromJsonToShow(fields.payload),
    lastJob: null,
    lastFinished: lastFinished && {
      ...lastFinished,
      error: summaryOf(lastFinished.error),
      finishedAt: toDate(lastFinished.finishedAt),
    },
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
