import { type SQL, sql } from "drizzle-orm";
import { type Change, throughFence } from "../../core/fence.js";
import { makePending, markOn } from "../../core/marks.js";
import type { TablesAndFeatures } from "../../core/seams.js";
import { type Completion, completion, type Write } from "../../core/settle.js";
import type { LeasedJob } from "../../core/types.js";
import { among, stillAt } from "../../db/planner.js";
import { firstInLine } from "./line.js";
import { isQuiet, nextTurn, searchFrom } from "./shortcut.js";

/**
 * Completes jobs, and makes the next job in each one's line pending. If there is none in sight, or
 * it cannot be locked, the completed job gets a mark instead.
 */
export const completeAndPassKeys: Write<Completion> = (db, tables, batch, options) =>
  throughFence(db, tables, batch, passingKeys(tables, batch), options);

/**
 * CTEs run in no set order. Reading `changed` makes the completion come first, or the unique index
 * would refuse the new holder.
 */
export const AFTER_COMPLETION: SQL = sql`(select count(*) from changed) > 0`;

/** For the SET clause of a job that gets the key. `seen` comes from `lockSuccessors`, below. */
export const TAKE_KEY: SQL = sql`to_review = null,
  dj_fifo_turn = ${nextTurn(among(sql`job.ctid`, sql`select address from seen where quiet`))}`;

/** `which` picks the rows of the CTE `successors` that become pending. */
export function passingKeys(
  tables: TablesAndFeatures,
  batch: readonly (LeasedJob & Completion)[],
  which: SQL = sql`true`,
): Change {
  const passes = among(sql`job.fifo_key`, sql`select fifo_key from successors`);
  // A job that passes its key on needs no mark for that, but keeps another feature's.
  const mark = sql`nullif(${markOn(tables, "complete")}, case when ${passes} then 'key' end)`;
  const passed = sql`passed as (
    update ${tables.jobs} as job
    set ${makePending(tables)}, ${TAKE_KEY}
    where job.ctid = any(array(select address from successors where ${which})) and ${AFTER_COMPLETION}
    returning job.name
  )`;
  return {
    ...completion(tables, batch, mark),
    before: lockSuccessors(tables),
    after: [passed],
    nowPending: sql`passed`,
  };
}

/**
 * CTEs that end in `successors`: the first waiting job behind each job in `fenced`, locked. `quiet` and
 * `start` are for shortcut.ts. On a first reading, take them as false and 0.
 */
function lockSuccessors({ jobs }: TablesAndFeatures): SQL[] {
  const key = sql`holder.fifo_key`;
  return [
    sql`seen as materialized (
      select first.address, first.to_review is null and (holder.start > 0 or ${isQuiet(jobs, key)}) as quiet
      from fenced,
      lateral (
        select fifo_key, ${searchFrom(jobs)} as start
        from ${jobs} as job
        where job.ctid = fenced.address and job.fifo_key is not null
        offset 0
      ) as holder,
      lateral (${firstInLine(jobs, key, sql`holder.start`)}) as first
    )`,
    sql`successors as materialized (
      select job.ctid as address, job.id, job.name, job.fifo_key, job.priority, job.run_at, job.lost_workers
      from ${jobs} as job
      where ${stillAt(sql`select address from seen`)} and job.blocked_by is null
      for no key update skip locked
    )`,
  ];
}
