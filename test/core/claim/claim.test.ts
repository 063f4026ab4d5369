import { PermanentError } from "drizzle-jobs";
import { eq, sql } from "drizzle-orm";
import { expect, test } from "vitest";
import { z } from "zod";
import { jobs, orders } from "../../../examples/shop/schema.js";
import {
  allAttempts,
  allJobs,
  errorOf,
  expireLeases,
  placeOrder,
  range,
  statuses,
} from "../../support/queue-checks.js";
import { openShop, postgresTest } from "../../support/shop.js";

test("three fresh jobs and one whose holder vanished come back once each, in order", async () => {
  const { db, queue } = await openShop();
  const { enqueueMany, claim } = queue.define("print");
  await enqueueMany(db, ["a", "b", "c"]);
  const lockedAt = new Date(Date.now() - 3_600_000);
  await db.insert(jobs).values({ name: "print", payload: "d", status: "processing", lockedAt });

  const claims = [];
  for (const _ of range(5)) claims.push((await claim(db)).map((job) => job.payload));
  expect(claims).toEqual([["a"], ["b"], ["c"], ["d"], []]);
});

postgresTest("three claims at once pass a locked row, and none waits", async () => {
  const { db, queue } = await openShop();
  const { enqueueMany, claim } = queue.define("print");
  await enqueueMany(db, range(4));

  await db.transaction(async (tx) => {
    await tx.select().from(jobs).where(eq(jobs.id, 1)).for("update");
    const claims = await Promise.all(range(3).map(() => claim(db)));
    expect(claims.map(([job]) => job.id).sort()).toEqual([2, 3, 4]);
    expect(await claim(db)).toEqual([]);
  });
  expect(await claim(db)).toMatchObject([{ id: 1 }]);
});

test("a claim keeps to its limit when the statistics are out of date", async () => {
  const { db, queue } = await openShop();
  const { enqueue, enqueueMany, claim } = queue.define("print");
  await enqueue(db);
  await db.execute(sql`analyze jobs`);
  await enqueueMany(db, range(1_000));

  expect(await claim(db, { limit: 5 })).toHaveLength(5);
  expect(await db.$count(jobs, eq(jobs.status, "processing"))).toBe(5);
});

test("a claim takes only its own name, and fills the place of an invalid row", async () => {
  const { db, queue } = await openShop();
  const { claim } = queue.define("print", { payload: z.number() });
  await queue.define("scan").enqueue(db, 0);
  await db.insert(jobs).values(["x", 1, 2, 3].map((payload) => ({ name: "print", payload })));

  expect(await claim(db, { limit: 2 })).toMatchObject([{ payload: 1 }, { payload: 2 }]);
  expect((await statuses(db)).join()).toBe("pending,failed,processing,processing,pending");
});

test("a claim that rolls back leaves the job as it was", async () => {
  const { db, queue } = await openShop();
  const { enqueue, claim } = queue.define("print");
  await enqueue(db);
  const attempt = db.transaction(async (tx) => (await claim(tx)).length > 0 && tx.rollback());
  await expect(attempt).rejects.toThrow("Rollback");
  expect(await claim(db)).toMatchObject([{ attempt: 1 }]);
});

test("complete stores the result once, also for a job that has been through JSON", async () => {
  const { db, queue } = await openShop();
  const { enqueue, claim } = queue.define("print", { result: z.number() });
  await enqueue(db);
  const [job] = JSON.parse(JSON.stringify(await claim(db)));

  expect((await errorOf(() => queue.complete(db, job, "3"))).code).toBe("INVALID_RESULT");
  await queue.complete(db, job, 3);
  expect((await errorOf(() => queue.complete(db, job, 4))).code).toBe("LEASE_LOST");
  expect(await allJobs(db)).toMatchObject([
    { status: "completed", result: 3, finishedAt: expect.any(Date) },
  ]);
});

