import { sql } from "drizzle-orm";
import { jsonb, millis } from "../db/params.js";
import { NO_SORT } from "../db/planner.js";
import { checkKeys, duration } from "../options.js";
import type { Context } from "./context.js";
import { optionalText } from "./filter.js";
import { ERROR_KEY, ERROR_SUMMARY, lastFailure } from "./last-error.js";
import { historyNames } from "./names.js";
import { type Raw, readRow, rowsOf, timeAt, toDate, withDates } from "./read.js";
import type { FailureGroup, Failures, WindowOptions } from "./types.js";

const MAX_GROUPS = 200;

/**
 * Groups jobs by their last error. It reads the jobs of the latest `sampleSize` attempts, and as
 * many jobs that failed for good, so that a storm of retries cannot hide those.
 */
export async function failures(context: Context, options: WindowOptions = {}): Promise<Failures> {
  const { db, tables, sampleSize } = context;
  const { jobs, jobAttempts } = tables;
  checkKeys("failures", options, ["name", "window"]);
  const only = optionalText("failures: name", options.name);
  const window = duration("failures: window", options.window ?? "24h");

  const { now, names } = await historyNames(context, only);
  const since = timeAt(now - window);
  const perName = Math.ceil(sampleSize / Math.max(1, names.length));
  const { groups, complete } = await readRow<{ groups: Raw<FailureGroup>[]; complete: boolean }>(
    db,
    sql`
      with recent as materialized (
        select job_id as id
        from (select job_id, finished_at from ${jobAttempts} order by id desc limit ${sampleSize}::int) as attempt
        where finished_at >= ${since}
      ),
      failed as materialized (
        select named.name, job.id
        from jsonb_array_elements_text(${jsonb(names)}) as named(name),
        lateral (
          select job.id from ${jobs} as job, ${NO_SORT}
          where job.name = named.name and job.status = 'failed' and job.finished_at >= ${since}
          order by job.finished_at desc
          limit ${perName}::int
        ) as job
      ),
      grouped as (
        select ${ERROR_KEY} as key, job.name,
          count(*) filter (where job.status = 'failed') as failed,
          count(*) filter (where job.status in ('pending', 'processing')) as retrying,
          count(*) filter (where job.status = 'completed') as recovered,
          ${millis(sql`min(last.finished_at)`)} as "firstAt", ${millis(sql`max(last.finished_at)`)} as "lastAt",
          max(last.id) as latest
        from ${jobs} as job, lateral ${lastFailure(tables, sql`id, error, finished_at`)} as last
        where job.id = any(array(select id from recent union select id from failed))
          and job.status || '' <> 'cancelled'
          ${only === undefined ? undefined : sql`and job.name || '' = ${only}::text`}
        group by 1, 2
      )
      select
        ${rowsOf(sql`
          select key, name, failed, retrying, recovered, "firstAt", "lastAt", example.*
          from grouped,
          lateral (
            select job_id as "lastJobId", ${ERROR_SUMMARY} as error
            from ${jobAttempts} as last where id = grouped.latest
            offset 0
          ) as example
          order by failed desc, retrying desc, "lastAt" desc
          limit ${MAX_GROUPS}::int`)} as groups,
        (select count(*) from recent) < ${sampleSize}::int
          and (select count(*) from grouped) <= ${MAX_GROUPS}::int
          and not exists (select from failed group by name having count(*) = ${perName}::int)
          as complete`,
  );
  return { now: toDate(now), groups: groups.map(withDates<FailureGroup>), complete };
}
