import type { Handler } from "drizzle-jobs";
import { sql } from "drizzle-orm";
import { expect, test, vi } from "vitest";
import { z } from "zod";
import { orders } from "../../../examples/shop/schema.js";
import { aborted, gate } from "../../support/events.js";
import { allAttempts, allJobs, errorOf, placeOrder } from "../../support/queue-checks.js";
import { openShop, postgresTest, type ShopDb } from "../../support/shop.js";

/** Gives one job one attempt, and tells what the database then holds. */
async function runOnce(handler: Handler<unknown, unknown, ShopDb>, timeout = "1m") {
  const { db, queue, worker, logs } = await openShop();
  const result = z.number().nullable();
  const checkout = queue.define("checkout", { maxAttempts: 1, result, timeout });
  await checkout.enqueue(db);
  await worker()
    .handle(checkout, handler as never)
    .drain();
  const [job] = await allJobs(db);
  const errors = (await allAttempts(db)).map(({ error }) => error);
  return { ...job, orders: await db.$count(orders), errors, logs };
}

test("the writes, the result and the completion commit together", async () => {
  const outcome = await runOnce(async ({ complete }) => {
    expect(await complete(placeOrder)).toBe(1);
    return 99;
  });
  expect(outcome).toMatchObject({ status: "completed", result: 1, orders: 1, logs: [] });
});

test("a throw inside rolls the writes back, and fails the attempt even if it is caught", async () => {
  const outcome = await runOnce((job) =>
    job
      .complete(async (tx) => {
        await placeOrder(tx);
        throw new Error("Declined");
      })
      .catch(() => 1),
  );
  expect(outcome).toMatchObject({ status: "failed", orders: 0, errors: [{ message: "Declined" }] });
});

test("a handler may try job.complete again after it failed", async () => {
  const outcome = await runOnce((job) =>
    job.complete(() => Promise.reject(new Error("Deadlock"))).catch(() => job.complete(placeOrder)),
  );
  expect(outcome).toMatchObject({ status: "completed", orders: 1, errors: [] });
});

test("an invalid result rolls the writes back", async () => {
  const outcome = await runOnce((job) => job.complete((tx) => placeOrder(tx).then(String)));
  expect(outcome).toMatchObject({ orders: 0, errors: [{ code: "INVALID_RESULT" }] });
});

test("the worker awaits a job.complete that the handler does not", async () => {
  const outcome = await runOnce((job) => void job.complete(placeOrder));
  expect(outcome).toMatchObject({ status: "completed", result: 1, orders: 1 });
});

test("a job.complete that nobody awaits fails the attempt, and not the process", async () => {
  const outcome = await runOnce((job) => void job.complete((tx) => tx.execute(sql`select 1 / 0`)));
  expect(outcome).toMatchObject({ status: "failed", errors: [{ cause: { code: "22012" } }] });
});

test("a throw after the completion is logged, and undoes nothing", async () => {
  const outcome = await runOnce(async (job) => {
    await job.complete(placeOrder);
    throw new Error("Metrics are down");
  });
  expect(outcome).toMatchObject({ status: "completed", orders: 1, errors: [] });
  expect(outcome.logs).toEqual([expect.stringContaining("Metrics are down")]);
});

test.for([
  ["complete", "complete", { status: "completed", orders: 1 }],
  ["complete", "snooze", { status: "completed", orders: 1 }],
  ["snooze", "complete", { status: "pending", orders: 0 }],
  ["snooze", "snooze", { status: "pending", orders: 0 }],
] as const)("%s wins over a later %s", async ([first, second, expected]) => {
  let settled: unknown;
  const outcome = await runOnce(async (job) => {
    const settle = { complete: () => job.complete(placeOrder), snooze: () => job.snooze("1h") };
    settled = await Promise.allSettled([settle[first](), settle[second]()]);
  });
  expect(settled).toMatchObject([{ status: "fulfilled" }, { reason: { code: "ALREADY_SETTLED" } }]);
  expect(outcome).toMatchObject(expected);
});

test("once the handler has returned, job.complete runs nothing", async () => {
  const late = vi.fn();
  let complete = (): unknown => undefined;
  await runOnce((job) => {
    complete = () => job.complete(late);
    return 1;
  });
  expect((await errorOf(complete)).code).toBe("ALREADY_SETTLED");
  expect(late).not.toHaveBeenCalled();
});

test("a timeout inside job.complete rolls it back, and its `tx` takes no more", async () => {
  const inside = gate<ShopDb>();
  const outcome = await runOnce(
    (job) =>
      job.complete(async (tx) => {
        await placeOrder(tx);
        inside.open(tx);
        await gate().opened;
      }),
    "2s",
  );
  expect(outcome).toMatchObject({ status: "failed", orders: 0, errors: [{ code: "TIMED_OUT" }] });
  await expect(placeOrder(await inside.opened)).rejects.toThrow("has ended");
});

test("a timeout after the completion fires the signal, and undoes nothing", async () => {
  const outcome = await runOnce(async (job) => {
    await job.complete(placeOrder);
    await aborted(job.signal);
  }, "2s");
  expect(outcome).toMatchObject({ status: "completed", orders: 1, errors: [] });
});

test("a follow-up job commits with the completion, and the same drain runs it", async () => {
  const { db, queue, worker } = await openShop();
  const countdown = queue.define<number>("countdown");
  await countdown.enqueue(db, 3);
  await worker()
    .handle(countdown, (job) =>
      job.complete((tx) => job.payload > 0 && countdown.enqueue(tx, job.payload - 1)),
    )
    .drain();
  expect(await allJobs(db)).toMatchObject(
    [3, 2, 1, 0].map((payload) => ({ payload, status: "completed" })),
  );
});

postgresTest("a cancel during job.complete rolls its writes back", async () => {
  const { db, queue, worker } = await openShop();
  const checkout = queue.define("checkout");
  await checkout.enqueue(db);
  await worker({ listen: false, pollInterval: "1h" })
    .handle(checkout, (job) =>
      job.complete(async (tx) => {
        await placeOrder(tx);
        await queue.cancel(db, job.id);
      }),
    )
    .drain();

  expect(await allJobs(db)).toMatchObject([{ status: "cancelled" }]);
  expect([await db.$count(orders), await allAttempts(db)]).toEqual([0, []]);
});
