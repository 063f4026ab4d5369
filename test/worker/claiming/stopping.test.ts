import { expect, onTestFinished } from "vitest";
import { appPool } from "../../support/app-pool.js";
import { eventually } from "../../support/events.js";
import { count, rows } from "../../support/rows.js";
import { openShop, postgresTest } from "../../support/shop.js";

postgresTest("a claim that gets its connection after the stop takes no job", async () => {
  const { url, db, queue } = await openShop();
  const job = queue.define("job");
  const { db: small } = appPool("pg", url, 1);
  onTestFinished(() => small.$client.end());
  const running = queue.worker(small, { logger: false, pollInterval: "1h" }).handle(job, () => {});
  await running.start();

  const taken = await small.$client.connect();
  await job.enqueue(db);
  await eventually(() => expect(small.$client.waitingCount).toBeGreaterThan(1));
  await running.stop({ grace: 0 });
  taken.release();
  await rows(small, "select"); // behind the claim in the pool's queue
  expect(await count(db, "status = 'pending' and attempt = 0")).toBe(1);
});
