// The frame of the statement with which a feature looks at marked rows: the second step of a review.

import { type SQL, sql } from "drizzle-orm";
import { executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { builtOnce, type Input } from "../../db/sql/built-once.js";
import { anyOf } from "../../db/sql/params.js";
import type { Reviewed, TablesAndFeatures } from "../hooks.js";
import { notifyEach } from "../notify.js";

export interface Look {
  /**
   * CTEs that read `marked`, which has the rows of the jobs and their `dj_address`, unlocked, and define two more. `done` has the `id` of
   * each job that the feature has dealt with. `changed` updates jobs, and returns each one's `name` and whether
   * it was `freed`. The CTEs skip locked rows, and leave a job out of `done` if that left some work undone.
   */
  ctes: SQL;
  /** A query for the jobs to review next: those that it has marked, and those that were too much for one statement. */
  toReview?: SQL;
  /** A query for the jobs that the feature will deal with in a statement of another kind. */
  setAside?: SQL;
}

const NONE: SQL = sql`select id from marked where false`;

type RunLook = (
  db: Handle,
  tables: TablesAndFeatures,
  ids: number[],
) => Promise<Reviewed & { setAside: number[] }>;

/**
 * Gives the function that runs one feature's look at some jobs. Those that it neither deals with nor passes on are
 * postponed. The statement is built once, so `build` has to read the queue's definitions, which can change, through
 * `current`.
 */
export function look(
  build: (tables: TablesAndFeatures, current: Input<TablesAndFeatures>) => Look,
): RunLook {
  const looking = builtOnce<{ tables: TablesAndFeatures; ids: number[] }>((tables, input) => {
    const { ctes, toReview = NONE, setAside = NONE } = build(tables, input.at("tables"));
    return sql`
      with marked as materialized (
        select ctid as dj_address, * from ${tables.jobs} where id = ${anyOf(input.at("ids"))}
      ),
      ${ctes},
      next as materialized (${toReview})
      select json_build_object(
        'postponed', array(
          select id from marked except select id from done except select id from next except (${setAside})
        ),
        'setAside', array(${setAside}),
        'toReview', array(select id from next),
        'toClaim', array(select distinct name from changed where freed)
      )::text as json, ${notifyEach(tables, sql`changed where freed`)}`;
  });
  return (db, tables, ids) => executeJson(db, looking({ tables, ids }));
}
