import { sql } from "drizzle-orm";
import { makePending, review } from "../../core/review/marks.js";
import { markStranded, type Sweep } from "../../core/review/sweep.js";
import type { Review } from "../../core/seams.js";
import { isTransaction } from "../../db/handle.js";
import { sqlState, UNIQUE_VIOLATION } from "../../db/query-error.js";
import { among } from "../../db/sql/planner.js";
import { firstInLine, holderOf } from "./line.js";

/**
 * Looks at the line of each marked job:
 *
 * - `front` has a line's first waiting job in two cases. It is `free`, with no holder or parent to wait
 *   for. Or its own id or a lower one is marked, so it may be new at the front. After a retry or a late
 *   commit its id can be below the holder's, where shortcut.ts would not look.
 * - `locked` has those that it could lock, and `done` the marks of lines that need no more work.
 * - `changed` frees the free jobs, gives the others at the front the mark `next`, and clears the rest.
 */
export function reviewLines(mark: "key" | "line" | "debounce"): Review["run"] {
  return async (db, tables, ids) => {
    const { jobs } = tables;
    const free = among(sql`job.id`, sql`select id from locked where free`);
    const isFirst = among(sql`job.id`, sql`select id from locked`);
    const isDone = among(sql`job.id`, sql`select id from done`);
    const ctes = sql`
      front as materialized (
        select line.key, first.id, first.free
        from (select fifo_key as key, min(id) as lowest from marked group by fifo_key) as line,
        lateral (
          select id, to_review, blocked_by is null and (${holderOf(jobs, sql`line.key`)}) is null as free
          from (${firstInLine(jobs, sql`line.key`)}) as first
          offset 0
        ) as first
        where first.free or line.lowest <= first.id
      ),
      locked as materialized (
        select front.*
        from front,
        lateral (
          select from ${jobs} as job
          where job.id = front.id and job.status || '' = 'waiting'
            and (job.blocked_by is null or not front.free)
          for no key update skip locked
        ) as job
      ),
      done as materialized (
        select id from marked
        where not ${among(sql`fifo_key`, sql`select key from front except select key from locked`)}
      ),
      changed as (
        update ${jobs} as job
        set ${makePending(tables, free)},
            dj_fifo_turn = case when ${free} then 0 else job.dj_fifo_turn end,
            to_review = case when not ${free} then coalesce(
              case when not ${isDone} then job.to_review end,
              case when ${isFirst} then 'next' end
            ) end
        where job.id = any(array(select id from done union all select id from locked))
        returning job.id, job.name, null::text as mark, ${free} as freed
      )`;

    try {
      return await review(db, tables, { mark, ids, ctes });
    } catch (error) {
      // Two workers chose different jobs of one key, and the index let only the first through.
      const lostRace = sqlState(error) === UNIQUE_VIOLATION && !isTransaction(db);
      if (lostRace) return { toClaim: [], marks: [], postponed: true };
      throw error;
    }
  };
}

/** Marks the first job of each line that has no holder, or a holder that should have come after it. */
export const markStrandedLines: Sweep = (db, tables, after = "") => {
  const { jobs } = tables;
  return markStranded(db, tables, "key", {
    values: {
      from: sql`${jobs} as job`,
      where: sql`job.status = 'waiting' and job.fifo_key is not null`,
      column: sql`job.fifo_key`,
      after: sql`${after}::text`,
    },
    stranded: sql`
      select first.id
      from batch,
      lateral (select (${holderOf(jobs, sql`batch.value`)}) as id offset 0) as holder,
      lateral (${firstInLine(jobs, sql`batch.value`)}) as first
      where holder.id is null and first.blocked_by is null
        or holder.id > first.id and first.to_review is null`,
  });
};
