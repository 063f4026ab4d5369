import { skipJobTables } from "drizzle-jobs";
import { eq } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { alias, withReplicas } from "drizzle-orm/pg-core";
import { expect } from "vitest";
import * as schema from "../../examples/shop/schema.js";
import { StaleCache } from "../faults/app.js";
import { placeOrder } from "../support/queue-checks.js";
import { openShop, postgresTest } from "../support/shop.js";

const { jobs, orders } = schema;

postgresTest(
  "a worker refuses a db that caches every select, and an enqueue does not",
  async () => {
    const { db, queue, worker } = await openShop();
    const cached = drizzle({ client: db.$client, cache: new StaleCache() });
    const job = queue.define("job");
    await job.enqueue(cached);

    for (const unsafe of [cached, withReplicas(db, [cached])]) {
      await expect(
        worker({}, unsafe)
          .handle(job, () => {})
          .drain(),
      ).rejects.toMatchObject({
        code: "UNSAFE_SETUP",
        message: expect.stringContaining("skipJobTables"),
      });
    }
    const cache = Object.assign(new StaleCache(), { strategy: () => "explicit" });
    await worker({}, drizzle({ client: db.$client, cache }))
      .handle(job, () => {})
      .drain();
  },
);

postgresTest(
  "with skipJobTables, selects of jobs are fresh and the app's own are cached",
  async () => {
    const { db: plain, queue, worker } = await openShop();
    const db = drizzle({ client: plain.$client, cache: skipJobTables(new StaleCache(), schema) });
    const job = queue.define("job", { link: (orderId) => ({ orderId }) });
    await job.enqueue(db, await placeOrder(plain));
    const { status } = jobs;
    const aliased = alias(jobs, "other");
    const read = () =>
      Promise.all([
        db.select({ status }).from(jobs),
        db.select({ status }).from(orders).innerJoin(jobs, eq(jobs.orderId, orders.id)),
        db.select({ status: aliased.status }).from(aliased),
        db.select().from(db.select({ status }).from(jobs).as("inner")),
      ]);

    expect(await read()).toEqual(Array(4).fill([{ status: "pending" }]));
    expect(await db.select().from(orders)).toHaveLength(1);
    await placeOrder(plain);
    await worker({}, db)
      .handle(job, () => {})
      .drain();
    expect(await read()).toEqual(Array(4).fill([{ status: "completed" }]));
    expect(await db.select().from(orders)).toHaveLength(1);
  },
);
