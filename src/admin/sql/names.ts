import { type SQL, sql } from "drizzle-orm";
import { pendingPriorities } from "../../core/priorities.js";
import type { Handle } from "../../db/handle.js";
import { NO_SORT } from "../../db/planner.js";
import type { Tables } from "../../schema/tables.js";
import { IN_STATUS, IS_FINISHED, ms, namesWhere, read, rowsOf } from "./common.js";

const MAX_PRIORITIES = 1_000;

export interface Names {
  now: number;
  /** `wait` is how long the oldest due job has waited, in milliseconds. */
  pending: { name: string; wait: number | null }[];
  finished: { name: string }[];
  paused: { name: string }[];
  processing: { name: string; count: number }[];
  waiting: { name: string; count: number }[];
  /** False if more jobs wait than were counted. */
  allWaiting: boolean;
}

/** Finds the names in use, and counts the statuses whose indexes do not lead with the name. */
export function readNames(db: Handle, tables: Tables, cap: number): Promise<Names> {
  const { jobs, jobLimits, now } = tables;
  const pending = sql`job.status = 'pending' and job.name = named.name`;
  const waitingBy = (column: SQL): SQL => sql`(
    select name, fifo_key from ${jobs}, ${NO_SORT}
    where status = 'waiting' and ${column} is not null
    order by ${column}
    limit ${cap}::int
  )`;
  return read(
    db,
    sql`
      with in_line as materialized ${waitingBy(sql`fifo_key`)},
      blocked as materialized ${waitingBy(sql`blocked_by`)}
      select json_build_object(
        'now', ${ms(now)},
        'pending', ${rowsOf(sql`
          select named.name, (
            select ${ms(sql`(${now} - min(head.since))`)}
            from (${pendingPriorities(jobs, pending)} limit ${MAX_PRIORITIES}::int) as level,
            lateral (
              select greatest(job.run_at, job.created_at) as since from ${jobs} as job, ${NO_SORT}
              where ${pending} and job.priority = level.priority and job.run_at <= ${now}
              order by job.run_at
              limit 1
            ) as head
          ) as wait
          from ${namesWhere(jobs, IN_STATUS.pending)} as named`)},
        'finished', ${rowsOf(namesWhere(jobs, IS_FINISHED))},
        'paused', ${rowsOf(sql`select name from ${jobLimits} where key = '' and paused`)},
        'processing', ${rowsOf(sql`select name, count(*) from ${jobs} where status = 'processing' group by name`)},
        'waiting', ${rowsOf(sql`
          select name, count(*)
          from (select name from in_line union all select name from blocked where fifo_key is null) as job
          group by name`)},
        'allWaiting', greatest((select count(*) from in_line), (select count(*) from blocked)) < ${cap}::int
      )::text as json`,
  );
}

/** The database's clock, and the names that have finished jobs. */
export function readFinishedNames(
  db: Handle,
  { jobs, now }: Tables,
): Promise<{ now: number; names: string[] }> {
  return read(
    db,
    sql`select json_build_object('now', ${ms(now)}, 'names', array${namesWhere(jobs, IS_FINISHED)})::text as json`,
  );
}
