// Each batch travels as one text parameter: the statement's text never changes, no parameter
// limit applies, and no driver gets to apply its own encoding.
import { type SQL, sql } from "drizzle-orm";

export function jsonb(value: unknown): SQL {
  return sql`${JSON.stringify(value)}::text::jsonb`;
}

/**
 * An array of values that need no quoting. The subquery hides its length from the planner, which
 * would otherwise read a whole table in order to join a thousand ids to it.
 */
export function array(type: "bigint" | "uuid", values: readonly (number | string)[]): SQL {
  return sql`(select ${`{${values.join(",")}}`}::text::${sql.raw(type)}[])`;
}

/** A `text[]` of strings with no line break, such as JSON or job names. "" becomes NULL. */
export function lines(values: readonly string[]): SQL {
  return sql`(select string_to_array(${values.join("\n")}::text, chr(10), ''))`;
}

export function plus(time: SQL, ms: number | SQL): SQL {
  return sql`${time} + ${ms}::float8 * interval '1 millisecond'`;
}

/**
 * Equality, spelt as a range. If statistics say that most rows share one value, `=` makes the
 * planner scan the table in the hope of an early match, and the rarer values pay for that.
 */
export function exactly(column: SQL, value: SQL): SQL {
  return sql`${column} between ${value} and ${value}`;
}

/**
 * `value in (query)`, spelt so that it stays one hash lookup. As a join between two CTEs that the
 * planner takes for a few rows each, it would compare every row with every other.
 */
export function among(value: SQL, query: SQL): SQL {
  return sql`((${value} in (${query})) is true)`;
}

/**
 * A FROM item of one row, which the planner takes for a thousand. Beside a table that is read
 * with ORDER BY and LIMIT, it makes a sort look so costly that the index is always walked.
 * Otherwise statistics from a quiet hour can have every claim fetch and sort a whole backlog.
 */
export const NO_SORT: SQL = sql`generate_series(1, (select 1)) as no_sort`;
