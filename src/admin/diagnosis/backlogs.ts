// Diagnoses each name's backlog, for `stats`: how long its oldest due job has waited, how many jobs
// are blocked, and why its jobs are not running. To stay cheap, it takes one job to represent each
// state, and asks wait-reasons.ts about that job.
import { type SQL, sql } from "drizzle-orm";
import { anyOf, jsonb, millis } from "../../db/sql/params.js";
import { distinctValues, exactly, NO_SORT } from "../../db/sql/planner.js";
import { holderOf } from "../../features/fifo/line.js";
import type { Context } from "../context.js";
import { pendingPriorities } from "../priorities.js";
import { readRow, readRows, rowsOf } from "../read.js";
import type { NameStats, State, Workers } from "../types/index.js";
import { type Obstacles, obstaclesOf, waitReasons } from "./wait-reasons.js";
import { readWorkers } from "./workers.js";

/** The oldest due job is looked for among at most this many of a name's priorities. */
const MAX_PRIORITIES = 1_000;

type Backlog = Pick<NameStats, "oldestWait" | "blocked" | "why" | "workers">;

/** `wait` is how long the job has waited, in milliseconds. */
interface Oldest {
  id: number;
  wait: number;
}

interface Found {
  pending: { name: string; due: Oldest | null }[];
  blocked: (Oldest & { name: string; count: number })[];
  allBlocked: boolean;
}

/**
 * `firsts` has the job that represents each name and state, which the counts have found on the way.
 */
export async function readBacklogs(
  context: Context,
  names: string[],
  firsts: { name: string; state: State; first: number | null }[],
): Promise<Map<string, Backlog>> {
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
    found.pending.map(({ name, due }, at): [string, Backlog] => {
      const theirs = workers.get(name) as Workers;
      const why = Object.entries(chosen[at] ?? {}).flatMap(([state, jobId]) => {
        const job = obstacles.get(jobId ?? -1);
        if (!job) return [];
        // The due job may have been claimed meanwhile. Whatever held it back now holds back the
        // next job, so it is still explained as pending.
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
  // A job that was enqueued with a `runAt` in the past is first in the index, though it has only
  // just arrived. A job that has waited longer must have been due before that arrival, so the
  // second branch looks among those.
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
      not exists (select from blocked group by cause having count(*) = (select most from share))
        and (select count(*) from blocked) < (select count(*) from direct) + ${sampleSize}::int as "allBlocked"`,
  );
}

/**
 * CTEs that find the `blocked` jobs: the `direct` ones, which wait behind a failed or cancelled
 * job, and all that depend on those. Jobs are grouped by their `cause`, which is a FIFO key or a
 * parent. Each cause gets an equal `share` of the sample, so that a large group hides no other.
 */
function blockedJobs({ tables: { jobs }, sampleSize }: Context): SQL {
  const waitsBy = (column: SQL): SQL => sql`job.status = 'waiting' and ${column} is not null`;
  const stuck = (column: SQL, blocker: SQL): SQL => sql`
    select value from (
      ${distinctValues({ from: sql`${jobs} as job`, where: waitsBy(column), column })} limit ${sampleSize}::int
    ) as hop
    where (select status in ('failed', 'cancelled') from ${jobs} where id = (${blocker}))`;
  const behind = (column: SQL, causes: SQL): SQL => sql`
    select cause.value::text as cause, job.* from ${causes} as cause,
    lateral (
      select job.id, job.name, job.created_at from ${jobs} as job, ${NO_SORT}
      where ${waitsBy(column)} and ${exactly(column, sql`cause.value`)}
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
