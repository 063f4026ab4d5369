// How the admin reads: each statement answers with JSON, which every driver returns the same way.
import { type SQL, sql } from "drizzle-orm";
import { executeJson } from "../db/execute.js";
import type { Handle } from "../db/handle.js";

/**
 * Runs a query and gives its rows, with Postgres's JIT compiler kept out of it. Compiling would
 * take most of a second, for a query that runs in ten milliseconds.
 *
 * Postgres compiles when the estimated cost is high, and `set local jit = off` would need a
 * transaction, which some drivers lack. So the estimate is lowered: the first branch is expected
 * to give a billion rows, which makes `limit 1` look nearly free. In fact it gives none.
 */
export function readRows<Row>(db: Handle, query: SQL): Promise<Row[]> {
  return executeJson(
    db,
    sql`
      select null::text as json from generate_series(1, 1000000000) where (select false)
      union all
      (select json from (select ${rowsOf(query)}::text as json offset 0) as answer)
      limit 1`,
  );
}

/** The same for a query that always has one row. */
export async function readRow<Row>(db: Handle, query: SQL): Promise<Row> {
  const [row] = await readRows<Row>(db, query);
  return row as Row;
}

/** The rows of a query as one JSON array, in their order. */
export function rowsOf(query: SQL): SQL {
  return sql`to_json(array(select to_json(found) from (${query}) as found))`;
}

/** A timestamp as milliseconds since 1970, or an interval as milliseconds. */
export function ms(time: SQL): SQL {
  return sql`1000 * date_part('epoch', ${time})`;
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
