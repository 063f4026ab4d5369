// What holds up each name's jobs. It finds one job for each state, and asks why that one waits.
import { type SQL, sql } from "drizzle-orm";
import { anyOf, jsonb, millis } from "../../db/sql/params.js";
import { distinctValues, exactly, NO_SORT } from "../../db/sql/planner.js";
import { holderOf } from "../../features/fifo/line.js";
import type { Context } from "../context.js";
import { readRow, readRows, rowsOf } from "../read.js";
import type { NameStats, State, Workers } from "../types/index.js";
import { pendingPriorities } from "./priorities.js";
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
  pending: { name: string; due: Oldest | null }[];
  blocked: (Oldest & { name: string; count: number })[];
  allBlocked: boolean;
}

/** `firsts` has the job that stands for a name and state, as the counting has found it. */
export async function readHoldups(
  context: Context,
  names: string[],
  firsts: { name: string; state: State; first: number | null }[],
): Promise<Map<string, Holdups>> {
  const { db, tables } = context;
  const found = await findJobs(context, names);
  const blocked = new Map(found.blocked.map((row) => [row.name, row]));
  const workers = await readWorkers(context, names);

  const first = new Map(firsts.map(({ name, state, first }) => [`${state} ${name}`, first]));
  const chosen = found.pending.map(({ name, due }) => ({
    due: due?.id,
    waiting: blocked.get(name)?.id ?? first.get(`waiting ${name}`),
    awaiting: first.get(`awaiting ${name}`),
    scheduled: first.get(`scheduled ${name}`),
  }));
  const ids = chosen.flatMap((byState) => Object.values(byState).flatMap((id) => id ?? []));
  const rows = await readRows<{ id: number; obstacles: Obstacles }>(
    db,
    sql`select id, ${obstaclesOf(tables)} as obstacles from ${tables.jobs} as job
      where id = ${anyOf(ids)}`,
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

  return readRow(
    db,
    sql`
      with ${blockedJobs(context)}
      select ${rowsOf(sql`
        select named.name, (${oldestDue}) as due
        from jsonb_array_elements_text(${jsonb(names)}) as named(name)`)} as pending,
      ${rowsOf(sql`
        select name, count(distinct id), min(id) as id, ${millis(sql`(${now} - min(created_at))`)} as wait
        from blocked group by name`)} as blocked,
      not exists (select from blocked group by line having count(*) = (select most from share))
        and (select count(*) from blocked) < (select count(*) from direct) + ${sampleSize}::int as "allBlocked"`,
  );
}

/**
 * CTEs for the `blocked` jobs: those in `direct` line behind a job that has ended badly, and all that depend
 * on those. Each `line` gets the same `share`, so that a long one hides no other.
 */
function blockedJobs({ tables: { jobs }, sampleSize }: Context): SQL {
  const waitsBy = (column: SQL): SQL => sql`job.status = 'waiting' and ${column} is not null`;
  const stuck = (column: SQL, blocker: SQL): SQL => sql`
    select value from (
      ${distinctValues({ from: sql`${jobs} as job`, where: waitsBy(column), column })} limit ${sampleSize}::int
    ) as hop
    where (select status in ('failed', 'cancelled') from ${jobs} where id = (${blocker}))`;
  const behind = (column: SQL, lines: SQL): SQL => sql`
    select line.value::text as line, job.* from ${lines} as line,
    lateral (
      select job.id, job.name, job.created_at from ${jobs} as job, ${NO_SORT}
      where ${waitsBy(column)} and ${exactly(column, sql`line.value`)}
      order by ${column}
      limit (select most from share)
    ) as job`;
  const [key, parent] = [sql`job.fifo_key`, sql`job.blocked_by`];
  return sql`
    keys as materialized (${stuck(key, holderOf(jobs, sql`hop.value`))}),
    parents as materialized (${stuck(parent, sql`hop.value`)}),
    share as materialized (
      select 2 + ${sampleSize}::int / greatest(1, (select count(*) from keys) + (select count(*) from parents)) as most
    ),
    direct as materialized (${behind(key, sql`keys`)} union all ${behind(parent, sql`parents`)}),
    blocked as materialized (
      with recursive below as (
        select * from direct
        union
        select child.* from (select id as value from below) as blocker, lateral (${behind(parent, sql`(select blocker.value)`)}) as child
      )
      select * from below limit (select count(*) from direct) + ${sampleSize}::int
    )`;
}
