// Helpers for parameters. A batch of values travels as one text parameter, so that the statement's text
// never changes, no limit on the number of parameters applies, and no driver applies an encoding of its
// own.
import { type Name, type SQL, StringChunk, sql } from "drizzle-orm";
import { type Given, mapped } from "./built-once.js";

export function jsonb(value: unknown): SQL {
  return sql`${mapped(value, (value) => JSON.stringify(value))}::text::jsonb`;
}

type Plain = readonly (number | string)[];

/**
 * An array of values that need no quoting. The subquery hides its length from the planner, which
 * would otherwise read a whole table in order to join a thousand ids to it.
 */
export function array(type: "bigint" | "uuid", values: Given<Plain>): SQL {
  return sql`(select ${mapped(values, (values) => `{${values.join(",")}}`)}::text::${sql.raw(type)}[])`;
}

/** Gives `any(…)` of these ids, to be written after `id =`. */
export function anyOf(ids: Given<Plain>): SQL {
  return sql`any(${array("bigint", ids)}::bigint[])`;
}

/** A `text[]` of strings with no line break, such as JSON or job names. "" becomes NULL. */
export function textArray(values: Given<readonly string[]>): SQL {
  const lines = mapped(values, (values) => values.join("\n"));
  return sql`(select string_to_array(${lines}::text, chr(10), ''))`;
}

export function plus(time: SQL, ms: Given<number> | SQL): SQL {
  return sql`${time} + ${ms}::float8 * interval '1 millisecond'`;
}

/** A time as milliseconds since 1970, or an interval as milliseconds. */
export function millis(time: SQL): SQL {
  return sql`1000 * date_part('epoch', ${time})`;
}

const COMMA = new StringChunk(", ");

export function list(items: readonly (SQL | Name)[]): SQL {
  return sql.join([...items], COMMA);
}

/** More items for a list, each with a comma before it. */
export function andAlso(items: readonly SQL[]): SQL {
  return sql.join(items.map((item) => sql`, ${item}`));
}

/** True if any of the conditions is, and false if there are none. */
export function anyHolds(conditions: readonly SQL[]): SQL {
  return sql`(${sql.join([sql`false`, ...conditions], sql` or `)})`;
}

/** JSON with every character beyond ASCII escaped, which a database of any encoding accepts. */
export function asciiJson(value: unknown): string {
  const escaped = (unit: string): string =>
    `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  // Backslashes are escaped too, so that every `\u` in the text starts an escape.
  return JSON.stringify(value).replace(/\\\\|[\u0080-\uffff]/g, (match) => escaped(match));
}

/**
 * Reads the text from `asciiJson` as jsonb. A database that is not UTF-8 keeps the escapes as plain
 * text.
 */
export function fromAsciiJson(text: SQL): SQL {
  return sql`(case when getdatabaseencoding() = 'UTF8' then ${text}
    else regexp_replace(${text}, ${String.raw`\\u(?!00[0-7])`}::text, ${String.raw`\\\\u`}::text, 'g')
  end)::jsonb`;
}

/** A string as an SQL literal, which means the same under either setting of `standard_conforming_strings`. */
export function literal(text: string): string {
  // A NUL would end the statement's text. As an escape it is refused, as it is in a parameter.
  return `E'${text.replace(/['\\]/g, "$&$&").replaceAll("\0", "\\000")}'`;
}
