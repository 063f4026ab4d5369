import { type SQL, sql } from "drizzle-orm";
import type { Handle } from "../../db/handle.js";
import { jsonb } from "../../db/params.js";
import { NO_SORT } from "../../db/planner.js";
import type { Tables } from "../../schema/tables.js";
import { ms, read, rowsOf, timeAt } from "./common.js";
import type { Group } from "./count.js";
import { sample } from "./sample.js";

export interface SeriesPlan {
  from: number;
  step: number;
  /** Groups that are small enough to read in full, and those to estimate. */
  whole: Group[];
  sampled: Group[];
  sampleSize: number;
  /** More than any whole group holds. It keeps the planner on the index. */
  cap: number;
}

export interface Cell {
  name: string;
  state: "completed" | "failed" | "errors";
  bucket: number;
  count: number;
  /** The sum of the jobs' waits, in milliseconds. */
  waited: number | null;
  estimated: boolean;
}

/** Counts finished jobs and failed attempts by name and stretch of time. */
export function readSeries(db: Handle, tables: Tables, plan: SeriesPlan): Promise<Cell[]> {
  const { jobs, jobAttempts } = tables;
  const { sampleSize } = plan;
  // Each attempt costs a second look-up, for its job's name.
  const attempts = Math.ceil(sampleSize / 2);
  const from = timeAt(plan.from);
  const groups = (list: Group[]): SQL =>
    sql`jsonb_to_recordset(${jsonb(list)}) as wanted(name text, state text)`;
  const wait = sql`${ms(sql`(job.locked_at - greatest(job.run_at, job.created_at))`)}`;

  // The attempts have no index on time, but their ids follow it: the newest are read in full, and
  // a sample of the rest only if those do not reach back far enough.
  return read(
    db,
    sql`
      with newest as materialized (
        select id, job_id, finished_at from ${jobAttempts} order by id desc limit ${attempts}::int
      ),
      attempt as (
        select job_id, finished_at, 1 as weight from newest
        union all
        select job_id, finished_at, weight
        from (${sample(jobAttempts, attempts, sql`(select min(id) - 1 from newest)`)}) as older
        where (select count(*) = ${attempts}::int and min(finished_at) >= ${from} from newest)
      ),
      event(name, state, at, wait, weight, estimated) as (
        select wanted.name, wanted.state, job.finished_at, job.wait, 1, false
        from ${groups(plan.whole)},
        lateral (
          select job.finished_at, ${wait} as wait from ${jobs} as job, ${NO_SORT}
          where job.name = wanted.name and job.status = wanted.state and job.finished_at >= ${from}
          order by job.finished_at
          limit ${plan.cap}::int
        ) as job
        union all
        select job.name, job.status, job.finished_at, ${wait}, job.weight, true
        from (${sample(jobs, plan.sampled.length > 0 ? sampleSize : 0)}) as job
        where job.finished_at >= ${from}
          and ((job.name, job.status) in (select name, state from ${groups(plan.sampled)})) is true
        union all
        select (select name from ${jobs} where id = attempt.job_id), 'errors', finished_at, null,
          weight, weight > 1
        from attempt
        where finished_at >= ${from}
      )
      select ${rowsOf(sql`
        select name, state, floor((${ms(sql`at`)} - ${plan.from}::float8) / ${plan.step}::float8) as bucket,
          sum(weight::float8) as count, sum(weight * greatest(wait, 0)) as waited,
          bool_or(estimated) as estimated
        from event
        group by 1, 2, 3`)}::text as json`,
  );
}
