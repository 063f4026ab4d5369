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

postgresTest.for(["an enqueue", "a worker", "a worker with replicas"])(
  "after %s on a db that caches every select, its selects of jobs are fresh",
  async (user) => {
    const { db, queue, worker } = await openShop();
    const cached = drizzle({ client: db.$client, cache: new StaleCache() });
    const statuses = () => cached.select({ status: schema.jobs.status }).from(schema.jobs);
    const job = queue.define("job");
    expect(await statuses()).toEqual([]);

    await (user === "an enqueue" ? cached : db).transaction((tx) => job.enqueue(tx));
    const on = { "a worker": cached, "a worker with replicas": withReplicas(db, [cached]) }[user];
    await worker({}, on)
      .handle(job, () => {})
      .drain();
    expect(await statuses()).toEqual([{ status: "completed" }]);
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
