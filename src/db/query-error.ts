import { JobsError } from "../errors.js";
import { isObject } from "../options.js";

export const NO_TRANSACTION = "25P01";
export const IN_FAILED_TRANSACTION = "25P02";
export const FOREIGN_KEY_VIOLATION = "23503";
export const UNIQUE_VIOLATION = "23505";
export const DEADLOCK = "40P01";
const LOCK_TIMEOUT = "55P03";
/** The server is a standby, or has been made read-only. */
export const READ_ONLY = "25006";
export const TOO_MANY_CONNECTIONS = "53300";
const STATEMENT_TIMEOUT = "57014";
/** A character that the database's encoding lacks. Its message quotes only the encodings. */
const UNTRANSLATABLE = "22P05";
// Matches quoted text in an error message, whatever the server's language (`lc_messages`).
const QUOTED = /["«»„“].*["«»“”]/s;
const MISSING_TABLE_COLUMN_OR_SCHEMA = ["42P01", "42703", "3F000"];

// The fields of a driver's error that cannot hold a row's values, under each driver's spelling.
const SAFE_FIELDS = ["code", "severity", "schema", "table", "column", "constraint"].flatMap(
  (field) => [field, `${field}_name`],
);

/** Drizzle's wrapper for a failed query, which prints the parameters in its message. */
export function isDrizzleQueryError(error: unknown): error is Error & { query: string } {
  return error instanceof Error && "query" in error && error.message.startsWith("Failed query:");
}

function driverError(error: unknown): unknown {
  const wrapped = isDrizzleQueryError(error) || error instanceof JobsError;
  return wrapped ? (error.cause ?? error) : error;
}

/** An error's code. Bun has one code for all of Postgres's errors, and the SQLSTATE in `errno`. */
export function codeOf(error: unknown): unknown {
  if (!isObject(error)) return undefined;
  return (error.code === "ERR_POSTGRES_SERVER_ERROR" && error.errno) || error.code;
}

/** The SQLSTATE, if Postgres itself raised the error. */
export function sqlState(error: unknown): string | undefined {
  const code = codeOf(driverError(error));
  // Node's own codes, such as EPIPE, can be five letters too; no SQLSTATE starts with E.
  return typeof code === "string" && /^[0-9A-DF-Z][0-9A-Z]{4}$/.test(code) ? code : undefined;
}

/** The name of the constraint that Postgres says was violated. */
export function constraintOf(error: unknown): string | undefined {
  const cause = driverError(error) as { constraint?: string; constraint_name?: string } | undefined;
  return cause?.constraint ?? cause?.constraint_name;
}

export function isLockTimeout(error: unknown): boolean {
  return sqlState(error) === LOCK_TIMEOUT;
}

/** True if Postgres refused a row's data, so that sending the same again cannot help. */
export function isDataError(error: unknown): boolean {
  return /^(22|23|27|44|54|P0)/.test(sqlState(error) ?? "");
}

/** True if a smaller batch may succeed: a row was refused or locked, or there were too many. */
export function mayConcernOneRow(error: unknown): boolean {
  return isDataError(error) || [LOCK_TIMEOUT, STATEMENT_TIMEOUT].includes(sqlState(error) ?? "");
}

/** True if the database was out of reach, shutting down or read-only, whatever the statement. */
export function isOutage(error: unknown): boolean {
  const state = sqlState(error);
  if (state) return /^(08|53300|57P|25P03)/.test(state) || state === READ_ONLY;
  return error instanceof JobsError && error.code === "DATABASE_ERROR";
}

/** The driver's message, less the value that Postgres quotes when it cannot read one. */
export function driverMessage(error: Error): string {
  const state = sqlState(error);
  if (state === UNTRANSLATABLE) return error.message.replace(/(0x[\da-f]{2} ?)+/, "… ");
  if (state?.startsWith("22")) return error.message.replace(QUOTED, '"…"');
  // A refused connection to a host with two addresses has a code and no message.
  return error.message || String((error as { code?: unknown }).code ?? error.name);
}

/** Restates a failed query with no parameter or row in it. `cause.code` stays the SQLSTATE. */
export function databaseError(error: unknown): JobsError {
  if (error instanceof JobsError) return error;

  const original = driverError(error);
  const source = original instanceof Error ? original : new Error(String(original));
  const cause = new Error(driverMessage(source));
  const fields = Object.entries(source);
  Object.assign(cause, Object.fromEntries(fields.filter(([key]) => SAFE_FIELDS.includes(key))));
  const state = sqlState(source);
  if (state) Object.assign(cause, { code: state });

  // A condition on a table that is not in the query has the SQLSTATE of a missing table.
  const notInQuery = (source as { routine?: unknown }).routine === "errorMissingRTE";
  if (MISSING_TABLE_COLUMN_OR_SCHEMA.includes(state ?? "") && !notInQuery) {
    return new JobsError(
      "MISSING_MIGRATION",
      `The database is behind your schema: ${cause.message}. Check that your schema file exports ` +
        "every table from jobTables(), then run `npx drizzle-kit generate` and " +
        "`npx drizzle-jobs migrate` (or `npx drizzle-kit push`).",
      { cause },
    );
  }
  return new JobsError("DATABASE_ERROR", `A job queue query failed: ${cause.message}`, { cause });
}
