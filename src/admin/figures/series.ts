// Implements `admin.series`, the data of the dashboard's charts. A name with few finished jobs is
// read in full, and a busy name is sampled.
import { type SQL, sql } from "drizzle-orm";
import { jsonb, millis } from "../../db/sql/params.js";
import { among, NO_SORT } from "../../db/sql/planner.js";
import { checkKeys, duration, wholeNumber } from "../../options.js";
import { groupBy } from "../arrays.js";
import type { Context } from "../context.js";
import { optionalText } from "../filters/filter.js";
import { readRows, timeAt, toDate } from "../read.js";
import type { Admin, Count, Point, Series } from "../types/index.js";
import { countGroups, type Group, groupsOf } from "./counts.js";
import { historyNames } from "./names.js";
import { sample } from "./sample.js";

/** What one name adds to one point. */
interface Cell {
  name: string;
  state: "completed" | "failed" | "errors";
  point: number;
  count: number;
  /** The sum of the jobs' waits, in milliseconds. */
  waited: number | null;
  estimated: boolean;
}

export async function series(
  context: Context,
  options: Parameters<Admin["series"]>[0] = {},
): Promise<Series> {
  checkKeys("series", options, ["name", "window", "points"]);
  const only = optionalText("series: name", options.name);
  const length = wholeNumber("series: points", options.points ?? 60, 1, 1_000);
  const step = Math.ceil(duration("series: window", options.window ?? "1h", 1_000) / length);

  const { now, names } = await historyNames(context, only);
  // Points start on whole steps, so that a past point stays the same from one call to the next.
  const from = (Math.floor(now / step) - length + 1) * step;
  // Half the budget, since the jobs that are counted here are read a second time below.
  const groups = await countGroups(
    { ...context, budget: context.budget / 2 },
    groupsOf(names, ["completed", "failed"]),
    from,
  );
  const small = groups.filter((group) => group.precision === "exact" && group.value > 0);
  const large = groups.filter((group) => group.precision !== "exact");
  const found = await readCells(context, small, large, from, step);
  const cells = found.filter((cell) => only === undefined || cell.name === only);

  const byName = new Map<string, Cell[]>(large.map(({ name }) => [name, []]));
  for (const own of groupBy(cells, ({ name }) => name)) byName.set(own[0].name, own);
  const each = [...byName].map(([name, own]) => ({
    name,
    estimated: large.some((group) => group.name === name) || own.some((cell) => cell.estimated),
    points: pointsOf(own, from, step, length),
  }));
  return {
    now: toDate(now),
    step,
    estimated: each.some(({ estimated }) => estimated),
    total: pointsOf(cells, from, step, length),
    names: each.sort((a, b) => a.name.localeCompare(b.name, "en")),
  };
}

function readCells(
  { db, tables: { jobs, jobAttempts }, sampleSize }: Context,
  small: (Group & Count)[],
  large: Group[],
  start: number,
  step: number,
): Promise<Cell[]> {
  // Half as many attempts as jobs, since each needs a second look-up for its job's name.
  const attempts = Math.ceil(sampleSize / 2);
  // More than any small group holds. The limit is there only to keep the planner on the index.
  const cap = small.reduce((most, group) => Math.max(most, group.value), 0) + sampleSize;
  const from = timeAt(start);
  const groups = (list: Group[]): SQL =>
    sql`jsonb_to_recordset(${jsonb(list)}) as wanted(name text, state text)`;
  const wait = millis(sql`(job.locked_at - greatest(job.run_at, job.created_at))`);

  // Attempts have no index on time, but their ids grow with it. So the newest are read in full,
  // and the rest are sampled if the newest do not reach back to the start.
  return readRows(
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
        from ${groups(small)},
        lateral (
          select job.finished_at, ${wait} as wait from ${jobs} as job, ${NO_SORT}
          where job.name = wanted.name and job.status = wanted.state and job.finished_at >= ${from}
          order by job.finished_at
          limit ${cap}::int
        ) as job
        union all
        select job.name, job.status, job.finished_at, ${wait}, job.weight, true
        from (${sample(jobs, large.length > 0 ? sampleSize : 0)}) as job
        where job.finished_at >= ${from}
          and ${among(sql`(job.name, job.status)`, sql`select name, state from ${groups(large)}`)}
        union all
        select (select name from ${jobs} where id = attempt.job_id), 'errors', finished_at, null,
          weight, weight > 1
        from attempt
        where finished_at >= ${from}
      )
      select name, state, floor((${millis(sql`at`)} - ${start}::float8) / ${step}::float8) as point,
        sum(weight::float8) as count, sum(weight * greatest(wait, 0)) as waited,
        bool_or(estimated) as estimated
      from event
      group by 1, 2, 3`,
  );
}

function pointsOf(cells: Cell[], from: number, step: number, length: number): Point[] {
  const sums = Array.from({ length }, () => ({ completed: 0, failed: 0, errors: 0, waited: 0 }));
  for (const { point, state, count, waited } of cells) {
    const sum = sums[point];
    if (!sum) continue; // it finished after the clock was read
    sum[state] += count;
    if (state === "completed") sum.waited += waited ?? 0;
  }
  return sums.map(({ waited, ...counts }, index) => ({
    at: toDate(from + index * step),
    ...counts,
    wait: counts.completed > 0 ? waited / counts.completed : null,
  }));
}
