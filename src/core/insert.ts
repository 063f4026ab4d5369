// The one INSERT behind `enqueue` and `enqueueMany`. It names only the columns that some job gives
// a value for, so a plain job's statement is short, and a feature that no job uses costs nothing.
import { getTableColumns, type SQL, sql } from "drizzle-orm";
import type { PgColumn, PgTable } from "drizzle-orm/pg-core";
import { execute } from "../db/execute.js";
import { andAlso, jsonb, list, plus, textArray } from "../db/params.js";
import { REAL_CLOCK, type Tables } from "../schema/tables.js";
import type { Enqueued } from "../types/queue.js";
import { notifyShared, REVIEW_MARKS } from "./notify.js";
import type { Insertion } from "./seams.js";
import type { Clauses, NewJob } from "./types.js";

/** For each of the app's columns that some job fills, what a job that gives no value gets. */
export type Defaults = Map<string, SQL | undefined>;

export async function insert(insertion: Insertion, defaults: Defaults): Promise<Enqueued[]> {
  const rows = await execute<Enqueued>(insertion.db, insertStatement(insertion, defaults));
  return rows.sort((a, b) => a.id - b.id);
}

export function insertStatement({ spec, jobs, clauses }: Insertion, defaults: Defaults): SQL {
  const { name, tables } = spec;
  const keys = new Set<string>();
  for (const { row } of jobs) for (const key in row) keys.add(key);

  const texts = jobs.length === 1 ? textColumns(tables, jobs[0] as NewJob) : {};
  const others = [...keys].filter((key) => !(key in texts));
  const input = readInput(tables.jobs, jobs, others.length > 0, clauses.sortBy);
  const values = {
    name: sql`${name}::text`,
    ...input.values,
    ...columnValues(tables, input.row, others, defaults),
    ...texts,
  };
  const topics = [
    ...(jobs.some(({ row }) => !row.status) ? [name] : []),
    ...(keys.has("to_review") ? [REVIEW_MARKS] : []),
  ];
  const news = andAlso(topics.map((topic) => notifyShared(tables, topic)));
  // The subquery has it notify once, however many rows there are.
  const notified = jobs.length > 1 ? sql`(select concat(null ${news}))` : sql`concat(null ${news})`;
  const statement = sql`
    ${insertSelect(tables.jobs, values, input, clauses)}
    returning id::float8, ${notified} as notified
      ${clauses.returning && sql`, ${clauses.returning.columns}`}`;
  return withCtes(statement, clauses);
}

/** The rows to insert: their FROM clause, their order, and each one's `JobRow` as jsonb. */
export interface Input {
  from: SQL | undefined;
  order: SQL | undefined;
  row: SQL;
}

export function insertSelect(
  jobs: PgTable,
  values: Record<string, SQL>,
  { from, order, row }: Input,
  { conditions, onConflict }: Clauses,
): SQL {
  const columns = Object.keys(values);
  const where = conditions.map(
    (holds, place) => sql` ${sql.raw(place === 0 ? "where" : "and")} ${holds(row)}`,
  );
  const fields = list(Object.values(values));
  const source =
    from || where.length > 0
      ? sql`select ${fields} ${from && sql`from ${from}`} ${sql.join(where)} ${order && sql`order by ${order}`}`
      : sql`values (${fields})`;
  return sql`
    insert into ${jobs} as job (${sql.join(columns.map(sql.identifier), sql`, `)})
    ${source} ${onConflict?.(columns)}`;
}

function withCtes(statement: SQL, { ctes, returning }: Clauses): SQL {
  if (ctes.length === 0) return statement;
  return sql`
    with ${list(ctes)}, inserted as (${statement})
    select * from inserted ${returning?.otherRows && sql`union all ${returning.otherRows}`}`;
}

