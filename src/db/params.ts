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
