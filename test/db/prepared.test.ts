// On pg, a worker prepares its statements on the app's pooled connections.
import { expect } from "vitest";
import { placeOrder } from "../support/queue-checks.js";
import { AT_FIRST_TRY, rows, states } from "../support/rows.js";
import { openShop, postgresTest } from "../support/shop.js";

/** A pool of one, so that the app and the worker share a session. */
async function withOneConnection() {
  const shop = await openShop({ max: 1 });
  const job = shop.queue.define("job", { maxAttempts: 1 });
  let callbacks = 0;
  const worker = shop.worker().handle(job, async (job) => {
    await job.step("first", () => 1);
    await job.complete((tx) => ++callbacks && placeOrder(tx));
  });
  const runOne = () => job.enqueue(shop.db).then(() => worker.drain());
  return { ...shop, runOne, callbacks: () => callbacks };
}

postgresTest("the app's session keeps the plans, and none of their settings", async () => {
  const { db, runOne } = await withOneConnection();
  const settings = () => rows(db, "select name, setting from pg_settings order by name");
  const before = await settings();
  await runOne();
  const prepared = await rows(db, "select name, statement from pg_prepared_statements");
  expect(prepared.filter(({ name }) => !name.startsWith("drizzle_jobs_"))).toEqual([]);
  expect(prepared.map(({ statement }) => statement).join()).toMatch(/set status = 'completed'/);
  expect(await settings()).toEqual(before);
});

postgresTest.for([
  "discard all",
  "deallocate all",
  "alter table jobs add column note text",
  "alter table jobs alter column order_id type bigint",
])("after %s, no job fails and no callback runs twice", async (change) => {
  const { db, runOne, callbacks, logs } = await withOneConnection();
  await runOne();
  await runOne();
  await rows(db, change);
  await runOne();
  expect(await states(db)).toEqual(Array(3).fill(AT_FIRST_TRY));
  expect([callbacks(), logs]).toEqual([3, []]);
});

postgresTest("a callback may discard the statement that is to complete its job", async () => {
  const { db, queue, worker } = await openShop({ max: 1 });
  const job = queue.define("job", { maxAttempts: 1 });
  await job.enqueueMany(db, [1, 2, 3]);
  let callbacks = 0;
  await worker()
    .handle(job, (job) => job.complete((tx) => ++callbacks && rows(tx, "deallocate all")))
    .drain();
  expect(await states(db)).toEqual(Array(3).fill(AT_FIRST_TRY));
  expect(callbacks).toBe(3);
});

postgresTest("the pool's own type parsers do not read the worker's rows", async () => {
  const { db, queue, worker } = await openShop({ types: { getTypeParser: () => String } });
  const job = queue.define("job");
  await job.enqueue(db);
  const ids = [];
  await worker()
    .handle(job, ({ id }) => void ids.push(id))
    .drain();
  expect(ids).toEqual([1]);
});
