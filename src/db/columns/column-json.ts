import { type Column, type SQL, sql } from "drizzle-orm";

/** Drizzle reads these into tuples, objects or buffers, which Postgres would write as text. */
const DECODED_BY_DRIZZLE = /^(point|line|geometry|vector|halfvec|bytea)\b/;

const ISO_FORMAT: SQL = sql`'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"'`;

/**
 * `value`, of this column's type, as `JSON.stringify` would write what Drizzle reads from it.
 * A bigint becomes text. Gives undefined for a type that has no such form in SQL.
 */
export function columnAsJson(column: Column, value: SQL): SQL | undefined {
  const { element, dimensions } = arrayShape(column);
  if (DECODED_BY_DRIZZLE.test(element.getSQLType())) return undefined;
  const convert = conversion(element);
  if (!convert) return value;
  return dimensions === 0 ? convert(value) : mapArray(sql`to_jsonb(${value})`, dimensions, convert);
}

// Drizzle 0.45 nests one column in another. On 1.0 a column counts its own dimensions.
export function arrayShape(column: Column): { element: Column; dimensions: number } {
  const { baseColumn, dimensions = 0 } = column as { baseColumn?: Column; dimensions?: number };
  if (!baseColumn) return { element: column, dimensions };
  const inner = arrayShape(baseColumn);
  return { ...inner, dimensions: inner.dimensions + 1 };
}

// Drizzle 0.45 says "date" and "string"; 1.0 says "object date" and "string numeric".
function conversion(column: Column): ((value: SQL) => SQL) | undefined {
  if (/^(object )?date$/.test(column.dataType)) {
    return column.getSQLType().includes("with time zone")
      ? (value) => sql`to_char(${value}::timestamptz at time zone 'UTC', ${ISO_FORMAT})`
      : (value) => sql`to_char(${value}::timestamp, ${ISO_FORMAT})`;
  }
  if (/^(string|bigint)/.test(column.dataType)) {
    // This uses `concat`, because a cast adds a mask to an inet and trims a char(n).
    return (value) => sql`case when ${value} is not null then concat(${value}) end`;
  }
  return column.dataType.startsWith("number") ? (value) => sql`${value}::text::numeric` : undefined;
}

function mapArray(json: SQL, depth: number, convert: (value: SQL) => SQL): SQL {
  if (depth === 0) return convert(sql`(${json} #>> '{}')`);
  const level = sql.raw(`level${depth}`);
  return sql`case when jsonb_typeof(${json}) = 'array' then to_jsonb(array(
    select ${mapArray(sql`${level}.item`, depth - 1, convert)}
    from jsonb_array_elements(${json}) with ordinality as ${level}(item, n)
    order by ${level}.n
  )) end`;
}
