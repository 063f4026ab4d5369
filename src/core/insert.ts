// The one INSERT behind `enqueue` and `enqueueMany`. It names only the columns that some job gives
// a value for, so a plain job's statement is short, and a feature that no job uses costs nothing.
import { type SQL, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import { execute } from "../db/execute.js";
import { list } from "../db/params.js";
import type { Enqueued } from "../types/queue.js";
import { type Rows, rowsOf } from "./insert-rows.js";
import type { LinkedColumns } from "./link.js";
import { notifyOfNew } from "./notify.js";
import type { Insertion } from "./seams.js";
import type { Clauses } from "./types.js";

export async function insert(insertion: Insertion, linked: LinkedColumns): Promise<Enqueued[]> {
  const rows = await execute<Enqueued>(insertion.db, insertStatement(insertion, linked));
  return rows.sort((a, b) => a.id - b.id);
}

export function insertStatement(insertion: Insertion, linked: LinkedColumns): SQL {
  const { spec, jobs, clauses } = insertion;
  const { ctes, after = [], returning } = clauses;
  const statement = insertInto(spec.tables.jobs, rowsOf(insertion, linked), clauses);
  statement.append(sql` returning id::float8, ${notifyOfNew(spec, jobs)} as notified`);
  if (returning) statement.append(sql`, ${returning.columns}`);
  if (ctes.length + after.length === 0) return statement;
  return sql`
    with ${list([...ctes, sql`inserted as (${statement})`, ...after])}
    select * from inserted ${returning?.otherRows && sql`union all ${returning.otherRows}`}`;
}

/** Postgres plans VALUES sooner than a SELECT, so it is used wherever it can be. */
export function insertInto(jobs: PgTable, rows: Rows, { conditions, onConflict }: Clauses): SQL {
  const columns = Object.keys(rows.values);
  const values = list(Object.values(rows.values));
  const { from, order } = rows;
  const where = conditions.map((holds) => sql` and ${holds(rows.row())}`);
  const source =
    from || where.length > 0
      ? sql`select ${values} ${from && sql`from ${from}`} where true ${sql.join(where)} ${order && sql`order by ${order}`}`
      : sql`values (${values})`;
  return sql`insert into ${jobs} as job (${list(columns.map(sql.identifier))}) ${source} ${onConflict?.(columns)}`;
}
