import { eq, inArray } from "drizzle-orm";
import { expect, test } from "vitest";
import { z } from "zod";
import { jobs, orders } from "../../../../examples/shop/schema.js";
import { allFinished } from "../../../support/jobs.js";
import { allAttempts, placeOrder, range, statuses } from "../../../support/queue-checks.js";
import { postgresTest } from "../../../support/shop.js";
import { begin as openTransaction, someoneWaitsForLock } from "../../../support/transactions.js";
import { doubling, openFlow } from "../support.js";

test("thousands of children answer in the payloads' order, and wake their caller once", async () => {
  const { db, flow, double, worker } = await openFlow();
  const payloads = range(2_500).map((n) => (n % 1_000 === 999 ? -n : n));
  let runs = 0;
  let answers: unknown[] = [];
  const caller = worker().handle(flow, async (job) => {
    runs++;
    const children = await job.callMany("all", double, payloads, (_, n) => ({ priority: n % 3 }));
    answers = children.map(({ result, error }) => result ?? error?.message);
  });
  await flow.enqueue(db);
  await caller.drain();
  await caller.handle(double, doubling).drain();
  expect(answers).toEqual(payloads.map((n) => (n < 0 ? `No double of ${n}` : 2 * n)));
  expect(runs).toBe(2);
});

test("no payloads give no children", async () => {
  const { begin, double } = await openFlow();
  const { state } = await begin((job) => job.callMany("none", double, []));
  expect(await state()).toMatchObject({ status: "completed", result: [] });
});

test("the handler may use its array again before it awaits the call", async () => {
  const { begin, double } = await openFlow();
  const { state } = await begin((job) => {
    const payloads = [1, 2];
    const call = job.callMany("all", double, payloads);
    payloads.length = 0;
    return call;
  });
  expect((await state()).result).toMatchObject([{ result: 2 }, { result: 4 }]);
});

test.each([
  ["one invalid payload", [1, "two", 3], "INVALID_PAYLOAD"],
  ["too many payloads", range(100_001), "INVALID_STEP"],
])("%s fails the caller for good, with no child", async (_, payloads, code) => {
  const { db, begin, double } = await openFlow();
  await begin((job) => job.callMany("all", double, payloads));
  expect(await statuses(db)).toEqual(["failed"]);
  expect(await allAttempts(db)).toMatchObject([{ error: { code } }]);
});

test("a replay gets the same answers after children were retried by hand", async () => {
  const { db, queue, t, flow, worker } = await openFlow();
  const child = queue.define("child", { payload: z.string(), result: z.string(), maxAttempts: 1 });
  const seen: unknown[] = [];
  const running = worker().handle(flow, async (job) => {
    seen.push(await job.callMany("all", child, ["mends", "fails", "cancelled", "deleted", "fine"]));
    await job.sleep("rest", "1h");
  });
  await flow.enqueue(db);
  await running.drain();
  await queue.cancel(db, 4);
  await db.delete(jobs).where(eq(jobs.id, 5));
  running.handle(child, ({ payload, attempt }) => {
    if (payload === "fails" || (payload === "mends" && attempt === 1))
      throw new Error(`Attempt ${attempt}`);
    return payload;
  });
  await running.drain();
  expect(await queue.retry(db, inArray(jobs.id, [2, 3, 4]))).toBe(3);
  await running.drain();
  await t.advance("1h", running);

  const failed = { status: "failed", error: { message: "Attempt 1" } };
  const cancelled = { status: "cancelled", error: { code: "CANCELLED" } };
  expect(seen[0]).toMatchObject([failed, failed, cancelled, cancelled, { result: "fine" }]);
  expect(seen).toEqual([seen[0], seen[0]]);
});

test("children with one fifoKey run in order, past one that fails", async () => {
  const { db, flow, double, worker, row } = await openFlow();
  const order: number[] = [];
  const { id } = await flow.enqueue(db);
  await worker()
    .handle(double, (job) => order.push(job.payload) && doubling(job))
    .handle(flow, (job) => job.callMany("all", double, [1, -2, 3, 4], { fifoKey: "k" }))
    .drain();
  expect(order).toEqual([1, -2, 3, 4]);
  expect((await row(id)).result).toMatchObject([
    { result: 2 },
    { status: "failed" },
    { result: 6 },
    { result: 8 },
  ]);
});

test("children can be handled in batches", async () => {
  const { queue, begin } = await openFlow();
  const mail = queue.define<number>("mail");
  const sizes: number[] = [];
  const { worker, state } = await begin((job) => job.callMany("all", mail, range(6)));
  await worker
    .handleBatch(mail, (batch) => void sizes.push(batch.jobs.length), { size: 3 })
    .drain();
  expect(sizes).toEqual([3, 3]);
  expect((await state()).result).toMatchObject(Array(6).fill({ status: "completed" }));
});

postgresTest(
  "while one child's order is locked, the app can have the other children's",
  async () => {
    const { db, url, queue, flow, worker } = await openFlow();
    const [free, locked] = [await placeOrder(db), await placeOrder(db)];
    const ship = queue.define<number>("ship", { link: (orderId) => ({ orderId }) });
    const app = await openTransaction(url);
    await app.tx.select().from(orders).where(eq(orders.id, locked)).for("update");
    await flow.enqueue(db);
    await worker()
      .handle(ship, () => {})
      .handle(flow, (job) => job.callMany("all", ship, [...Array(200).fill(free), locked]))
      .start();
    await someoneWaitsForLock(db);

    await db.select().from(orders).where(eq(orders.id, free)).for("update");
    await app.commit();
    await allFinished(db);
    expect(await statuses(db)).toEqual(Array(202).fill("completed"));
    expect(await allAttempts(db)).toEqual([]);
  },
);
