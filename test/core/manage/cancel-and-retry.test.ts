import { eq } from "drizzle-orm";
import { expect, test } from "vitest";
import { jobs } from "../../../examples/shop/schema.js";
import { aborted, gate, nextEvents } from "../../support/events.js";
import { allAttempts, allJobs, placeOrder, statuses } from "../../support/queue-checks.js";
import { openShop } from "../../support/shop.js";

const STATUSES = ["pending", "processing", "waiting", "completed", "failed", "cancelled"] as const;

test.for([
  ["cancel", 3, "cancelled,cancelled,cancelled,completed,failed,cancelled,pending"],
  ["retry", 2, "pending,processing,waiting,completed,pending,pending,pending"],
] as const)("%s changes only the matching jobs that it can", async ([method, count, expected]) => {
  const { db, queue } = await openShop();
  const orderId = await placeOrder(db);
  const linked = STATUSES.map((status) => ({ name: "ship", payload: 0, status, orderId }));
  await db.insert(jobs).values([...linked, { name: "ship", payload: 0 }]);

  expect(await queue[method](db, eq(jobs.orderId, orderId))).toBe(count);
  expect(await queue[method](db, 404)).toBe(0);
  expect((await statuses(db)).join()).toBe(expected);
});

test("a cancel rolls back with its transaction", async () => {
  const { db, queue } = await openShop();
  const { id } = await queue.define("ship").enqueue(db);
  const attempt = db.transaction(async (tx) => (await queue.cancel(tx, id)) > 0 && tx.rollback());
  await expect(attempt).rejects.toThrow("Rollback");
  expect(await statuses(db)).toEqual(["pending"]);
});

test.for([
  ["LISTEN", { pollInterval: "1h", lease: "1h" }],
  ["polling", { listen: false, pollInterval: 50, lease: "1h" }],
] as const)("by %s, a cancel fires the signal of that job only", async ([, options]) => {
  const { db, queue, worker } = await openShop();
  const ship = queue.define("ship");
  const [first] = await ship.enqueueMany(db, [1, 2]);
  const signals: AbortSignal[] = [];
  const running = worker(options).handle(ship, async (job) => {
    signals.push(job.signal);
    throw await aborted(job.signal);
  });
  await Promise.all([nextEvents(running, "started", 2), running.start()]);

  const [events] = await Promise.all([
    nextEvents(running, "cancelled"),
    queue.cancel(db, first.id),
  ]);
  expect(events).toEqual([{ id: first.id, name: "ship", attempt: 1 }]);
  expect(signals.map((signal) => signal.reason?.code)).toEqual(["CANCELLED", undefined]);
  expect(await statuses(db)).toEqual(["cancelled", "processing"]);
  expect(await allAttempts(db)).toEqual([]);
});

test("a run that was cancelled cannot settle the job after a retry", async () => {
  const { db, queue, worker } = await openShop();
  const ship = queue.define("ship", { maxAttempts: 1 });
  const { id } = await ship.enqueue(db);
  const [firstRun, secondRun] = [gate(), gate()];
  const running = worker({ listen: false, pollInterval: 50 }).handle(ship, async (job) => {
    if (job.attempt === 2) return secondRun.opened;
    await firstRun.opened;
    throw new Error("Too late to count");
  });
  await Promise.all([nextEvents(running, "started"), running.start()]);

  const restarted = nextEvents(running, "started");
  await db.transaction(async (tx) => {
    await queue.cancel(tx, id);
    await queue.retry(tx, id);
  });
  await restarted;
  firstRun.open();
  secondRun.open();
  await running.stop();
  expect(await allJobs(db)).toMatchObject([{ status: "completed", attempt: 2 }]);
  expect(await allAttempts(db)).toEqual([]);
});

test("a retry wakes a worker, gives a full set of attempts, and keeps the old errors", async () => {
  const { db, queue, worker } = await openShop();
  const ship = queue.define("ship", { maxAttempts: 2, backoff: 0 });
  const { id } = await ship.enqueue(db);
  const running = worker({ pollInterval: "1h" }).handle(ship, () => Promise.reject("No courier"));
  await Promise.all([nextEvents(running, "failed"), running.start()]);
  await Promise.all([nextEvents(running, "failed"), queue.retry(db, id)]);

  expect((await allAttempts(db)).map(({ attempt }) => attempt)).toEqual([1, 2, 3, 4]);
});

test("a job may cancel all of its order's jobs as it completes", async () => {
  const { db, queue, worker } = await openShop();
  const orderId = await placeOrder(db);
  const link = () => ({ orderId });
  const refund = queue.define("refund", { link });
  await refund.enqueue(db);
  await queue.define("ship", { link }).enqueue(db);
  await worker()
    .handle(refund, (job) => job.complete((tx) => queue.cancel(tx, eq(jobs.orderId, orderId))))
    .drain();
  expect(await statuses(db)).toEqual(["completed", "cancelled"]);
});
