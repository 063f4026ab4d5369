// The rules for prepared statements, which pg-prepared.ts and postgres-js-prepared.ts apply.
//
// Parsing and planning take most of the time of a small statement, so a worker has Postgres keep the plans
// of the statements that it repeats. Nothing may depend on such a plan being there. So only the worker's
// own statements are prepared, never behind a pooler, and one that `DISCARD ALL` or a migration has
// invalidated is sent again.
import { sqlState } from "../query-error.js";

/**
 * Runs before each prepared statement, in the same transaction. A kept plan outlives the table size that it
 * was made for, and with these settings a plan made for an empty table is the one that a full table needs.
 * The settings end with the transaction, so the app never sees them.
 */
export const PLAN_SETTINGS = `select where concat(set_config('plan_cache_mode', 'force_generic_plan', true),
  set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true), set_config('jit', 'off', true)) = ''`;

/**
 * A statement that has taken this many milliseconds is planned afresh the next time. Planning costs little
 * beside such a run, and a plan that no longer suits the table is then not used again and again.
 */
export const SLOW_RUN = 25;

/** A pooler invents the pid that it reports at login, so comparing that with the real one detects it. */
export const BACKEND_PID = "select pg_backend_pid() as pid";

/** True of an error that may mean that a prepared statement is gone, or that a migration has changed its types. */
export function mayBeInvalidated(error: unknown): boolean {
  return /^(26|0A|42)/.test(sqlState(error) ?? "");
}
