// Handlers can deadlock on a pool with no help from the library: ten of them each open a transaction of
// their own, and then each asks for a second connection. No timeout frees those connections, so the whole
// app would hang until it is restarted. One more connection ends that, and pg's pool can be given one.
import type { EventEmitter } from "node:events";
import { sleep } from "../deadline.js";

export interface GrowingPool extends EventEmitter {
  options: { max: number };
  _clients: { readyForQuery?: boolean }[];
  totalCount: number;
  waitingCount: number;
  connect(
    done: (error: Error | undefined, client: { release(destroy: boolean): void }) => void,
  ): void;
}

/** How long no connection may come back before the pool counts as stuck, in milliseconds. */
const STANDSTILL = 500;

/**
 * Adds a connection to a pool that is stuck, up to twice its size, and gives true if it did. The pool
 * closes that connection like any other once it is idle. `ownWaiters` gives the number of the worker's
 * own statements that are waiting for a connection, which are no reason to grow the pool.
 */
export async function growIfStuck(pool: GrowingPool, ownWaiters: () => number): Promise<boolean> {
  let released = false;
  const onRelease = (): void => {
    released = true;
  };
  pool.on("release", onRelease);
  await sleep(STANDSTILL);
  pool.off("release", onRelease);

  // If every connection is busy with a query, as behind a lock, more would only add to the server's load.
  const someHolderIsIdle = pool._clients.some((client) => client.readyForQuery);
  const { max } = pool.options;
  const isStuck = !released && someHolderIsIdle && pool.waitingCount > ownWaiters();
  if (!isStuck || pool.totalCount >= 2 * max) return false;

  // The pool reads its limit only as `connect` is called, and gives a released connection to its next waiter.
  pool.options.max = pool.totalCount + 1;
  const connecting = new Promise<boolean>((resolve) =>
    pool.connect((error, client) => {
      if (!error) client.release(false);
      resolve(!error);
    }),
  );
  pool.options.max = max;
  return connecting;
}
