// How new jobs travel to Postgres. The values of a single job are parameters. Those of many jobs come as arrays of
// JSON, and `jsonb_populate_record` reads each job's JSON into a row named `given`, which has the table's types.
import { getTableColumns, type SQL, sql } from "drizzle-orm";
import type { PgColumn, PgTable } from "drizzle-orm/pg-core";
import { asParameter } from "../../db/columns/app-columns.js";
import type { Input } from "../../db/sql/built-once.js";
import { jsonb, plus, textArray } from "../../db/sql/params.js";
import { REAL_CLOCK, type Tables } from "../../schema/tables.js";
import type { Insertion, Spec } from "../hooks.js";
import type { NewJob } from "../types.js";
import type { LinkedColumns } from "./link.js";

export interface Rows {
  /** An expression for each column, by its SQL name. */
  values: Record<string, SQL>;
  from?: SQL | undefined;
  order?: SQL | undefined;
  /** Each row's `JobRow`, as jsonb. */
  row(): SQL;
}

/** The values that every job of an enqueue has. */
function commonValues({ name, tables }: Spec): Rows["values"] {
  const values: Rows["values"] = { name: sql`${name}::text` };
  // The columns' own defaults serve, unless a test has moved the clock.
  if (tables.begun !== REAL_CLOCK.begun) values.created_at = values.run_at = tables.begun;
  return values;
}

// `given` is slow to plan, so a single job gets it only for a value that cannot be a parameter.
export function oneRow(spec: Spec, job: Input<NewJob>, linked: Input<LinkedColumns>): Rows {
  const { tables } = spec;
  const [row, values] = [job.at("row"), commonValues(spec)];
  const rows: Rows = { values, row: () => jsonb(row) };
  for (const name of decidedList(linked.map((columns) => [...columns.keys()]))) {
    const isLeftOut = row.decide((row) => row[name] === undefined);
    const fallback = isLeftOut && linked.decide((columns) => columns.get(name)?.fallback);
    if (fallback) values[name] = fallback;
  }

  values.payload = sql`${job.at("payload")}::text::jsonb`;
  const keys = row.map((row) => Object.keys(row).filter((key) => row[key] !== undefined));
  for (const key of decidedList(keys)) {
    const value = row.at(key);
    if (key.startsWith("+")) {
      values[key.slice(1)] = plus(tables.now, value as Input<number>);
    } else {
      const column = linked.decide((columns) => columns.get(key)?.column) ?? ownColumn(tables, key);
      const parameter = asParameter(column, value);
      if (!parameter) rows.from ??= given(tables, rows.row());
      values[key] = parameter ?? sql`given.${sql.identifier(key)}`;
    }
  }
  return rows;
}

/**
 * Has the statement's text depend on a list of names. They are compared as one string, joined by a NUL, which no
 * name can hold.
 */
function decidedList(names: Input<string[]>): string[] {
  return names
    .decide((names) => names.join("\0"))
    .split("\0")
    .filter(Boolean);
}

export function manyRows({ spec, jobs, clauses }: Insertion, linked: LinkedColumns): Rows {
  const [{ tables }, { sortBy }, values] = [spec, clauses, commonValues(spec)];
  for (const [name, { fallback }] of linked) if (fallback) values[name] = fallback;
  const keys = new Set<string>();
  for (const { row } of jobs) for (const key in row) keys.add(key);
  const texts = keys.size > 0 ? jobs.map(({ row }) => JSON.stringify(row)) : [];
  // If the jobs differ only in their payloads, their columns are sent once.
  const alike = texts.every((text) => text === texts[0]);
  const row = alike ? jsonb(jobs[0]?.row) : sql`input.columns`;

  values.payload = sql`input.payload`;
  for (const key of keys) {
    const name = key.replace(/^\+/, "");
    const value =
      name === key
        ? sql`given.${sql.identifier(key)}`
        : plus(tables.now, sql`(${row} ->> ${key}::text)`);
    const otherwise = values[name] ?? (linked.has(key) ? undefined : ownDefault(tables, name));
    values[name] = otherwise
      ? sql`case when ${row} ? ${key}::text then ${value} else ${otherwise} end`
      : value;
  }

  const payloads = sql`${textArray(jobs.map(({ payload }) => payload))}::jsonb[]`;
  let from = alike
    ? sql`unnest(${payloads}) with ordinality as input(payload, n)`
    : sql`unnest(${payloads}, ${textArray(texts)}::jsonb[]) with ordinality as input(payload, columns, n)`;
  let order = sql`input.n`;
  if (sortBy && !alike) {
    values.id = sql`input.job_id`;
    from = sql`(${numbered(tables.jobs, from)}) as input`;
    order = sql`given.${sql.identifier(sortBy)}`;
  }
  if (keys.size > 0) from = sql`${from}, ${given(tables, row)}`;
  return { values, from, order, row: () => row };
}

/** Gives each row of `source` its `job_id` in order, so that the rows can be inserted in another. */
export function numbered(jobs: PgTable, source: SQL): SQL {
  const sequence = sql`(select pg_get_serial_sequence(pg_typeof(null::${jobs})::text, 'id')::regclass)`;
  return sql`select *, nextval(${sequence}) as job_id from ${source} offset 0`;
}

function given({ jobs }: Tables, row: SQL): SQL {
  return sql`jsonb_populate_record(null::${jobs}, ${row}) as given`;
}

/**
 * The default of one of the queue's own columns, for a job that leaves it out while another job in the statement
 * gives it.
 */
function ownDefault(tables: Tables, name: string): SQL | undefined {
  const column = ownColumn(tables, name);
  return column.default === undefined ? undefined : sql`${column.default}`.inlineParams();
}

function ownColumn({ jobs, appColumns }: Tables, name: string): PgColumn {
  const columns: Record<string, PgColumn> = getTableColumns(jobs);
  const isIt = (key: string): boolean => columns[key]?.name === name && !appColumns.has(key);
  return columns[Object.keys(columns).find(isIt) as string] as PgColumn;
}
