// A shortcut that keeps a long line cheap while some transaction holds an old snapshot. Lines work
// the same without it, so a first reading can skip this file.
//
// Such a snapshot keeps the index entries of a key's finished jobs. Each passing of the key would
// walk them twice: to find the first waiting job, and to check that the new holder is the only one.
// After 2,000 jobs that is fifteen times the cost of the first. Both walks are skipped while the
// line is quiet, which means that none of its jobs has a mark:
//
// - The unique index is on `fifo_key` and `dj_fifo_turn`. Holders whose turn is 0 conflict with each
//   other, and reviews always use 0. In a quiet line, the new holder takes its own id as its turn. It
//   can then conflict with no entry, so Postgres walks none. That is safe because the index is there
//   only to stop a review that is under way, and a review keeps its mark until it commits.
// - The search starts behind a holder that has a turn. A job ahead of it can only be one that was
//   retried or committed late. That job arrives with a mark, and review.ts leaves it the mark `next`.
import { type SQL, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import { exactly } from "../../db/sql/planner.js";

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
