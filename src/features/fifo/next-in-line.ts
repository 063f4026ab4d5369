import { sql } from "drizzle-orm";
import type { Successors } from "../../core/seams.js";
import { SUCCESSOR_COLUMNS } from "../../core/settle/successors.js";
import type { ClaimedRow } from "../../core/types.js";
import { among, stillAt } from "../../db/sql/planner.js";
import { firstInLine } from "./line.js";
import { isQuiet, nextTurn, searchFrom } from "./shortcut.js";

/**
 * A holder's completion passes its key to the first waiting job of its line. `quiet` and `start` are for
 * shortcut.ts. On a first reading, take them as false and 0.
 */
export const nextInLine: Successors = {
  applies: (row) => (row as ClaimedRow & { keyed: true | null }).keyed === true,
  // A key's next job waits for this write, so several small ones keep more lines moving.
  jobsPerWrite: 500,

  search({ jobs }) {
    const key = sql`holder.fifo_key`;
    const seen = sql`seen as materialized (
      select first.address, first.to_review is null and (holder.start > 0 or ${isQuiet(jobs, key)}) as quiet
      from fenced,
      lateral (
        select fifo_key, ${searchFrom(jobs)} as start
        from ${jobs} as job
        where job.ctid = fenced.address and job.fifo_key is not null
        offset 0
      ) as holder,
      lateral (${firstInLine(jobs, key, sql`holder.start`)}) as first
    )`;
    const locked = sql`next_in_line as materialized (
      select ${SUCCESSOR_COLUMNS}, job.fifo_key
      from ${jobs} as job
      where ${stillAt(sql`select address from seen`)} and job.blocked_by is null
      for no key update skip locked
    )`;
    const passesKey = among(sql`job.fifo_key`, sql`select fifo_key from next_in_line`);
    return {
      ctes: [seen, locked],
      locked: sql`next_in_line`,
      set: sql`to_review = null,
        dj_fifo_turn = ${nextTurn(among(sql`job.ctid`, sql`select address from seen where quiet`))}`,
      mark: (usual) => sql`nullif(${usual}, case when ${passesKey} then 'key' end)`,
    };
  },
};
