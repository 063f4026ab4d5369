import type { Query, SQL } from "drizzle-orm";
import { mayName, NAME_ERRORS, nameOf, stopNaming, watch } from "./drivers/pg-named.js";
import { flatten } from "./flatten.js";
import { type Handle, isTransaction, primaryOf } from "./handle.js";
import { databaseError, IN_FAILED_TRANSACTION, sqlState } from "./query-error.js";

const SERIALIZATION_FAILURE = "40001";
const DEADLOCK = "40P01";
const MAX_TRIES = 50;

/** What Drizzle's own `prepare()` goes through, in the one form that suits both 0.45 and 1.0. */
interface Preparing {
  dialect: { sqlToQuery(statement: SQL): Query };
  session: {
    client?: unknown;
    prepareQuery(query: Query, fields: undefined, name?: string): { execute(): Promise<unknown> };
  };
}

/**
 * Runs one statement and gives its rows. Only text, int4, float8 and boolean read the same on
 * every driver, and only one-word column names survive postgres.js's `transform`.
 *
 * It uses `execute`, not the query builder, which `withReplicas` and the query cache would
 * treat as a read.
 */
export function execute<Row>(handle: Handle, statement: SQL): Promise<Row[]> {
  return run(handle, () => handle.execute(flatten(statement)));
}

/**
 * The same for a statement that is run all the time and has only one plan. It is prepared where
 * that is safe, to which end it has to return `pg_backend_pid() as backend`.
 */
export async function executeOften<Row>(handle: Handle, statement: SQL): Promise<Row[]> {
  const { session, dialect } = primaryOf(handle) as unknown as Preparing;
  const source = watch(session?.client);
  if (mayName(source)) {
    const query = dialect.sqlToQuery(flatten(statement));
    const prepared = session.prepareQuery(query, undefined, nameOf(query.sql));
    try {
      return await run(handle, () => prepared.execute());
    } catch (error) {
      if (!NAME_ERRORS.includes(sqlState(error) ?? "")) throw error;
      stopNaming();
      if (isTransaction(handle)) throw error;
    }
  }
  const rows = await execute<Row & { backend: number }>(handle, statement);
  if (rows[0] && rows[0].backend === source.loginPid) source.direct = true;
  return rows;
}

async function run<Row>(handle: Handle, send: () => PromiseLike<unknown>): Promise<Row[]> {
  let conflicted: unknown;
  for (let tries = 1; ; tries++) {
    try {
      const result = await send();
      return Array.isArray(result) ? result : (result as { rows: Row[] }).rows;
    } catch (error) {
      // Outside a transaction the statement was all there was, so it can simply run again.
      const state = sqlState(error);
      // The app ran BEGIN by hand on this connection, and its own retry needs the first error.
      if (conflicted && state === IN_FAILED_TRANSACTION) throw databaseError(conflicted);
      conflicted = error;
      const conflict = state === SERIALIZATION_FAILURE || state === DEADLOCK;
      if (!conflict || isTransaction(handle) || tries === MAX_TRIES) throw databaseError(error);
      await new Promise((resolve) => setTimeout(resolve, Math.random() * tries * 2));
    }
  }
}

/** Runs a statement that answers with one row, whose `json` column is JSON as text. */
export async function executeJson<Value>(handle: Handle, statement: SQL): Promise<Value> {
  const [row] = await execute<{ json: string }>(handle, statement);
  return JSON.parse((row as { json: string }).json);
}
