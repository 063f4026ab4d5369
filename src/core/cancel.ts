import { type SQL, sql } from "drizzle-orm";
import { executeJson } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import { markOn } from "./marks.js";
import { CHECK_LEASES, notifyEach, REVIEW_MARKS } from "./notify.js";
import { endOfRun, fromFeatures, type Store } from "./seams.js";

export function cancellable(tables: Store): SQL {
  const unfinished = sql`status in ('pending', 'processing', 'waiting')`;
  const others = fromFeatures(tables, (feature) => feature.cancellable);
  return sql`(${sql.join([unfinished, ...others], sql` or `)})`;
}

/** Cancels the jobs that match, and gives their number. */
export function cancel(db: Handle, tables: Store, condition: SQL): Promise<number> {
  const { jobs, now } = tables;
  // The token stays, so that a worker that holds the job can tell a cancel from a lost lease.
  return executeJson(
    db,
    sql`
      with cancelled as (
        update ${jobs}
        set status = 'cancelled', finished_at = ${now}, ${endOfRun(tables)},
            to_review = ${markOn(tables, "giveUp")}
        where (${condition}) and ${cancellable(tables)}
        returning lease_token, to_review
      ),
      news as (
        select ${CHECK_LEASES}::text as name from cancelled where lease_token is not null
        union all
        select ${REVIEW_MARKS}::text from cancelled where to_review is not null
      )
      select count(*)::text as json, ${notifyEach(tables, sql`news`)} from cancelled`,
  );
}
