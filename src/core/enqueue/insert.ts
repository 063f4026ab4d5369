// The one INSERT behind `enqueue` and `enqueueMany`. It names only the columns that some job gives
// a value for, so a plain job's statement is short, and a feature that no job uses costs nothing.
import { type SQL, type SQLWrapper, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import { execute } from "../../db/execute.js";
import { builtOnce } from "../../db/sql/built-once.js";
import { list } from "../../db/sql/params.js";
import type { Tables } from "../../schema/tables.js";
import type { Enqueued } from "../../types/enqueue.js";
import type { Insertion, Spec } from "../hooks.js";
import { notifyOfMany, notifyOfOne } from "../notify.js";
import type { Clauses, NewJob } from "../types.js";
import { manyRows, oneRow, type Rows } from "./insert-rows.js";
import type { LinkedColumns } from "./link.js";

export const NO_CLAUSES: Clauses = { ctes: [], conditions: [] };

export async function insert(insertion: Insertion, linked: LinkedColumns): Promise<Enqueued[]> {
  const rows = await execute<Enqueued>(insertion.db, insertStatement(insertion, linked));
  return rows.sort((a, b) => a.id - b.id);
}

export function insertStatement(insertion: Insertion, linked: LinkedColumns): SQLWrapper {
  const { spec, jobs, clauses } = insertion;
  if (jobs.length > 1)
    return assemble(spec, manyRows(insertion, linked), clauses, notifyOfMany(spec, jobs));
  return insertOne({ tables: spec.tables, spec, job: jobs[0] as NewJob, clauses, linked });
}

/**
 * The statement for a single job, built once for each object of clauses. Features therefore keep their usual
 * clauses as constants.
 */
const insertOne = builtOnce<
  Pick<Insertion, "spec" | "clauses"> & { tables: Tables; job: NewJob; linked: LinkedColumns }
>((_tables, input) => {
  const [spec, job] = [input.fixed("spec"), input.at("job")];
  const clauses = input.fixed("clauses");
  const isPending = job.decide(({ row }) => !row.status);
  return assemble(
    spec,
    oneRow(spec, job, input.at("linked")),
    clauses,
    notifyOfOne(spec, isPending),
  );
});

function assemble({ tables }: Spec, rows: Rows, clauses: Clauses, notify: SQL): SQL {
  const { ctes, after = [], returning } = clauses;
  const statement = insertInto(tables.jobs, rows, clauses);
  statement.append(sql` returning id::float8, ${notify} as notified`);
  if (returning) statement.append(sql`, ${returning.columns}`);
  if (ctes.length + after.length === 0) return statement;
  return sql`
    with ${list([...ctes, sql`inserted as (${statement})`, ...after])}
    select * from inserted ${returning?.otherRows && sql`union all ${returning.otherRows}`}`;
}

/** Postgres takes less time to plan VALUES than a SELECT, so VALUES is used wherever it can be. */
export function insertInto(jobs: PgTable, rows: Rows, { conditions, onConflict }: Clauses): SQL {
  const columns = Object.keys(rows.values);
  const values = list(Object.values(rows.values));
  const { from, order } = rows;
  const where = conditions.map((holds) => sql` and ${holds(rows.row(), rows.values)}`);
  const source =
    from || where.length > 0
      ? sql`select ${values} ${from && sql`from ${from}`} where true ${sql.join(where)} ${order && sql`order by ${order}`}`
      : sql`values (${values})`;
  return sql`insert into ${jobs} as job (${list(columns.map(sql.identifier))}) ${source} ${onConflict?.(columns)}`;
}
