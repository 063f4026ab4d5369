import { expect } from "vitest";
import { expireLeases, statuses } from "../../support/queue-checks.js";
import { rows } from "../../support/rows.js";
import { openShop, postgresTest } from "../../support/shop.js";

postgresTest("a drain runs the job that a recovered job enqueues", async () => {
  const { db, queue, worker } = await openShop();
  const [first, second] = ["first", "second"].map((name) => queue.define(name));
  await first.enqueue(db);
  await first.claim(db);
  await expireLeases(db);

  await worker()
    .handle(first, async () => {
      await rows(db, "select pg_sleep(0.2)"); // outlasts the drain's first look
      await second.enqueue(db);
    })
    .handle(second, () => {})
    .drain();
  expect(await statuses(db)).toEqual(["completed", "completed"]);
});
