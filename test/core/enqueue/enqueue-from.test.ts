import { eq, gt, sql } from "drizzle-orm";
import { date, pgTable, timestamp } from "drizzle-orm/pg-core";
import { expect, test } from "vitest";
import { z } from "zod";
import { jobs, orders } from "../../../examples/shop/schema.js";
import { setClock } from "../../support/internals.js";
import { claimedPayloads } from "../../support/jobs.js";
import { allJobs, statuses } from "../../support/queue-checks.js";
import { openShop } from "../../support/shop.js";

async function shopWithOrders() {
  const shop = await openShop();
  const customers = ["Ada", "Ben", "Ada", "O'Neil \"\\"];
  await shop.db
    .insert(orders)
    .values(customers.map((customer, n) => ({ customer, totalCents: n })));
  return shop;
}

test("each row makes a job with its link, in the caller's transaction", async () => {
  const { db, queue } = await shopWithOrders();
  const remind = queue.define("remind", { link: ({ orderId }) => ({ orderId }) });
  const payload = { orderId: orders.id, to: orders.customer, paid: orders.paid };
  const query = () =>
    db
      .select({ payload, link: { orderId: orders.id } })
      .from(orders)
      .where(gt(orders.totalCents, 1))
      .orderBy(orders.id);
  await expect(
    db.transaction((tx) => remind.enqueueFrom(tx, query()).then(() => tx.rollback())),
  ).rejects.toThrow("Rollback");
  expect(await db.$count(jobs)).toBe(0);

  expect(await db.transaction((tx) => remind.enqueueFrom(tx, query()))).toBe(2);
  expect(
    (await allJobs(db)).map((job) => ({ payload: job.payload, link: { orderId: job.orderId } })),
  ).toEqual(await query());
});

test("100,000 rows take one statement, and none make no job", async () => {
  const { db, queue } = await openShop();
  const count = queue.define("count");
  let statements = 0;
  const counted = Object.create(db, {
    execute: { value: (query) => ++statements && db.execute(query) },
  });
  const upTo = (last) =>
    db.select({ payload: sql`n` }).from(sql`generate_series(1, ${last}::int) as n`);
  expect(await count.enqueueFrom(db, upTo(0))).toBe(0);
  expect(await count.enqueueFrom(counted, upTo(100_000))).toBe(100_000);
  expect(statements).toBe(1);
  expect(await claimedPayloads(count, db, 3)).toEqual([1, 2, 3]);
}, 180_000);

test("a join may select columns of one name, and dates come as JSON has them", async () => {
  const { db, queue } = await shopWithOrders();
  const first = queue.define("first", { link: () => ({ orderId: 3 }) });
  await first.enqueue(db, { nested: ["10.5", null] });
  const audit = queue.define("audit");
  const payload = {
    job: jobs.id,
    order: orders.id,
    at: jobs.createdAt,
    was: jobs.payload,
    end: jobs.finishedAt,
  };
  const query = () =>
    db.select({ payload }).from(orders).innerJoin(jobs, eq(jobs.orderId, orders.id));
  await audit.enqueueFrom(db, query());
  const [row] = await query();
  expect(await claimedPayloads(audit, db)).toEqual([JSON.parse(JSON.stringify(row.payload))]);
});

test("a uniqueKey skips twins in the query and in the table, until a throttle has run out", async () => {
  const { db, queue } = await shopWithOrders();
  const moveTo = setClock(queue, "2040-01-01T00:00:00Z");
  const greet = queue.define("greet");
  await greet.enqueue(db, "Ben", { uniqueKey: "Ben", throttle: "1h" });
  const query = () =>
    db.select({ payload: orders.customer, uniqueKey: orders.customer }).from(orders);
  expect([await greet.enqueueFrom(db, query()), await greet.enqueueFrom(db, query())]).toEqual([
    2, 0,
  ]);
  moveTo("2040-01-01T01:00:00Z");
  expect(await greet.enqueueFrom(db, query())).toBe(1);
});

test("a fifoKey lines jobs up in the order of the query", async () => {
  const { db, queue, worker } = await shopWithOrders();
  const post = queue.define("post", { keyLimit: { key: () => "all", concurrency: 2 } });
  const fifoKey = sql`nullif(${orders.customer}, 'Ben')`;
  await post.enqueueFrom(
    db,
    db.select({ payload: orders.id, fifoKey }).from(orders).orderBy(sql`id desc`),
  );
  expect(await statuses(db)).toEqual(["waiting", "waiting", "pending", "waiting"]);
  const ran = [];
  await worker()
    .handle(post, (job) => void ran.push(job.payload))
    .drain();
  expect(ran.filter((id) => id % 2 === 1)).toEqual([3, 1]);
  expect(ran).toHaveLength(4);
});

test("a row's runAt and priority win over the options, and a row that fails the schema fails alone", async () => {
  const { db, queue, worker } = await shopWithOrders();
  const bill = queue.define("bill", { payload: z.number().positive() });
  const query = db
    .select({
      payload: orders.totalCents,
      runAt: sql`case when id < 4 then now() end`,
      priority: sql`case when id = 3 then 9 end`,
    })
    .from(orders);
  await bill.enqueueFrom(db, query, { delay: "1h", priority: 1, maxAttempts: 3 });
  const ran = [];
  await worker({ concurrency: 1 })
    .handle(bill, (job) => void ran.push(job.payload))
    .drain();
  expect(ran).toEqual([2, 1]);
  expect(await statuses(db)).toEqual(["failed", "completed", "completed", "pending"]);
  expect((await allJobs(db))[3]).toMatchObject({ priority: 1, maxAttempts: 3 });
});

test("a runAt with no time zone is UTC, as Drizzle reads it, whatever the session's zone", async () => {
  const { db, queue } = await openShop();
  const remind = queue.define("remind");
  const visits = pgTable("visits", {
    at: timestamp(),
    day: date({ mode: "date" }),
    zoned: timestamp({ withTimezone: true }),
  });
  await db.execute(sql`create table visits (at timestamp, day date, zoned timestamptz)`);
  const time = new Date("2030-01-31T00:00:00Z");
  await db.insert(visits).values({ at: time, day: time, zoned: time });

  const text = sql<string>`'2030-01-31T01:00:00+01'`;
  await db.transaction(async (tx) => {
    await tx.execute(sql`set local time zone 'Asia/Tokyo'`);
    for (const runAt of [visits.at, visits.day, visits.zoned, text]) {
      await remind.enqueueFrom(tx, tx.select({ payload: sql`1`, runAt }).from(visits));
    }
  });
  expect((await allJobs(db)).map((job) => job.runAt)).toEqual([time, time, time, time]);
});
