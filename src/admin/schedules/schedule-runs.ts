// Works out whether each schedule's jobs keep failing. No index finds a schedule's jobs, so this
// looks among the latest jobs of the schedule's name, and reads no more rows than the sample size.
import { type SQL, sql } from "drizzle-orm";
import { distinctValues, NO_SORT } from "../../db/sql/planner.js";
import type { Context } from "../context.js";
import { KEEPS_FAILING } from "../diagnosis/explain.js";
import { IN_STATUS } from "../filters/conditions.js";
import { readRows } from "../read.js";
import type { NameStats } from "../types/index.js";

const COLUMNS: SQL = sql`job.id, job.name, job.dj_options ->> 'schedule' as key, job.status, job.tick_at,
  job.finished_at, job.failures + job.lost_workers as failures`;

/**
 * A query with a row for each schedule of these `names` that has jobs. Besides `name` and `key`, a
 * row has `failures`, the failed attempts since the last completed job; `failing`, the id of the
 * latest job with such failures; and `finished`, the id of the latest job to finish.
 */
export function scheduleRuns(
  { tables: { jobs, jobSchedules }, sampleSize }: Context,
  names: SQL,
): SQL {
  const latest = (status: SQL, order: SQL): SQL => sql`(
    select ${COLUMNS} from ${jobs} as job, ${NO_SORT}
    where ${status} and job.name = named.name
    order by ${order}
    limit (select most from share)
  )`;
  const finished = (status: SQL): SQL => latest(status, sql`job.finished_at desc`);
  const isFailing = sql`failures > 0 and status not in ('completed', 'cancelled') and (
    tick_at > greatest(completed_tick, horizon, '-infinity') or id = last_job_id
  )`;
  // Jobs that completed before the `horizon` were not read. A success may lie between older
  // failures, so those are not counted.
  return sql`
    with named as materialized (${names}),
    share as materialized (select 1 + ${sampleSize}::int / 2 / greatest(1, count(*)) as most from named),
    seen as materialized (
      select job.* from named, lateral (
        ${finished(IN_STATUS.completed)} union all ${finished(IN_STATUS.failed)}
        union all ${finished(IN_STATUS.cancelled)}
        union all ${latest(IN_STATUS.pending, sql`job.priority desc, job.run_at desc`)}
      ) as job
      union all
      select ${COLUMNS} from ${jobs} as job where ${IN_STATUS.processing} and job.tick_at is not null
    ),
    horizons as materialized (
      select coalesce(jsonb_object_agg(name, at), '{}') as by_name from (
        select name, min(finished_at) as at from seen where status = 'completed'
        group by name having count(*) = (select most from share)
      ) as cut
    )
    select name, key, coalesce(sum(failures) filter (where ${isFailing}), 0) as failures,
      max(id) filter (where ${isFailing}) as failing,
      (array_agg(id order by finished_at desc, id desc) filter (where finished_at is not null))[1] as finished
    from (
      select *, max(tick_at) filter (where status = 'completed') over (partition by name, key) as completed_tick,
        ((select by_name from horizons) ->> name)::timestamptz as horizon
      from seen where key is not null
    ) as job,
    lateral (select last_job_id from ${jobSchedules} where name = job.name and key = job.key offset 0) as schedule
    group by name, key`;
}

/** The schedules that keep failing, by job name. */
export async function failingSchedules(
  context: Context,
): Promise<Map<string, NameStats["failingSchedules"]>> {
  const from = sql`${context.tables.jobSchedules} as schedule`;
  const names = distinctValues({ from, where: sql`true`, column: sql`schedule.name` });
  const rows = await readRows<{ name: string; count: number; failures: number; jobId: number }>(
    context.db,
    sql`
      select distinct on (name) name, count(*) over (partition by name), failures, failing as "jobId"
      from (${scheduleRuns(context, sql`select value as name from (${names}) as names`)}) as runs
      where failures >= ${KEEPS_FAILING}::int
      order by name, failures desc`,
  );
  return new Map(rows.map(({ name, ...failing }) => [name, failing]));
}
