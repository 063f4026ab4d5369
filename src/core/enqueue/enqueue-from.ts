import { Column, is, isSQLWrapper, SQL, sql } from "drizzle-orm";
import { columnName } from "../../db/columns/app-columns.js";
import { columnAsJson } from "../../db/columns/column-json.js";
import { checkHandle, type Handle } from "../../db/handle.js";
import { jsonb, plus } from "../../db/sql/params.js";
import { splitCtes } from "../../db/sql/select.js";
import { JobsError } from "../../errors.js";
import { checkKeys, describe, invalid, isObject } from "../../options.js";
import { formatPath } from "../../payloads/json.js";
import type { EnqueueFromOptions } from "../../types/enqueue.js";
import { ENQUEUE_OPTIONS } from "../define/spec.js";
import type { InsertFrom, Spec } from "../hooks.js";
import { insertFrom } from "./insert-from.js";
import { requiredColumns } from "./link.js";
import { rowFromOptions } from "./options.js";
import { RowChecks } from "./row-checks.js";

const FIELDS = ["payload", "link", "runAt", "priority"];

/** A selected field, and the column of the subquery that holds it. */
interface Field {
  selected: unknown;
  column: SQL;
}

type Selection = Record<string, Field | Map<string, Field> | undefined>;

/** Adds one job for each row of a Drizzle select. The rows never leave the database. */
export async function enqueueFrom(
  spec: Spec,
  tx: Handle,
  query: unknown,
  options: EnqueueFromOptions = {},
): Promise<number> {
  const where = `enqueueFrom of "${spec.name}"`;
  checkHandle(where, tx);
  checkKeys(where, options, ENQUEUE_OPTIONS);
  const fields = isObject(query) && isObject(query._) ? query._.selectedFields : undefined;
  if (!isSQLWrapper(query) || !isObject(fields)) {
    throw invalid(`${where}: the query`, "a Drizzle select that has not been awaited", query);
  }

  const wrappers = spec.tables.features.flatMap((feature) => feature.insertFrom ?? []);
  const featureFields = wrappers.flatMap(({ field }) => field ?? []);
  const { selection, names } = readSelection(where, fields, [...FIELDS, ...featureFields]);
  const checks = new RowChecks(where);
  const values = Object.fromEntries([
    ["payload", payloadOf(where, checks, selection.payload)],
    ...linksOf(where, spec, tx, selection.link),
    ...optionsOf(where, checks, spec, selection, options),
  ]);

  const send = wrappers.reduceRight<InsertFrom>(
    (next, { wrap }) =>
      (insertion) =>
        wrap(insertion, next),
    (insertion) => insertFrom(insertion).catch(checks.explain),
  );
  const { ctes, select } = splitCtes(query);
  return send({
    spec,
    db: tx,
    appCtes: ctes,
    // The columns are renamed by position, since a select may give two of them the same name.
    source: sql`(${select}) as source(${sql.raw(names.join(", "))})`,
    fields: Object.fromEntries(
      featureFields.map((key) => [key, (selection[key] as Field)?.column]),
    ),
    values,
    clauses: { ctes: [], conditions: [] },
  });
}

function readSelection(
  where: string,
  fields: Record<string, unknown>,
  known: string[],
): { selection: Selection; names: string[] } {
  const names: string[] = [];
  const fieldOf = (selected: unknown): Field => {
    if (!isSingle(selected)) {
      throw new JobsError(
        "INVALID_OPTION",
        `${where}: select only columns and sql\`\` values inside payload and link.`,
      );
    }
    const name = `c${names.length}`;
    names.push(name);
    return { selected, column: sql.raw(`source.${name}`) };
  };

  const selection: Selection = {};
  for (const [key, selected] of Object.entries(fields)) {
    if (!known.includes(key)) {
      throw new JobsError(
        "INVALID_OPTION",
        `${where}: the select has the field ${describe(key)}. Select { payload: { … } }, and any of ${known.slice(1).join(", ")}.`,
      );
    }
    const nested = (key === "payload" || key === "link") && !isSingle(selected);
    selection[key] = nested
      ? new Map(Object.entries(selected as object).map(([name, inner]) => [name, fieldOf(inner)]))
      : fieldOf(selected);
  }
  return { selection, names };
}

function isSingle(selected: unknown): boolean {
  return is(selected, Column) || is(selected, SQL) || is(selected, SQL.Aliased);
}

