import { type SQL, type SQLWrapper, sql } from "drizzle-orm";
import { sleep } from "./deadline.js";
import { driverOf } from "./drivers/detect.js";
import { clientOf, type Handle, isTransaction, primaryOf } from "./handle.js";
import { DEADLOCK, databaseError, IN_FAILED_TRANSACTION, sqlState } from "./query-error.js";

const SERIALIZATION_FAILURE = "40001";
const MAX_TRIES = 50;

/**
 * Runs one statement and gives its rows. Only text, int4, float8 and boolean read the same on
 * every driver, and only one-word column names survive postgres.js's `transform`.
 *
 * It uses `execute`, not the query builder, which `withReplicas` and the query cache would
 * treat as a read.
 */
export async function execute<Row>(handle: Handle, statement: SQLWrapper): Promise<Row[]> {
  let conflicted: unknown;
  for (let tries = 1; ; tries++) {
    try {
      const result = await send(handle, statement);
      return Array.isArray(result) ? result : (result as { rows: Row[] }).rows;
    } catch (error) {
      const state = sqlState(error);
      // The app ran BEGIN by hand on this connection, and its own retry needs the first error.
      if (conflicted && state === IN_FAILED_TRANSACTION) throw databaseError(conflicted);
      conflicted = error;
      // Outside a transaction the statement was all there was, so it can simply run again.
      const conflict = state === SERIALIZATION_FAILURE || state === DEADLOCK;
      if (!conflict || isTransaction(handle) || tries === MAX_TRIES) throw databaseError(error);
      await sleep(Math.random() * tries * 2);
    }
  }
}

/**
 * Gives Drizzle's query for a statement, which is sent once it is awaited. Unlike `db.execute`, it is
 * safe behind a pooler on every driver.
 */
export function send(handle: Handle, statement: SQLWrapper): PromiseLike<unknown> {
  const db = primaryOf(handle);
  return driverOf(clientOf(db)).send?.(db, statement.getSQL()) ?? handle.execute(statement);
}

/** Runs a statement that answers with one row, whose `json` column is JSON as text. */
export async function executeJson<Value>(handle: Handle, statement: SQLWrapper): Promise<Value> {
  const [row] = await execute<{ json: string }>(handle, statement);
  return JSON.parse((row as { json: string }).json);
}

/** Runs an UPDATE or a DELETE, and gives its number of rows, which each driver reports differently. */
export function countChanged(handle: Handle, change: SQL): Promise<number> {
  const count = sql`with changed as (${change} returning 1) select count(*)::text as json from changed`;
  return executeJson(handle, count);
}
