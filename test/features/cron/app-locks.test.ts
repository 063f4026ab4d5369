import { expect } from "vitest";
import { shopWithOrders } from "../../support/deadlocks.js";
import { count, rows, untilCount } from "../../support/rows.js";
import { postgresTest } from "../../support/shop.js";
import { begin } from "../../support/transactions.js";

const link = (orderId) => ({ orderId });

postgresTest("a tick gives way to a lock on its linked row, and comes again", async () => {
  const { url, db, queue, worker } = await shopWithOrders();
  const job = queue.define("report", { link });
  for (const id of [1, 2]) await job.schedule(db, id, { cron: "@yearly", payload: id });
  await rows(db, "update job_schedules set next_tick_at = date_trunc('year', now(), 'UTC')");

  const app = await begin(url);
  await rows(app.tx, "select from orders where id = 1 for update");
  await worker({ pollInterval: 50 })
    .handle(job, () => {})
    .start();
  await untilCount(db, "order_id = 2 and status = 'completed'", 1);
  // A tick that was still waiting for the order would hold this row.
  await rows(app.tx, "update job_schedules set payload = payload where key = '1'");
  expect(await count(db, "order_id = 1")).toBe(0);
  await app.commit();

  await untilCount(db, "order_id = 1 and status = 'completed'", 1);
});
