import { sql } from "drizzle-orm";
import { executeJson } from "../../db/execute.js";
import { list, textArray } from "../../db/sql/params.js";
import type { SelectInsertion } from "../hooks.js";
import { notifyOfTopics, REVIEW_MARKS } from "../notify.js";
import { insertInto } from "./insert.js";
import { numbered, type Rows } from "./insert-rows.js";

/** Inserts one job for each row of a select, and gives their number. */
export function insertFrom({
  spec,
  db,
  appCtes,
  source,
  values,
  clauses,
}: SelectInsertion): Promise<number> {
  const { name, tables } = spec;
  const sortBy = clauses.sortBy ? values[clauses.sortBy] : undefined;
  const rows: Rows = {
    values: { name: sql`${name}::text`, ...values, ...(sortBy && { id: sql`source.job_id` }) },
    from: sortBy ? sql`(${numbered(tables.jobs, source)}) as source` : source,
    order: sortBy && sql`${sortBy}, source.job_id`,
    row: () => sql`null::jsonb`,
  };
  const inserted = sql`dj_inserted as (${insertInto(tables.jobs, rows, clauses)} returning 1)`;
  const topics = textArray(values.to_review ? [name, REVIEW_MARKS] : [name]);
  const news = notifyOfTopics(tables, sql`select unnest(${topics})`);
  return executeJson(
    db,
    sql`with ${list([...clauses.ctes, ...appCtes, inserted])} select count(*)::text as json, ${news} from dj_inserted`,
  );
}
