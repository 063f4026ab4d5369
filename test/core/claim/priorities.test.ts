import { expect } from "vitest";
import { eventually, gate } from "../../support/events.js";
import { rows, untilCount } from "../../support/rows.js";
import { connect, openShop, postgresTest } from "../../support/shop.js";

postgresTest("a job that the app once locked does not overtake a higher priority", async () => {
  const { url, db, queue, worker } = await openShop();
  const observer = connect(url);
  const job = queue.define("job");
  const [started, proceed, order] = [gate(), gate(), []];
  const running = worker({ concurrency: 1, pollInterval: 20 }).handle(job, async ({ payload }) => {
    order.push(payload);
    started.open();
    await proceed.opened;
  });
  const twoPolls = async () => {
    const seen = new Set();
    await eventually(async () => {
      const [{ at }] = await rows(
        observer,
        `select max(query_start)::text as at from pg_stat_activity
         where datname = current_database() and query ~ '^\\s*with found'`,
      );
      expect(seen.add(at).size).toBeGreaterThan(3);
    });
  };
  await job.enqueue(db, "slow");
  await Promise.all([running.start(), started.opened]);

  for (const [payload, options] of [
    ["low", { uniqueKey: "once" }],
    ["low", { uniqueKey: "once" }],
    ["urgent", { priority: 1 }],
  ]) {
    await job.enqueue(db, payload, options);
    await twoPolls();
  }
  proceed.open();
  await untilCount(db, "status = 'completed'", 3);
  expect(order).toEqual(["slow", "urgent", "low"]);
});