function payloadOf(where: string, checks: RowChecks, payload: Selection[string]): SQL {
  if (!payload)
    throw new JobsError("INVALID_PAYLOAD", `${where}: the select needs a \`payload\` field.`);
  const json = (field: Field, path: string[]): SQL => {
    const reason = `${formatPath("payload", path)} is not a finite number`;
    const value = sql`to_jsonb(${asInJson(where, field)})`;
    return checks.unless(isNotFinite(field), "INVALID_PAYLOAD", reason, value);
  };
  if (!(payload instanceof Map)) return sql`coalesce(${json(payload, [])}, 'null')`;
  const members = [...payload].map(
    ([key, field]) => sql`jsonb_build_object(${key}::text, ${json(field, [key])})`,
  );
  return sql.join([sql`'{}'::jsonb`, ...members], sql` || `);
}

// Postgres would write NaN or an infinity into JSON as text.
function isNotFinite({ selected, column }: Field): SQL | undefined {
  if (is(selected, Column) && !selected.dataType.startsWith("number")) return undefined;
  return sql`pg_typeof(${column}) in ('real'::regtype, 'float8'::regtype, 'numeric'::regtype)
    and ${column}::text in ('NaN', 'Infinity', '-Infinity')`;
}

function asInJson(where: string, { selected, column }: Field): SQL {
  if (!is(selected, Column)) return column;
  const json = columnAsJson(selected, column);
  if (json) return json;
  throw new JobsError(
    "INVALID_PAYLOAD",
    `${where}: a ${selected.getSQLType()} column has no JSON form. Convert it with sql\`\`.`,
  );
}

function linksOf(where: string, spec: Spec, tx: Handle, link: Selection[string]): [string, SQL][] {
  const refuse = (reason: string): JobsError =>
    new JobsError("INVALID_LINK", `${where}: ${reason}`);
  const { appColumns } = spec.tables;
  if (spec.link && !link) {
    throw refuse(
      "a `link` function cannot run in SQL, so select the columns too: { payload, link: { … } }.",
    );
  }
  if (link && !(link instanceof Map)) throw refuse("`link` must be an object of columns.");
  const given = link ?? new Map<string, Field>();

  // SQL cannot call a `$defaultFn` either, so the select has to give those columns as well.
  const computed = [...appColumns].filter(([, column]) => column.defaultFn).map(([key]) => key);
  const missing = [...requiredColumns(spec.tables), ...computed].filter((key) => !given.has(key));
  if (missing.length > 0)
    throw refuse(`the select's link gives no value for ${missing.join(", ")}.`);

  return [...given].map(([key, field]) => {
    const column = appColumns.get(key);
    if (!column)
      throw refuse(`the link's ${describe(key)} is not among the columns given to jobTables.`);
    return [columnName(tx, column), field.column];
  });
}

function optionsOf(
  where: string,
  checks: RowChecks,
  spec: Spec,
  selection: Selection,
  options: EnqueueFromOptions,
): [string, SQL][] {
  const { now, begun } = spec.tables;
  const selected = (key: string): SQL => (selection[key] as Field | undefined)?.column ?? sql`null`;
  const row = rowFromOptions(where, spec, options);
  const runAt = row["+run_at"]
    ? plus(now, row["+run_at"] as number)
    : row.run_at
      ? sql`${row.run_at}::text::timestamptz`
      : begun;
  // A cast to int would round a fraction.
  const priority = checks.unless(
    selection.priority && sql`${selected("priority")}::numeric % 1 <> 0`,
    "INVALID_OPTION",
    "priority is not a whole number",
    sql`${selected("priority")}::int`,
  );

  return [
    ["created_at", begun],
    ["run_at", sql`coalesce(${asInstant(selected("runAt"))}, ${runAt})`],
    ["priority", sql`coalesce(${priority}, ${row.priority ?? 0}::int)`],
    ["max_attempts", sql`${row.max_attempts ?? null}::int`],
    ["dj_options", row.dj_options ? jsonb(row.dj_options) : sql`null`],
  ];
}

// Drizzle reads a time with no zone as UTC, where a cast would take the session's zone.
function asInstant(time: SQL): SQL {
  return sql`case when pg_typeof(${time}) in ('timestamp'::regtype, 'date'::regtype)
    then ${time}::timestamp at time zone 'UTC' else ${time}::timestamptz end`;
}
