import { withClient } from "./databases.js";
import { addOrders } from "./rows.js";
import { openShop } from "./shop.js";
import { begin, someoneWaitsForLock } from "./transactions.js";

/**
 * A shop with two orders, for tests of deadlocks. In those the app starts to wait first, so it is the
 * one that Postgres would kill. The longer timeout only gives a busy machine more time to roll back.
 */
export async function shopWithOrders() {
  const shop = await openShop();
  const name = new URL(shop.url).pathname.slice(1);
  await withClient(shop.url, (client) =>
    client.query(`alter database ${name} set deadlock_timeout = '3s'`),
  );
  await addOrders(shop.db, 2);
  return shop;
}

/**
 * Plays the app's side of a deadlock with a job that has locked row 1 and wants row 2 next. The app
 * locks row 2, waits for row 1, and only then lets the job proceed. It rejects if the app is killed.
 * With `hold`, the app takes some other lock that the job needs, in place of row 2.
 */
export async function deadlockWithJob({
  url,
  db,
  credit,
  proceed,
  timeout = undefined,
  hold = (tx) => credit(tx, 2),
}) {
  const app = await begin(url);
  if (timeout) await app.tx.execute(`set local deadlock_timeout = '${timeout}'`);
  await hold(app.tx);
  const waiting = credit(app.tx, 1);
  await someoneWaitsForLock(db);
  proceed.open();
  await waiting;
  await app.commit();
}
