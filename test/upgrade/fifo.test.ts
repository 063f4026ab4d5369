// A worker of 0.2.0 passes a FIFO key on by a shortcut, which reviews of this release must not mislead.
import { expect } from "vitest";
import { gate } from "../support/events.js";
import { statuses } from "../support/queue-checks.js";
import { openShop, postgresTest } from "../support/shop.js";
import { queueOf } from "./releases.js";

postgresTest("a worker of 0.2.0 runs a retried job before the later jobs of its key", async () => {
  const { db, queue } = await openShop();
  const post = queue.define<number>("post");
  await post.enqueueMany(db, [1, 2, 3, 4, 5], { fifoKey: "a" });
  await queue.cancel(db, 1);

  const old = await queueOf("0.2.0");
  const ran: number[] = [];
  const [third, retried, done] = [gate(), gate(), gate()];
  // It hears nothing and does not poll again, so only this release reviews the retried job.
  const worker = old
    .worker(db, { listen: false, pollInterval: "1h" })
    .handle(old.define("post"), async ({ payload }) => {
      if (ran.push(payload) === 5) done.open();
      if (payload !== 3) return;
      third.open();
      await retried.opened;
    });
  await worker.start();
  await third.opened;
  await queue.retry(db, 1);
  expect(await post.claim(db)).toEqual([]);
  retried.open();
  await done.opened;
  await worker.stop();

  expect(ran).toEqual([2, 3, 1, 4, 5]);
  expect(await statuses(db)).toEqual(Array(5).fill("completed"));
});
