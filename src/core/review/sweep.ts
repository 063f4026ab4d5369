// A sweep is the slow background search for waiting jobs that nothing will free. A job that plain SQL or a foreign
// key deletes or finishes leaves no mark, so no review would look at the jobs that wait for it.
import { type SQL, sql } from "drizzle-orm";
import { executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { type DistinctValues, distinctValues } from "../../db/sql/planner.js";
import type { TablesAndFeatures } from "../hooks.js";
import type { Consequences } from "../types.js";
import { MARK_OF_CHANGE, REVIEW_BATCH } from "./marks.js";

/** Checks one batch of the keys or jobs that others are waiting for, starting beyond `after`. */
export type Sweep = (db: Handle, tables: TablesAndFeatures, after?: string) => Promise<Swept>;

export interface Swept extends Partial<Consequences> {
  /** The last value that the batch checked, or null if there are no more. */
  last: string | null;
  /** True if the rest can wait for the next round. */
  rests?: boolean;
}

/**
 * Runs one batch of a sweep. The CTE `batch` gets the next `values`, and `stranded` reads it for the ids of the
 * jobs to mark.
 */
export function markStranded(
  db: Handle,
  tables: TablesAndFeatures,
  { values, stranded }: { values: DistinctValues; stranded: SQL },
): Promise<Swept> {
  const { jobs } = tables;
  return executeJson(
    db,
    sql`
      with batch as materialized (${distinctValues(values)} limit ${REVIEW_BATCH}::int),
      marked as (
        update ${jobs} set to_review = ${MARK_OF_CHANGE}
        where id = any(array(
          select id from ${jobs}
          where id = any(array(${stranded} limit ${REVIEW_BATCH}::int)) and status || '' = 'waiting'
            and to_review is null
          for no key update skip locked
        ))
        returning id
      )
      select json_build_object(
        'toReview', array(select id from marked),
        'last', (select max(value)::text from batch having count(*) = ${REVIEW_BATCH}::int)
      )::text as json`,
  );
}