/** Gives each row of `source` its `job_id` in order, so that the rows can be inserted in another. */
export function numbered(jobs: PgTable, source: SQL): SQL {
  const sequence = sql`(select pg_get_serial_sequence(pg_typeof(null::${jobs})::text, 'id')::regclass)`;
  return sql`select *, nextval(${sequence}) as job_id from ${source} offset 0`;
}

// `given` is each row's columns, which `jsonb_populate_record` reads as their own types.
function readInput(
  table: PgTable,
  jobs: NewJob[],
  hasColumns: boolean,
  sortBy: string | undefined,
): Input & { values: Record<string, SQL> } {
  const given = (row: SQL): SQL => sql`jsonb_populate_record(null::${table}, ${row}) as given`;
  const [first] = jobs as [NewJob];
  if (jobs.length === 1) {
    const row = jsonb(first.row);
    const values = { payload: sql`${first.payload}::text::jsonb` };
    return { values, row, from: hasColumns ? given(row) : undefined, order: undefined };
  }

  const values = { payload: sql`input.payload` };
  const payloads = sql`${textArray(jobs.map(({ payload }) => payload))}::jsonb[]`;
  const texts = hasColumns ? jobs.map(({ row }) => JSON.stringify(row)) : [];
  if (texts.every((text) => text === texts[0])) {
    // The jobs differ only in their payloads, so their columns are sent once.
    const row = jsonb(first.row);
    const input = sql`unnest(${payloads}) with ordinality as input(payload, n)`;
    const from = hasColumns ? sql`${input}, ${given(row)}` : input;
    return { values, row, from, order: sql`input.n` };
  }

  const row = sql`input.columns`;
  const input = sql`unnest(${payloads}, ${textArray(texts)}::jsonb[])
    with ordinality as input(payload, columns, n)`;
  if (!sortBy) return { values, row, from: sql`${input}, ${given(row)}`, order: sql`input.n` };
  return {
    values: { ...values, id: sql`input.job_id` },
    row,
    from: sql`(${numbered(table, input)}) as input, ${given(row)}`,
    order: sql`given.${sql.identifier(sortBy)}`,
  };
}

function columnValues(
  tables: Tables,
  row: SQL,
  keys: string[],
  defaults: Defaults,
): Record<string, SQL> {
  const { now, begun } = tables;
  // The columns' own defaults serve, unless a test has moved the clock.
  const values: Record<string, SQL> =
    begun === REAL_CLOCK.begun ? {} : { created_at: begun, run_at: begun };
  for (const [column, fallback] of defaults) if (fallback) values[column] = fallback;

  for (const key of keys) {
    const column = key.startsWith("+") ? key.slice(1) : key;
    const value =
      column === key
        ? sql`given.${sql.identifier(key)}`
        : plus(now, sql`(${row} ->> ${key}::text)`);
    const otherwise =
      values[column] ?? (defaults.has(key) ? undefined : ownDefault(tables, column));
    values[column] = otherwise
      ? sql`case when ${row} ? ${key}::text then ${value} else ${otherwise} end`
      : value;
  }
  return values;
}

/** A job's values for the queue's own text columns. They need no record, which is slow to plan. */
function textColumns(tables: Tables, { row }: NewJob): Record<string, SQL> {
  const texts = Object.entries(row).filter(
    ([key, value]) => typeof value === "string" && ownColumn(tables, key)?.getSQLType() === "text",
  );
  return Object.fromEntries(texts.map(([key, value]) => [key, sql`${value}::text`]));
}

/** The default of one of the queue's own columns, for a job that leaves it out beside one that does not. */
function ownDefault(tables: Tables, name: string): SQL | undefined {
  const column = ownColumn(tables, name);
  return column?.default === undefined ? undefined : sql`${column.default}`.inlineParams();
}

function ownColumn({ jobs, appColumns }: Tables, name: string): PgColumn | undefined {
  const columns: [string, PgColumn][] = Object.entries(getTableColumns(jobs));
  return columns.find(([key, column]) => column.name === name && !appColumns.has(key))?.[1];
}
