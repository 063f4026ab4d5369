// What holds up each name's jobs. It finds one job for each state, and asks why that one waits.
import { type SQL, sql } from "drizzle-orm";
import { array, jsonb, millis } from "../db/params.js";
import { distinctValues, exactly, NO_SORT } from "../db/planner.js";
import { holderOf } from "../features/fifo/line.js";
import type { Context } from "./context.js";
import { pendingPriorities } from "./priorities.js";
import { readRow, readRows, rowsOf } from "./read.js";
import type { NameStats, Workers } from "./types/index.js";
import { type Obstacles, obstaclesOf, waitReasons } from "./wait-reasons.js";
import { readWorkers } from "./workers.js";

/** The first jobs are looked for among this many of a name's priorities. */
const MAX_PRIORITIES = 1_000;

type Holdups = Pick<NameStats, "oldestWait" | "blocked" | "why" | "workers">;

/** `wait` is for how long it has been due, in milliseconds. */
interface Oldest {
  id: number;
  wait: number;
}

interface Found {
  pending: { name: string; due: Oldest | null; scheduled: number | null }[];
  blocked: (Oldest & { name: string; count: number })[];
  allBlocked: boolean;
}

/** `waiting` has a job that waits behind another, for each name that has one. */
export async function readHoldups(
  context: Context,
  names: string[],
  waiting: Map<string, number>,
): Promise<Map<string, Holdups>> {
  const { db, tables } = context;
  const found = await findJobs(context, names);
  const blocked = new Map(found.blocked.map((row) => [row.name, row]));
  const workers = await readWorkers(context, names);

  const chosen = found.pending.map(({ name, due, scheduled }) => ({
    due: due?.id,
    waiting: blocked.get(name)?.id ?? waiting.get(name),
    scheduled,
  }));
  const ids = chosen.flatMap((byState) => Object.values(byState).flatMap((id) => id ?? []));
  const rows = await readRows<{ id: number; obstacles: Obstacles }>(
    db,
    sql`select id, ${obstaclesOf(tables)} as obstacles from ${tables.jobs} as job
      where id = any(${array("bigint", ids)}::bigint[])`,
  );
  const obstacles = new Map(rows.map((row) => [row.id, row.obstacles]));

  return new Map(
    found.pending.map(({ name, due }, at): [string, Holdups] => {
      const theirs = workers.get(name) as Workers;
      const why = Object.entries(chosen[at] ?? {}).flatMap(([state, jobId]) => {
        const job = obstacles.get(jobId ?? -1);
        if (!job) return [];
        // A due job may have been claimed meanwhile. What held it then holds the next one now.
        const status = state === "due" ? "pending" : job.status;
        const waitingFor = waitReasons(context, { ...job, status }, theirs);
        return waitingFor.length > 0 ? [[state, { jobId, waitingFor }]] : [];
      });
      const stuck = blocked.get(name);
      const precision = found.allBlocked ? "exact" : "atLeast";
      return [
        name,
        {
          oldestWait: due?.wait ?? null,
          blocked: stuck
            ? { count: { value: stuck.count, precision }, oldestWait: stuck.wait }
            : null,
          why: Object.fromEntries(why),
          workers: theirs,
        },
      ];
    }),
  );
}

function findJobs(context: Context, names: string[]): Promise<Found> {
  const { db, tables, sampleSize } = context;
  const { jobs, now } = tables;
  const pending = sql`job.status = 'pending' and job.name = named.name`;
  const firstOfEachPriority = (when: SQL, limit: number): SQL => sql`
    select job.* from (${pendingPriorities(jobs, pending)} limit ${MAX_PRIORITIES}::int) as level,
    lateral (
      select job.id, job.run_at, greatest(job.run_at, job.created_at) as since
      from ${jobs} as job, ${NO_SORT}
      where ${pending} and job.priority = level.priority and ${when}
      order by job.run_at
      limit ${limit}::int
    ) as job`;
  // A job with a `runAt` in the past is first in the index though it has only just come. Any job that
  // has waited longer was due before it came.
  const oldestDue = sql`
    with head as (${firstOfEachPriority(sql`job.run_at <= ${now}`, 1)} order by since limit 1)
    select json_build_object('id', id, 'wait', ${millis(sql`(${now} - since)`)}) from (
      select * from head
      union all
      (${firstOfEachPriority(sql`job.run_at < (select least(since, ${now}) from head where since is not null)`, sampleSize)}
        limit ${sampleSize}::int)
    ) as job
    order by since, run_at
    limit 1`;
  const nextScheduled = sql`
    select id from (${firstOfEachPriority(sql`job.run_at > ${now}`, 1)}) as job order by run_at limit 1`;

  return readRow(
    db,
    sql`
      with blocked as materialized (${blockedJobs(context)} limit ${sampleSize}::int)
      select ${rowsOf(sql`
        select named.name, (${oldestDue}) as due, (${nextScheduled}) as scheduled
        from jsonb_array_elements_text(${jsonb(names)}) as named(name)`)} as pending,
      ${rowsOf(sql`
        select name, count(distinct id), min(id) as id, ${millis(sql`(${now} - min(created_at))`)} as wait
        from blocked group by name`)} as blocked,
      (select count(*) from blocked) < ${sampleSize}::int as "allBlocked"`,
  );
}

/** It hops from key to key and from parent to parent, so that one long line hides no other. */
function blockedJobs({ tables: { jobs }, sampleSize }: Context): SQL {
  const behind = (column: SQL, blocker: SQL): SQL => {
    const where = sql`job.status = 'waiting' and ${column} is not null`;
    return sql`
      select job.* from (
        select value from (${distinctValues({ from: sql`${jobs} as job`, where, column })} limit ${sampleSize}::int) as hop
        where (select status in ('failed', 'cancelled') from ${jobs} where id = (${blocker}))
        offset 0
      ) as stuck,
      lateral (
        select job.id, job.name, job.created_at from ${jobs} as job
        where ${where} and ${exactly(column, sql`stuck.value`)}
        offset 0
      ) as job`;
  };
  return sql`${behind(sql`job.fifo_key`, holderOf(jobs, sql`hop.value`))}
    union all ${behind(sql`job.blocked_by`, sql`hop.value`)}`;
}
