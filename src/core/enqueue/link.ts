// A link is a job's values for the app's own columns on `jobs`, such as the id of an order. The enqueue is raw
// SQL, so this file does what Drizzle's insert would: it applies defaults, and encodes and checks each value.

import { is, SQL, sql } from "drizzle-orm";
import type { PgColumn } from "drizzle-orm/pg-core";
import { columnName, runtimeDefault, toColumnJson } from "../../db/columns/app-columns.js";
import type { Handle } from "../../db/handle.js";
import { JobsError } from "../../errors.js";
import { describe, isObject } from "../../options.js";
import { formatPath, NotJson, toJson } from "../../payloads/json.js";
import { LOST_DIGITS, mayHaveLostDigits } from "../../payloads/long-numbers.js";
import type { Tables } from "../../schema/tables.js";
import type { Spec } from "../hooks.js";

/**
 * The app's columns that some job of an enqueue fills, by SQL name. `fallback` is the value for the jobs that do
 * not.
 */
export type LinkedColumns = Map<string, { column: PgColumn; fallback: SQL | undefined }>;

export function requiredColumns({ appColumns }: Tables): string[] {
  return [...appColumns].filter(([, column]) => isRequired(column)).map(([key]) => key);
}

function isRequired(column: PgColumn): boolean {
  return column.notNull && !column.hasDefault && !column.generated;
}

/** Fills the app's columns for the jobs of one enqueue. */
export class Linker {
  readonly #spec: Spec;
  readonly #columns: {
    key: string;
    column: PgColumn;
    name: string;
    used: boolean;
    fallback?: SQL;
  }[];

  constructor(spec: Spec, handle: Handle) {
    this.#spec = spec;
    this.#columns = [...spec.tables.appColumns].map(([key, column]) => ({
      key,
      column,
      name: columnName(handle, column),
      used: false,
    }));
  }

  /** The columns that some job gave a value for. Postgres fills the others. */
  get used(): LinkedColumns {
    const linked: LinkedColumns = new Map();
    for (const { name, column, used, fallback } of this.#columns) {
      if (used) linked.set(name, { column, fallback: fallback ?? sqlDefault(column, name) });
    }
    return linked;
  }

  /** Adds one job's values to `row`, under their SQL names. */
  fill(row: Record<string, unknown>, payload: unknown): void {
    const given = this.#given(payload);
    for (const entry of this.#columns) {
      const { key, column } = entry;
      const value = given[key] === undefined ? runtimeDefault(column) : given[key];
      if ((value === undefined && isRequired(column)) || (value === null && column.notNull)) {
        throw this.#refusal(`gave no value for the required column ${key}.`);
      }
      if (value === undefined) continue;
      if (column.generated || column.generatedIdentity?.type === "always") {
        throw this.#refusal(`gave a value for ${key}, which Postgres generates.`);
      }

      entry.used = true;
      if (given[key] === undefined && is(value, SQL)) entry.fallback = value;
      else row[entry.name] = this.#encode(key, column, value);
    }
  }

  #given(payload: unknown): Record<string, unknown> {
    const { link, tables } = this.#spec;
    const given = link ? link(payload) : {};
    if (!isObject(given) || given instanceof Promise) {
      throw this.#refusal("must return an object of column values, and cannot be async.");
    }
    for (const key of Object.keys(given)) {
      if (tables.appColumns.has(key)) continue;
      const known = [...tables.appColumns.keys()].join(", ") || "none";
      throw this.#refusal(
        `returned ${describe(key)}, which is not among the columns given to jobTables (${known}).`,
      );
    }
    return given;
  }

  #encode(key: string, column: PgColumn, value: unknown): unknown {
    if (mayHaveLostDigits(value) && !/^(real|double|json|vector)/.test(column.getSQLType())) {
      throw this.#refusal(`gave a value that cannot be stored: ${key} ${LOST_DIGITS}.`);
    }
    try {
      const encoded = toColumnJson(column, value);
      toJson(encoded, this.#spec.maxPayloadBytes);
      if (value === null || Array.isArray(value) || fits(column, encoded)) return encoded;
    } catch (error) {
      // Anything else came from the column's own encoder, and may quote the value.
      if (error instanceof NotJson) {
        const path = formatPath(key, error.path);
        throw this.#refusal(`gave a value that cannot be stored: ${path} ${error.message}.`);
      }
    }
    throw this.#refusal(
      `gave a value for ${key} that does not fit its type, ${column.getSQLType()}.`,
    );
  }

  #refusal(reason: string): JobsError {
    return new JobsError("INVALID_LINK", `The link of job "${this.#spec.name}" ${reason}`);
  }
}

const INTEGER_BITS: Record<string, number> = { smallint: 16, integer: 32, bigint: 64 };

/**
 * Checks the types that keys have. Postgres would refuse these values too, but at the cost of the
 * caller's transaction, and it would store an object in a text column as its JSON.
 */
function fits(column: PgColumn, value: unknown): boolean {
  const type = column.getSQLType();
  const bits = INTEGER_BITS[type];
  if (bits) {
    const whole = /^[+-]?\d+$/.test(String(value)) ? BigInt(String(value)) : undefined;
    return whole !== undefined && BigInt.asIntN(bits, whole) === whole;
  }
  if (type === "uuid") return /^\{?([\da-f]{4}-?){8}\}?$/i.test(String(value));
  if (column.enumValues?.length) return column.enumValues.includes(value as string);

  const [isText, length] = /^(?:text|(?:var)?char(?:\((\d+)\))?)$/.exec(type) ?? [];
  if (!isText) return true;
  return !isObject(value) && (!length || [...String(value)].length <= Number(length));
}

function sqlDefault(column: PgColumn, name: string): SQL | undefined {
  if (column.generatedIdentity || /^(small|big)?serial$/.test(column.getSQLType())) {
    const table = sql`pg_typeof(null::${column.table})::text`;
    return sql`nextval(pg_get_serial_sequence(${table}, ${name}::text))`;
  }
  if (column.default === undefined) return undefined;
  return is(column.default, SQL) ? column.default : sql`${sql.param(column.default, column)}`;
}
