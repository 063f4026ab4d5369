// Helpers for the admin's queries. Each statement returns its rows as one JSON text, because every
// driver returns that in the same way.

import { type SQL, sql } from "drizzle-orm";
import { executeJson } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import { seemingCheap } from "../db/sql/planner.js";

/** Runs a query and gives its rows. */
export function readRows<Row>(db: Handle, query: SQL): Promise<Row[]> {
  return executeJson(db, seemingCheap(sql`${rowsOf(query)}::text`, sql`text`, sql`json`));
}

/** Runs a query that always has one row, and returns that row. */
export async function readRow<Row>(db: Handle, query: SQL): Promise<Row> {
  const [row] = await readRows<Row>(db, query);
  return row as Row;
}

/** The rows of a query as one JSON array, in their order. */
export function rowsOf(query: SQL): SQL {
  return sql`to_json(array(select to_json(found) from (${query}) as found))`;
}

/**
 * A text column, spelt so that no plain index on it applies. It is for a query that has a better
 * index to use, such as the primary key: see db/sql/planner.ts.
 */
export function unindexed(column: SQL): SQL {
  return sql`(${column} || '')`;
}

export function timeAt(ms: number): SQL {
  return sql`to_timestamp(${ms}::float8 / 1000)`;
}

/** Milliseconds since 1970. An infinite time arrives as text, since JSON has no such number. */
type Time = number | string;

// A field that holds a time is known by its name.
type TimeField = "now" | `${string}At` | `${string}Until`;
const TIME_FIELD = /^now$|(At|Until)$/;

/** One of the public types as a query gives it, with its times not yet turned into Dates. */
export type Raw<Value> = {
  [Field in keyof Value]: Field extends TimeField
    ? Time | Exclude<Value[Field], Date>
    : Value[Field];
};

export function withDates<Value>(row: Raw<Value>): Value {
  const fields = Object.entries(row).map(([field, value]) => [
    field,
    TIME_FIELD.test(field) && value !== null ? toDate(value as Time) : value,
  ]);
  return Object.fromEntries(fields);
}

const LAST_DATE = 8.64e15;

/** Postgres's infinite times become the first and the last that a Date can hold. */
export function toDate(time: Time): Date {
  return new Date(Math.max(-LAST_DATE, Math.min(Number(time), LAST_DATE)));
}
