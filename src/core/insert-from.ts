import { sql } from "drizzle-orm";
import { executeJson } from "../db/execute.js";
import { list } from "../db/params.js";
import { insertSelect, numbered } from "./insert.js";
import { notifyShared, REVIEW_MARKS } from "./notify.js";
import type { SelectInsertion } from "./seams.js";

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
  const sortBy = clauses.sortBy && values[clauses.sortBy];
  const all = { name: sql`${name}::text`, ...values, ...(sortBy && { id: sql`source.job_id` }) };
  const input = {
    from: sortBy ? sql`(${numbered(tables.jobs, source)}) as source` : source,
    order: sortBy ? sql`${sortBy}, source.job_id` : undefined,
    row: sql`null::jsonb`,
  };
  const inserted = sql`dj_inserted as (${insertSelect(tables.jobs, all, input, clauses)} returning 1)`;
  const news = [name, ...(values.to_review ? [REVIEW_MARKS] : [])].map((topic) =>
    notifyShared(tables, topic),
  );
  return executeJson(
    db,
    sql`with ${list([...clauses.ctes, ...appCtes, inserted])} select count(*)::text as json, ${list(news)} from dj_inserted`,
  );
}
