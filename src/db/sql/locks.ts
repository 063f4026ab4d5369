import { type SQL, sql } from "drizzle-orm";

/** How soon a write whose row another transaction had locked is tried again, in milliseconds. */
export const LOCKED_RETRY = 100;

/** What a statement does about a row that another transaction has locked. */
export type OnLock = "skip" | "wait";

/** NO KEY UPDATE, unlike UPDATE, can take a row that a foreign-key check holds. */
export function lockClause(onLock: OnLock): SQL {
  return onLock === "skip" ? sql`for no key update skip locked` : sql`for no key update`;
}

/**
 * A condition that is always true, and has the statement fail if it then waits longer than `ms` for
 * a lock. Postgres looks for deadlocks only after a second, so a background statement that gives up
 * well before that never gets an app's transaction killed. The setting lasts until the transaction
 * ends, so this is only for a statement that runs by itself.
 */
export function waitingAtMost(ms: number): SQL {
  return sql`(select set_config('lock_timeout', ${String(ms)}::text, true)) is not null`;
}
