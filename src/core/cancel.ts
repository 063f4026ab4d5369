import { type SQL, sql } from "drizzle-orm";
import { executeJson } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import { array } from "../db/params.js";
import { markOn } from "./marks.js";
import { CHECK_LEASES, notifyEach, REVIEW_MARKS } from "./notify.js";
import {
  END_OF_RUN,
  fromFeatures,
  mayHaveChildren,
  spreadsTo,
  type TablesAndFeatures,
} from "./seams.js";

export function cancellable(tables: TablesAndFeatures): SQL {
  const unfinished = sql`status in ('pending', 'processing', 'waiting')`;
  const others = fromFeatures(tables, (feature) => feature.cancellable);
  return sql`(${sql.join([unfinished, ...others], sql` or `)})`;
}

/** Cancels the jobs that match and those that it spreads to, and gives the number of the first. */
export async function cancel(
  db: Handle,
  tables: TablesAndFeatures,
  condition: SQL,
): Promise<number> {
  let { count, callers } = await cancelFrom(db, tables, cancelling(tables, condition));
  // A job may have committed new children while the statement waited for its row.
  while (callers.length > 0) {
    const earlier = sql`select id, null::uuid as lease_token, null::text as to_review, true as calls
      from unnest(${array("bigint", callers)}) as earlier(id)`;
    const known = new Set(callers);
    callers = (await cancelFrom(db, tables, earlier)).callers.filter((id) => !known.has(id));
  }
  return count;
}

// The token stays, so that a worker that holds the job can tell a cancel from a lost lease.
function cancelling(tables: TablesAndFeatures, condition: SQL): SQL {
  return sql`
    update ${tables.jobs}
    set status = 'cancelled', finished_at = ${tables.now}, ${END_OF_RUN},
        to_review = ${markOn(tables, "giveUp")}
    where (${condition}) and ${cancellable(tables)}
    returning id, lease_token, to_review, ${mayHaveChildren(tables)} as calls`;
}

function cancelFrom(
  db: Handle,
  tables: TablesAndFeatures,
  first: SQL,
): Promise<{ count: number; callers: number[] }> {
  return executeJson(
    db,
    sql`
      with first as (${first}),
      spread as (${cancelling(tables, spreadsTo(tables, "cancel", sql`first`))}),
      cancelled as (select * from first union all select * from spread),
      news as (
        select ${CHECK_LEASES}::text as name from cancelled where lease_token is not null
        union all
        select ${REVIEW_MARKS}::text from cancelled where to_review is not null
      )
      select json_build_object(
        'count', (select count(*) from first),
        'callers', array(select id from cancelled where calls)
      )::text as json, ${notifyEach(tables, sql`news`)}`,
  );
}
