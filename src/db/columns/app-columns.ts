import { type SQL, sql } from "drizzle-orm";
import type { PgColumn } from "drizzle-orm/pg-core";
import { eachHas } from "../../each-has.js";
import { type Handle, primaryOf } from "../handle.js";
import type { Input } from "../sql/built-once.js";
import { arrayShape } from "./column-json.js";

interface Selects {
  select(fields: { column: PgColumn }): { from(table: unknown): { toSQL(): { sql: string } } };
}

const namesOf = eachHas((_dialect: object) => new Map<PgColumn, string>());

/** A column's bare SQL name. On Drizzle 0.45 only the handle knows it, because of `casing`. */
export function columnName(handle: Handle, column: PgColumn): string {
  const primary = primaryOf(handle);
  const names = namesOf(primary.dialect ?? primary);
  let name = names.get(column);
  if (!name) {
    const query = (primary as unknown as Selects).select({ column }).from(column.table).toSQL();
    name = firstIdentifier(query.sql);
    names.set(column, name);
  }
  return name;
}

function firstIdentifier(query: string): string {
  const [, quoted = ""] = /"((?:[^"]|"")+)"/.exec(query) ?? [];
  return quoted.replaceAll('""', '"');
}

/** What Drizzle's own insert would use for a column that is left out. Raw SQL skips it. */
export function runtimeDefault(column: PgColumn): unknown {
  if (column.defaultFn) return column.defaultFn();
  return column.default === undefined ? column.onUpdateFn?.() : undefined;
}

/** A column's value in the JSON form that Postgres reads back into the column's own type. */
export function toColumnJson(column: PgColumn, value: unknown): unknown {
  if (value === null) return null;
  if (!/^jsonb?$/.test(column.getSQLType())) return plain(column.mapToDriverValue(value));

  // Drizzle 1.0 gives an array column the type of its elements, and may encode through a codec.
  const { dimensions = 0, codec } = column as { dimensions?: number; codec?: string };
  const custom = column.columnType === "PgCustomColumn";
  const read = (item: unknown): unknown =>
    custom && !codec && typeof item === "string" ? JSON.parse(item) : item;
  const mapped = custom ? column.mapToDriverValue(value) : value;
  return dimensions === 0 ? read(mapped) : jsonArrayLiteral(mapped, dimensions, read);
}

const TEXT_TYPE = /^(text|varchar(\(\d+\))?)$/;
const OTHER_PLAIN_TYPE = /^(uuid|boolean|integer|(small|big)int|timestamp with time zone)$/;

/** A value from `toColumnJson` as a parameter of its own, if its column has one of the usual types. */
export function asParameter(column: PgColumn, value: Input<unknown>): SQL | undefined {
  if (arrayShape(column).dimensions > 0) return undefined;
  const type = column.getSQLType();
  if (type === "jsonb")
    return sql`${value.map((json) => (json === null ? null : JSON.stringify(json)))}::text::jsonb`;
  if (!value.decide((it) => typeof it === "string" || it === true || Number.isSafeInteger(it)))
    return undefined;
  // Text gets no cast, as in Drizzle's own inserts, since a migration may have made the column a uuid or
  // an enum.
  if (TEXT_TYPE.test(type)) return sql`${value.map(String)}`;
  return OTHER_PLAIN_TYPE.test(type)
    ? sql`${value.map(String)}::text::${sql.raw(type)}`
    : undefined;
}

// In a JSON array, Postgres would take an element that is an array for one more dimension.
function jsonArrayLiteral(value: unknown, depth: number, read: (item: unknown) => unknown): string {
  if (value === null) return "null";
  if (depth === 0) return JSON.stringify(JSON.stringify(read(value)));
  return `{${(value as unknown[]).map((item) => jsonArrayLiteral(item, depth - 1, read)).join()}}`;
}

function plain(value: unknown): unknown {
  if (typeof value === "bigint") return value.toString();
  if (value instanceof Uint8Array) return `\\x${Buffer.from(value).toString("hex")}`;
  return Array.isArray(value) ? value.map(plain) : value;
}
