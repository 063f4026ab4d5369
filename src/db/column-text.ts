// One of the app's columns through a raw statement, which only text survives on every driver.
import { type Column, type SQL, sql } from "drizzle-orm";
import { arrayShape, columnAsJson } from "./column-json.js";

export interface ColumnText {
  /** The column's value as text. */
  select: SQL;
  /** Makes of that text what a Drizzle select would give. */
  read(text: string): unknown;
}

/** The types that drivers give to a custom column's `fromDriver` as something other than text. */
const PARSED_BY_DRIVERS =
  /^(jsonb?|bool(ean)?|(small)?int[24]?|integer|real|float[48]|double precision)$/;

/** `name` is how the statement refers to the column. */
export function columnText(column: Column, name: SQL): ColumnText {
  const { element, dimensions } = arrayShape(column);
  const type = element.getSQLType().replace(/\[.*/, "");
  if (dimensions === 0 && element.dataType.startsWith("number"))
    return { select: sql`${name}::text`, read: Number };

  const isCustom = element.columnType === "PgCustomColumn";
  const asText = type === "bytea" || (isCustom && !PARSED_BY_DRIVERS.test(type));
  const value = asText
    ? sql`${name}::${sql.raw(dimensions > 0 ? "text[]" : "text")}`
    : columnAsJson(column, name);
  const revive = (json: unknown, depth: number): unknown => {
    if (json === null) return null;
    if (depth > 0) return (json as unknown[]).map((item) => revive(item, depth - 1));
    const raw = type === "bytea" ? Buffer.from((json as string).slice(2), "hex") : json;
    if (isCustom) return element.mapFromDriverValue(raw);
    if (/^(object )?date$/.test(element.dataType)) return new Date(raw as string);
    return element.dataType.startsWith("bigint") ? BigInt(raw as string) : raw;
  };
  return {
    select: sql`to_json(${value})::text`,
    read: (text) => revive(JSON.parse(text), dimensions),
  };
}
