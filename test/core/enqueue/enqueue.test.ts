import { eq, sql } from "drizzle-orm";
import { expect, onTestFinished, test, vi } from "vitest";
import { z } from "zod";
import { jobs, orders } from "../../../examples/shop/schema.js";
import { allJobs, errorOf, placeOrder, range } from "../../support/queue-checks.js";
import { openShop, postgresTest } from "../../support/shop.js";

test("an order and its job roll back together, and no handler runs", async () => {
  const { db, queue, worker } = await openShop();
  const receipt = queue.define("receipt");
  const handler = vi.fn();
  const running = worker().handle(receipt, handler);
  await running.start();

  const checkout = db.transaction(async (tx) => {
    await receipt.enqueue(tx, await placeOrder(tx));
    throw new Error("Out of stock");
  });
  await expect(checkout).rejects.toThrow("Out of stock");
  await running.drain();

  expect([await db.$count(orders), await db.$count(jobs)]).toEqual([0, 0]);
  expect(handler).not.toHaveBeenCalled();
});

test("a savepoint that rolls back takes only its own job with it", async () => {
  const { db, queue } = await openShop();
  const { enqueue } = queue.define("receipt");
  await db.transaction(async (tx) => {
    await enqueue(tx, "kept");
    const inner = tx.transaction(async (savepoint) => {
      await enqueue(savepoint, "dropped");
      savepoint.rollback();
    });
    await expect(inner).rejects.toThrow("Rollback");
  });
  expect(await allJobs(db)).toMatchObject([{ payload: "kept" }]);
});

test("enqueue is one statement on the handle given, and resolves to the new job's id", async () => {
  const { db, queue } = await openShop();
  const { enqueue } = queue.define("receipt");
  const enqueued = await db.transaction(async (tx) => {
    const execute = vi.spyOn(tx, "execute");
    const result = await enqueue(tx, { to: "a" });
    expect(execute).toHaveBeenCalledOnce();
    return result;
  });

  expect(enqueued).toEqual({ id: 1, duplicate: false });
  expect(await allJobs(db)).toMatchObject([
    { id: 1, name: "receipt", status: "pending", priority: 0, attempt: 0, maxAttempts: null },
  ]);
});

postgresTest("twenty enqueuing transactions share a pool of two", async () => {
  const { db, queue } = await openShop({ max: 2 });
  const receipt = queue.define("receipt");
  await Promise.all(
    range(20).map(() => db.transaction(async (tx) => receipt.enqueue(tx, await placeOrder(tx)))),
  );
  expect(await db.$count(jobs)).toBe(20);
});

test("ids beyond 32 bits are numbers all the way", async () => {
  const { db, queue, worker } = await openShop();
  const id = Number.MAX_SAFE_INTEGER - 1;
  await db.execute(sql`select setval('jobs_id_seq', ${id}, false)`);
  const receipt = queue.define("receipt");
  const handler = vi.fn();

  expect((await receipt.enqueue(db)).id).toBe(id);
  await worker().handle(receipt, handler).drain();
  expect(handler.mock.calls).toMatchObject([[{ id }]]);
  expect(await allJobs(db)).toMatchObject([{ id, status: "completed" }]);
});

test("a delay counts from the database's clock, whatever the app's says", async () => {
  const { db, queue } = await openShop();
  const reminder = queue.define("reminder");
  vi.setSystemTime("2001-01-01");
  onTestFinished(() => void vi.useRealTimers());
  await reminder.enqueue(db, null, { delay: "1.5h" });
  await reminder.enqueue(db, null, { delay: 90_000 });

  const waits = (await allJobs(db)).map((job) => (+job.runAt - +job.createdAt) / 60_000);
  expect(waits).toEqual([expect.closeTo(90, 0), expect.closeTo(1.5, 0)]);
  expect(await reminder.claim(db)).toEqual([]);
});

test("runAt takes a Date, or ISO text in any zone", async () => {
  const { db, queue } = await openShop();
  const moment = new Date("2130-01-31T09:00:00Z");
  const spellings = [
    moment,
    "2130-01-31T09:00Z",
    "2130-01-31t09:00:00.000z",
    "2130-01-31T14:30:00+05:30",
    "2130-01-31T01:00:00-0800",
    "2130-01-31 10:00:00.000000+01",
  ];
  await queue.define("reminder").enqueueMany(db, spellings, (runAt) => ({ runAt }));
  expect((await allJobs(db)).map((job) => job.runAt)).toEqual(spellings.map(() => moment));
});

