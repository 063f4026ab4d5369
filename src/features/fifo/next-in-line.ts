import { sql } from "drizzle-orm";
import type { Successors } from "../../core/hooks.js";
import { heldBackByOthers } from "../../core/review/marks.js";
import { SUCCESSOR_COLUMNS } from "../../core/settle/successors.js";
import type { ClaimedRow } from "../../core/types.js";
import { among, stillAt } from "../../db/sql/planner.js";
import { firstInLine, HAS_FIFO_KEY, RESET_TURN } from "./line.js";

/** The completion of the job that holds a key passes the key to the first job that waits for it. */
export const nextInLine: Successors = {
  applies: (row) => (row as ClaimedRow & { keyed: true | null }).keyed === true,
  // A key's next job waits for this write, so several small writes keep more keys moving than one large one.
  jobsPerWrite: 500,
  search(tables) {
    const { jobs } = tables;
    const first = sql`first_in_line as materialized (
      select first.address
      from fenced,
      lateral (select fifo_key as key from ${jobs} where ctid = fenced.address and ${HAS_FIFO_KEY} offset 0) as holder,
      lateral (${firstInLine(jobs, sql`holder.key`)}) as first
    )`;
    const locked = sql`next_in_line as materialized (
      select ${SUCCESSOR_COLUMNS}, job.fifo_key
      from ${jobs} as job
      where ${stillAt(sql`select address from first_in_line`)} and not ${heldBackByOthers(tables, HAS_FIFO_KEY)}
      for no key update skip locked
    )`;
    return {
      ctes: [first, locked],
      locked: sql`next_in_line`,
      set: RESET_TURN,
      hasFreed: among(sql`job.fifo_key`, sql`select fifo_key from next_in_line`),
    };
  },
};
