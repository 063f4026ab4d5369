// PGlite has one connection, and a query on `db` waits for the open transaction to end. If that
// transaction's callback awaits the query, both wait for ever. In a job's transaction such a query fails.
import { AsyncLocalStorage } from "node:async_hooks";
import { JobsError } from "../../errors.js";
import { withDeadline } from "../deadline.js";
import type { Checkout } from "./driver.js";

/**
 * How many milliseconds a query waits for the transaction to end. One that the callback does not await
 * can still run then.
 */
const PATIENCE = 2_000;

type Callback = (tx: unknown) => Promise<unknown>;

export interface Embedded {
  query(...args: never[]): Promise<unknown>;
  transaction(callback: Callback): Promise<unknown>;
}

/** Gives a client for one transaction, whose callback cannot hang on the app's own client. */
export async function guardedCheckout(app: Embedded): Promise<Checkout> {
  const transaction: Embedded["transaction"] = (callback) =>
    app.transaction((tx) => guard(app, () => callback(tx)));
  return { client: { transaction }, release() {} };
}

async function guard(app: Embedded, work: () => Promise<unknown>): Promise<unknown> {
  const inCallback = new AsyncLocalStorage<true>();
  let end = (): void => {};
  const ended = new Promise<void>((resolve) => {
    end = resolve;
  });
  const originals = { query: app.query, transaction: app.transaction };
  for (const [name, method] of Object.entries(originals)) {
    const guarded = async (...args: unknown[]): Promise<unknown> => {
      if (inCallback.getStore()) await withDeadline(ended, PATIENCE).catch(refuse);
      return Reflect.apply(method, app, args);
    };
    Object.assign(app, { [name]: guarded });
  }
  try {
    return await inCallback.run(true, work);
  } finally {
    Object.assign(app, originals);
    inCallback.disable();
    end();
  }
}

function refuse(): never {
  throw new JobsError(
    "UNSUPPORTED",
    "PGlite has one connection, so a query on `db` cannot run inside a job's transaction. Use `tx`.",
  );
}
