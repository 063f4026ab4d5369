import type { Handle, Internals } from "../handle.js";
import type { Cutoff } from "./cutoff.js";

export interface Transactional {
  transaction<T>(fn: (tx: Handle) => Promise<T>, config?: { isolationLevel: string }): Promise<T>;
}

interface Prepared {
  execute(values?: unknown): Promise<unknown>;
}

/**
 * Makes every query on `handle` throw once its transaction has ended, and likewise on the `tx` of each
 * savepoint. Some drivers would run such a query outside the transaction, and so outside the fence.
 */
export function seal(handle: Handle, parent: Internals, ended: Cutoff): void {
  const tx = handle as Internals & Transactional;
  const savepoint = tx.transaction.bind(tx);
  tx.transaction = async (fn, config) => {
    ended.throwIfAborted();
    const sealed = async (inner: Handle): ReturnType<typeof fn> => {
      seal(inner, tx, ended);
      return fn(inner);
    };
    const running = savepoint((inner) => unlessEnded(sealed(inner), ended), config);
    return ended.race(running);
  };

  if (tx.session === parent.session) return;
  const session = tx.session as {
    prepareQuery(query: { sql: string }, ...rest: unknown[]): Prepared;
  };
  const prepareQuery = session.prepareQuery.bind(session);
  session.prepareQuery = (query, ...rest) => {
    const prepared = prepareQuery(query, ...rest);
    if (query.sql === "commit" || query.sql === "rollback") return prepared;
    ended.throwIfAborted();
    // Each run is checked as well, since the app can keep a query from `.prepare()` for later.
    const execute = prepared.execute.bind(prepared);
    prepared.execute = (values) => (ended.aborted ? Promise.reject(ended.reason) : execute(values));
    return prepared;
  };
}

/**
 * Settles as `callback` does, but stays pending for ever if the transaction is already gone. postgres.js
 * 3 would react with a ROLLBACK, which throws uncaught on a closed socket, and on a reused one hits
 * someone else's transaction.
 */
export async function unlessEnded<T>(callback: Promise<T>, ended: Cutoff): Promise<T> {
  try {
    const value = await callback;
    if (!ended.aborted) return value;
  } catch (error) {
    // When the connection closes, its query fails a moment before the transaction does.
    await new Promise(setImmediate);
    if (!ended.aborted) throw error;
  }
  return new Promise(() => {});
}