test("fail retries up to maxAttempts, and not after a PermanentError", async () => {
  const { db, queue } = await openShop();
  const { enqueueMany, claim } = queue.define("print", { maxAttempts: 2, backoff: 0 });
  await enqueueMany(db, range(2));
  const [first, second] = await claim(db, { limit: 2 });
  await queue.fail(db, first, new Error("Jam"));
  await queue.fail(db, second, new PermanentError("No such printer"));
  expect(await statuses(db)).toEqual(["pending", "failed"]);

  await queue.fail(db, (await claim(db))[0], new Error("Jam again"));
  expect(await statuses(db)).toEqual(["failed", "failed"]);
  const messages = (await allAttempts(db)).map(({ error }) => error.message);
  expect(messages).toEqual(["Jam", "Jam again", "No such printer"]);
});

test("by default a lease lasts 30 seconds, for a claim and for a worker", async () => {
  const { db, queue, worker } = await openShop();
  const print = queue.define("print");
  await print.enqueueMany(db, range(2));
  await print.claim(db);
  let leases: number[] = [];
  await worker()
    .handle(print, async () => {
      leases = (await allJobs(db)).map((job) => Number(job.lockedUntil) - Number(job.lockedAt));
    })
    .drain();
  expect(leases).toEqual([30_000, 30_000]);
});

test("extend renews the lease for as long as the claim asked, or for as long as given", async () => {
  const { db, queue } = await openShop();
  const { enqueue, claim } = queue.define("print");
  const hoursLeft = async () => {
    const [{ lockedAt, lockedUntil }] = await allJobs(db);
    return (Number(lockedUntil) - Number(lockedAt)) / 3_600_000;
  };
  await enqueue(db);
  const [job] = await claim(db, { lease: "1h" });
  await expireLeases(db);

  await queue.extend(db, job);
  expect(await hoursLeft()).toBeCloseTo(1, 1);
  await queue.extend(db, job, { lease: "3h" });
  expect(await hoursLeft()).toBeCloseTo(3, 1);
  expect(await claim(db)).toEqual([]);
});

test("a holder whose lease was lost changes nothing, and its transaction rolls back", async () => {
  const { db, queue } = await openShop();
  const { enqueue, claim } = queue.define("print");
  await enqueue(db);
  const [stale] = await claim(db);
  await expireLeases(db);
  expect(await claim(db)).toMatchObject([{ id: stale.id, attempt: 2 }]);
  const before = await allJobs(db);

  for (const settle of [queue.complete, queue.fail, queue.extend]) {
    const error = await errorOf(() =>
      db.transaction(async (tx) => {
        await placeOrder(tx);
        await settle(tx, stale, undefined);
      }),
    );
    expect(error.code).toBe("LEASE_LOST");
  }
  expect(await allJobs(db)).toEqual(before);
  expect(await db.$count(orders)).toBe(0);
  expect(await allAttempts(db)).toMatchObject([{ attempt: 1, outcome: "lost" }]);
});

test.for([
  [undefined, 5],
  [3, 3],
])("maxLostWorkers %s fails a job at loss %i, apart from maxAttempts", async ([max, losses]) => {
  const { db, queue } = await openShop();
  const { enqueue, claim } = queue.define("print", { maxAttempts: 1, maxLostWorkers: max });
  await enqueue(db);
  let claims = 0;
  for (; (await claim(db)).length > 0; claims++) await expireLeases(db);

  expect(claims).toBe(losses);
  expect(await allJobs(db)).toMatchObject([{ status: "failed", failures: 0, lostWorkers: losses }]);
});

test("by default a job gets 20 attempts, with waits that double up to an hour", async () => {
  const { db, queue } = await openShop();
  const { enqueue, claim } = queue.define("print");
  await enqueue(db);
  const shares = new Set<number>();
  for (const failures of range(19)) {
    await queue.fail(db, (await claim(db))[0], "Jam");
    const wait = +(await allJobs(db))[0].runAt - +(await allAttempts(db))[failures].finishedAt;
    const share = wait / Math.min(1_000 * 2 ** failures, 3_600_000);
    expect(share).toBeGreaterThan(0.74);
    expect(share).toBeLessThan(1.01);
    shares.add(share);
    await db.update(jobs).set({ runAt: new Date(0) });
  }
  expect(shares.size).toBeGreaterThan(10);

  await queue.fail(db, (await claim(db))[0], "Jam");
  expect(await allJobs(db)).toMatchObject([{ status: "failed", attempt: 20 }]);
});
