// Finds out which workers handle each name, and whether they are busy. Started workers write
// heartbeats: see features/presence. A drain in progress, a manual claim loop and a worker of an
// earlier release have no live heartbeat, so they are inferred from jobs that were recently claimed
// or finished.
import { sql } from "drizzle-orm";
import { jsonb, millis } from "../../db/sql/params.js";
import { NO_SORT } from "../../db/sql/planner.js";
import { MINUTE } from "../../duration.js";
import { sumBy } from "../arrays.js";
import type { Context } from "../context.js";
import { readRow, rowsOf, toDate } from "../read.js";
import type { Workers } from "../types/index.js";

/** Work within LATELY shows that a worker is there, and work within JUST_NOW that it is busy. */
const LATELY = MINUTE;
const JUST_NOW = 5_000;
const ATTEMPTS = 200;

interface KnownWorker {
  names: string[];
  slots: number;
  /** The names for which the worker had no free slot. */
  full: string[];
  seenAt: number;
  alive: boolean;
}

/** Times are milliseconds since 1970. */
interface Signs {
  now: number;
  workers: KnownWorker[];
  inHand: Workers["inHand"];
  /** When a job of each name was last claimed, completed or failed. */
  work: { name: string; at: number }[];
}

export async function readWorkers(
  context: Context,
  names: string[],
): Promise<Map<string, Workers>> {
  const { db, tables } = context;
  const { jobs, jobAttempts, jobWorkers, now } = tables;
  const signs = await readRow<Signs>(
    db,
    sql`
      with held as materialized (
        select name, count(*), max(locked_at) as at from ${jobs}
        where status = 'processing' and locked_until > ${now}
        group by name
      )
      select ${millis(now)} as now,
        ${rowsOf(sql`
          select names, slots, full_names as full, floor(${millis(sql`seen_at`)}) as "seenAt",
            expires_at > ${now} as alive
          from ${jobWorkers}`)} as workers,
        ${rowsOf(sql`select name, count from held order by count desc, name`)} as "inHand",
        ${rowsOf(sql`
          select name, ${millis(sql`max(at)`)} as at from (
            select name, at from held
            union all
            select wanted.name, (
              select job.finished_at from ${jobs} as job, ${NO_SORT}
              where job.name = wanted.name and job.status = 'completed' and job.finished_at is not null
              order by job.finished_at desc
              limit 1
            )
            from jsonb_array_elements_text(${jsonb(names)}) as wanted(name)
            union all
            select (select name from ${jobs} where id = job_id), finished_at
            from (select job_id, finished_at from ${jobAttempts} order by id desc limit ${ATTEMPTS}::int) as latest
          ) as sign
          where at is not null
          group by name`)} as work`,
  );
  return new Map(names.map((name) => [name, workersOf(name, signs)]));
}

function workersOf(name: string, { now, workers, inHand, work }: Signs): Workers {
  const NEVER = Number.NEGATIVE_INFINITY;
  const known = workers.filter(({ names }) => names.includes(name));
  const alive = known.filter((worker) => worker.alive);
  const saidAt = Math.max(NEVER, ...known.map(({ seenAt }) => seenAt));
  const workedAt = work.find((sign) => sign.name === name)?.at ?? NEVER;
  const seenAt = Math.max(saidAt, workedAt);

  const theirNames = new Set([name, ...alive.flatMap(({ names }) => names)]);
  const theirs = inHand.filter((held) => theirNames.has(held.name));
  const holdsSome = theirs.some((held) => held.name === name);
  // A worker's last jobs end after its last heartbeat. Only much later work shows another worker.
  const isWorkedByOthers = workedAt > now - LATELY && workedAt > saidAt + LATELY;
  // A heartbeat may be seconds old, so the jobs that are claimed right now are compared with the
  // slots too. Other workers may hold some of those jobs, so their slots count as well.
  const sharing = workers.filter((one) => one.alive && one.names.some((it) => theirNames.has(it)));
  const isFull =
    alive.every(({ full }) => full.includes(name)) ||
    sumBy(theirs, ({ count }) => count) >= sumBy(sharing, ({ slots }) => slots);

  const isThere = alive.length > 0 || holdsSome || isWorkedByOthers;
  const isBusy = isFull || workedAt > now - JUST_NOW;
  return {
    state: isThere ? (isBusy ? "busy" : "free") : "none",
    count: alive.length,
    lastSeenAt: seenAt === NEVER ? null : toDate(seenAt),
    inHand: theirs,
  };
}
