// A job that is deleted or finished by hand, or by a foreign key, leaves no mark, so nothing would wake
// those that wait for it. A sweep is the slow search that finds them.
import { type SQL, sql } from "drizzle-orm";
import { executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { type DistinctValues, distinctValues } from "../../db/sql/planner.js";
import type { TablesAndFeatures } from "../seams.js";
import type { Consequences } from "../types.js";
import { MARK_OF_CHANGE, REVIEW_BATCH } from "./marks.js";

/** Looks through one batch of what jobs are waiting for, beyond `after`. */
export type Sweep = (db: Handle, tables: TablesAndFeatures, after?: string) => Promise<Swept>;

export interface Swept extends Partial<Consequences> {
  /** The last that it looked at, if there may be more. */
  last: string | null;
  /** True if the rest can wait for the next round. */
  rests?: boolean;
}

/** A sweep's statement. `batch` gets the next `values`, and `stranded` reads it for jobs' ids. */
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