test("jobs are claimed by priority, then due time, then id", async () => {
  const { db, queue } = await openShop();
  const { enqueue, claim } = queue.define("report", { priority: 5 });
  await db.transaction(async (tx) => {
    await enqueue(tx, "last", { priority: -2147483647, runAt: new Date(0) });
    await enqueue(tx, "third");
    await enqueue(tx, "fourth", { delay: 0 });
    await enqueue(tx, "fifth", { priority: undefined });
    await enqueue(tx, "not due", { priority: 9, delay: "1h" });
    await enqueue(tx, "second", { runAt: new Date(0) });
    await enqueue(tx, "first", { priority: 2147483647 });
  });

  const claimed = [...(await claim(db)), ...(await claim(db, { limit: 3 }))];
  claimed.push(...(await claim(db, { limit: 10 })));
  expect(claimed.map((job) => job.payload).join()).toBe("first,second,third,fourth,fifth,last");
});

test("enqueueMany gives ids in input order, with options for each payload", async () => {
  const { db, queue } = await openShop();
  const { enqueueMany } = queue.define<number>("resize");
  const enqueued = await enqueueMany(db, [7, 9, 8], (size, index) =>
    index === 0 ? undefined : { priority: size, maxAttempts: index },
  );

  expect(await allJobs(db)).toMatchObject([
    { id: enqueued[0].id, payload: 7, priority: 0, maxAttempts: null },
    { id: enqueued[1].id, payload: 9, priority: 9, maxAttempts: 1 },
    { id: enqueued[2].id, payload: 8, priority: 8, maxAttempts: 2 },
  ]);
  expect(await enqueueMany(db, [])).toEqual([]);
});

test("100,000 jobs go in with one call, all or none", async () => {
  const { db, queue } = await openShop();
  const orderId = await placeOrder(db);
  const { enqueueMany } = queue.define("resize", {
    payload: z.number(),
    link: (n) => ({ orderId: n < 0 ? orderId + 1 : orderId }),
  });
  const payloads = range(100_000);

  const invalid = await errorOf(() => enqueueMany(db, [...payloads, "x" as never]));
  expect(invalid.message).toContain("payloads[100000]");
  const unknownOrder = await errorOf(() => enqueueMany(db, [...range(1_000), -1]));
  expect(unknownOrder).toMatchObject({ code: "DATABASE_ERROR", cause: { code: "23503" } });
  expect(await db.$count(jobs)).toBe(0);

  const enqueued = await enqueueMany(db, payloads);
  expect(enqueued).toHaveLength(100_000);
  expect(await db.$count(jobs)).toBe(100_000);
  const [row] = await db.select().from(jobs).where(eq(jobs.id, enqueued[76_543].id));
  expect(row.payload).toBe(76_543);
});

test("a refused call leaves the caller's transaction usable", async () => {
  const { db, queue } = await openShop();
  const receipt = queue.define("receipt", { payload: z.string() });
  await db.transaction(async (tx) => {
    await errorOf(() => receipt.enqueue(tx, "\0"));
    await errorOf(() => receipt.enqueue(tx, "a", { priority: 2 ** 31 }));
    await errorOf(() => receipt.enqueueMany(tx, ["a", 1 as never]));
    await errorOf(() => queue.cancel(tx, undefined));
    await receipt.enqueue(tx, "b");
  });
  expect(await allJobs(db)).toMatchObject([{ payload: "b" }]);
});

test("any printable name works, and is only ever text", async () => {
  const { db, queue, worker } = await openShop();
  const names = [
    "__proto__",
    "NULL",
    `'; drop table jobs; --`,
    '{"a,b\\}',
    "$1 %",
    "📦".repeat(100),
  ];
  const running = worker();
  const seen: string[] = [];
  for (const name of names) {
    const definition = queue.define(name, { backoff: 0, retention: "1d" });
    await definition.enqueue(db);
    running.handle(definition, (job) => {
      if (job.attempt === 1) throw new Error("Once more");
      seen.push(job.name);
    });
  }
  await running.drain();
  expect(seen.sort()).toEqual(names.sort());
});

test("`is` tells a definition's rows from others", async () => {
  const { db, queue } = await openShop();
  const receipt = queue.define("receipt");
  await receipt.enqueue(db);
  await queue.define("refund").enqueue(db);
  expect([...(await allJobs(db)), null].map(receipt.is)).toEqual([true, false, false]);
});
