// A shortcut that keeps a long line cheap while some transaction holds an old snapshot. Lines work
// the same without it, so a first reading can skip this file.
//
// Such a snapshot keeps the index entries of a key's finished jobs. Each passing of the key would
// walk them twice: to find the first waiting job, and to check that the new holder is the only one.
// After 2,000 jobs that is fifteen times the cost of the first. Both walks are skipped while the
// line is quiet, which means that none of its jobs has a mark:
//
// - The new holder takes its own id as its `dj_fifo_turn`. That is no place in the line, only a part
//   of the unique index, which then compares the holder with no earlier entry. Reviews always use 0.
//   The index is there for a slow review that saw no holder, and makes one after another has. But a
//   review keeps its mark locked and in place until it commits, so meanwhile the line is not quiet.
// - The search starts behind a holder that has a turn. A job ahead of it can only be one that was
//   retried or committed late. That job arrives with a mark, and review.ts leaves it the mark `next`.
import { type SQL, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import { exactly } from "../../db/planner.js";

export function isQuiet(jobs: PgTable, key: SQL): SQL {
  return sql`(
    select true from ${jobs}
    where to_review || '' is not null and ${exactly(sql`fifo_key`, key)}
    order by fifo_key desc
    limit 1
  ) is null`;
}

/** The id from which to look for the successor of a holder named `job`. */
export function searchFrom(jobs: PgTable): SQL {
  return sql`case when job.dj_fifo_turn > 0 and ${isQuiet(jobs, sql`job.fifo_key`)} then job.id else 0 end`;
}

/** The turn of a new holder named `job`. */
export function nextTurn(quiet: SQL): SQL {
  return sql`case when ${quiet} then job.id else 0 end`;
}
