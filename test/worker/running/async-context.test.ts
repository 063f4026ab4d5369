import { setImmediate as nextTurn } from "node:timers/promises";
import { createQueue } from "drizzle-jobs";
import { describe, expect, onTestFinished } from "vitest";
import * as schema from "../../../examples/shop/schema.js";
import { asyncStorage } from "../../support/async-storage.js";
import { nextEvents } from "../../support/events.js";
import { range } from "../../support/queue-checks.js";
import { openShop, postgresTest } from "../../support/shop.js";

describe("AsyncLocalStorage", () => {
  postgresTest.for([
    ["drain", "outside"],
    ["start", "outside"],
    ["drain", "inside"],
    ["start", "inside"],
  ])(
    "of a request that calls %s reaches no handler, with the queue made %s it",
    async ([method, where]) => {
      const shop = await openShop();
      const tenant = asyncStorage();
      const seen = [];
      const look = () => void seen.push(tenant.getStore());

      await tenant.run("acme", async () => {
        const queue = where === "inside" ? createQueue(schema) : shop.queue;
        const job = queue.define("job");
        await job.enqueueMany(shop.db, range(3));
        const worker = queue.worker(shop.db).handle(job, async ({ complete }) => {
          look();
          await nextTurn();
          look();
          await complete(look);
        });
        onTestFinished(() => worker.stop());
        await Promise.all([nextEvents(worker, "completed", 3), worker[method]()]);
        expect(tenant.getStore()).toBe("acme");
      });
      expect(seen).toEqual(Array(9).fill(undefined));
    },
  );

  postgresTest("that one handler enters stays with it", async () => {
    const { db, queue, worker } = await openShop();
    const tenant = asyncStorage();
    const job = queue.define("job");
    await job.enqueueMany(db, range(60));

    const inherited = [];
    const kept = [];
    await worker({ concurrency: 2 })
      .handle(job, async ({ payload, complete }) => {
        inherited.push(tenant.getStore());
        tenant.enterWith(payload);
        const look = () => void kept.push(tenant.getStore() === payload);
        await (payload % 2 ? complete(look) : nextTurn().then(look));
      })
      .drain();
    expect(inherited).toEqual(Array(60).fill(undefined));
    expect(kept).toEqual(Array(60).fill(true));
  });
});
