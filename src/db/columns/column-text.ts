// Reads one of the app's columns in a raw statement. The value travels as text, the only form that every
// driver leaves alone.
//
// Every claim runs this SQL, so no stored value may make it fail. The SQL therefore only prints the
// value, and all that depends on the value happens in JavaScript.
import { type Column, type SQL, sql } from "drizzle-orm";
import { arrayShape } from "./column-json.js";

export interface ColumnText {
  /** The column's value as text. */
  select: SQL;
  /** Makes of that text what a Drizzle select would give. */
  read(text: string): unknown;
  /** True if `read` can throw: in the app's own decoder, or for a fraction that is to be a bigint. */
  mayThrow: boolean;
}

type Parse = (text: string) => unknown;

/** Drizzle 0.45 says "date", and 1.0 says "object date". */
const IS_DATE = /^(object )?date$/;

/** The SQL types that drivers give as something other than text. */
const DRIVER_PARSERS: [RegExp, Parse][] = [
  [/^bool(ean)?$/i, (text) => text === "t"],
  [/^((small)?(int|serial)[24]?|integer|real|float[48]?|double precision)$/i, Number],
  [/^jsonb?$/i, JSON.parse],
  [/^bytea$/i, toBytes],
];

/** `name` is how the statement refers to the column. */
export function columnText(column: Column, name: SQL): ColumnText {
  const { element, dimensions } = arrayShape(column);
  const type = element.getSQLType();
  const isCustom = element.columnType === "PgCustomColumn";
  const isDate = IS_DATE.test(element.dataType);
  const asJson = isDate || dimensions > 0 || (isCustom && type.endsWith("]"));

  // This uses `concat`, because a cast adds a mask to an inet and trims a char(n). JSON has dates in ISO
  // form under any DateStyle. `num_nulls` is used because IS NOT NULL is false of a composite value with
  // a null field.
  const printed = sql`concat(${name})`;
  const text = asJson ? sql`to_json(${isDate ? name : sql`${printed}::text[]`})::text` : printed;

  const parse = parserOf(element);
  // Postgres does not hold an array to its declared dimensions.
  const parseAll = (value: unknown): unknown =>
    Array.isArray(value) ? value.map(parseAll) : value === null ? null : parse(value as string);
  const read: Parse = asJson ? (json) => parseAll(JSON.parse(json)) : parse;
  return {
    select: sql`case when num_nulls(${name}) = 0 then ${text} end`,
    read: isCustom ? (stored) => column.mapFromDriverValue(read(stored)) : read,
    mayThrow: isCustom || (parse === BigInt && type.startsWith("numeric")),
  };
}

function parserOf(column: Column): Parse {
  const { dataType } = column;
  const type = column.getSQLType().replace(/\s*\[.*/, "");
  if (dataType.startsWith("string")) return String;
  if (dataType.startsWith("number")) return Number;
  if (dataType.startsWith("bigint")) return BigInt;
  if (IS_DATE.test(dataType)) {
    // Drizzle reads a time with no zone as UTC, which is how `Date` reads a bare day.
    const zone = type === "date" || type.includes("with time zone") ? "" : "Z";
    return (text) => new Date(text + zone);
  }
  return DRIVER_PARSERS.find(([types]) => types.test(type))?.[1] ?? String;
}

// Postgres prints a bytea in hex, or with octal escapes under `bytea_output = escape`.
function toBytes(text: string): Uint8Array {
  if (text.startsWith("\\x")) return Buffer.from(text.slice(2), "hex");
  const byte = (_: string, code: string): string =>
    code === "\\" ? code : String.fromCharCode(Number.parseInt(code, 8));
  return Buffer.from(text.replace(/\\(\\|\d{3})/g, byte), "latin1");
}
