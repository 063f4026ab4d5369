import { createQueue, PermanentError } from "drizzle-jobs";
import { eq, sql } from "drizzle-orm";
import { expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import * as schema from "../../../examples/shop/schema.js";
import { gate } from "../../support/events.js";
import { allFinished } from "../../support/jobs.js";
import { allJobs, errorOf, placeOrder, range, statuses } from "../../support/queue-checks.js";
import { AT_FIRST_TRY, addOrders, credit, states, totals } from "../../support/rows.js";
import { pgliteShop } from "../../support/shop.js";
import { openBatches, throwOn } from "./support.js";

const { jobs, orders } = schema;

test("writes commit once for each good job, however often the batch is rolled back", async () => {
  const { db, add, batcher } = await openBatches({ maxAttempts: 1 });
  await addOrders(db, 20);
  await add(range(20));
  await batcher((batch) =>
    batch.complete(async (tx) => {
      for (const job of batch.jobs) await credit(tx, job.id);
      throwOn(7)(batch);
    }),
  ).drain();
  expect(await totals(db)).toEqual(range(20).map((n) => +(n !== 7)));
  expect(await statuses(db)).toEqual(range(20).map((n) => (n === 7 ? "failed" : "completed")));
});

test("an invalid result rolls back every write, and the other jobs write again", async () => {
  const { db, add, batcher } = await openBatches({ result: z.number() });
  await addOrders(db, 3);
  await add([1, "two", 3]);
  await batcher((batch) =>
    batch.complete(async (tx) => {
      for (const job of batch.jobs) await credit(tx, job.id);
      return batch.jobs.map((job) => job.payload);
    }),
  ).drain();
  expect(await totals(db)).toEqual([1, 0, 1]);
});

test("job.fail undoes no write, and a savepoint does", async () => {
  const { db, add, batcher } = await openBatches();
  await addOrders(db, 3);
  await add(range(3));
  await batcher(({ complete, jobs: [bare, wrapped, fine] }) =>
    complete(async (tx) => {
      for (const job of [bare, fine]) await credit(tx, job.id);
      bare.fail(new PermanentError("Declined"));
      await tx
        .transaction((inner) =>
          credit(inner, wrapped.id).then(() => inner.execute(sql`select 1/0`)),
        )
        .catch(wrapped.fail);
    }),
  ).drain();
  expect(await totals(db)).toEqual([1, 0, 1]);
  expect(await statuses(db)).toEqual(["failed", "pending", "completed"]);
});

test.for([
  ["swallows", (completion) => completion.catch(() => {})],
  ["does not await", () => {}],
])("no job completes if the handler %s a batch.complete that fails", async ([, treat]) => {
  const { db, add, batcher, sizes } = await openBatches({ maxAttempts: 1 });
  await add(range(2));
  await batcher((batch) => treat(batch.complete((tx) => tx.execute(sql`select 1/0`)))).drain();
  expect(sizes()).toEqual([2, 1, 1]);
  expect(await statuses(db)).toEqual(["failed", "failed"]);
});

test("a handler may fail the job at fault and try again, but commits only once", async () => {
  const { db, add, batcher, sizes } = await openBatches();
  await add(range(3));
  const late = [];
  await batcher(async ({ complete, jobs }) => {
    await complete(() => Promise.reject(new Error("Bad job"))).catch(jobs[0].fail);
    await complete(placeOrder);
    late.push(await errorOf(() => complete(placeOrder)), await errorOf(jobs[1].fail));
  }).drain();
  expect(late).toMatchObject(Array(2).fill({ code: "ALREADY_SETTLED" }));
  expect([sizes(), await db.$count(orders)]).toEqual([[3], 1]);
  expect(await statuses(db)).toEqual(["pending", "completed", "completed"]);
});

test("a throw after the commit is logged once, and undoes nothing", async () => {
  const { db, add, batcher, logs } = await openBatches();
  await add(range(3));
  await batcher(async (batch) => {
    await batch.complete(placeOrder);
    throw new Error("Metrics are down");
  }).drain();
  expect(await states(db)).toEqual(Array(3).fill(AT_FIRST_TRY));
  expect(logs).toEqual([expect.stringMatching(/after it was settled.*Metrics are down/s)]);
});

test("a callback that breaks its own fence is not run for ever", async () => {
  const { db, add, batcher, sizes } = await openBatches({ maxAttempts: 1 });
  await add(range(2));
  await batcher((batch) =>
    batch.complete((tx) => tx.update(jobs).set({ leaseToken: crypto.randomUUID() })),
  ).drain();
  expect(sizes()).toEqual([2, 1, 1]);
  expect(await statuses(db)).toEqual(["failed", "failed"]);
});

test("a timeout rolls the transaction back", async () => {
  const { db, add, batcher } = await openBatches({ timeout: 300, maxAttempts: 1 });
  await add(range(2));
  await batcher((batch) =>
    batch.complete((tx) => placeOrder(tx).then(() => gate().opened)),
  ).drain();
  expect(await db.$count(orders)).toBe(0);
  expect(await statuses(db)).toEqual(["failed", "failed"]);
});

test("the callback may delete or cancel jobs of its own batch", async () => {
  const { db, queue, add, batcher, sizes, logs } = await openBatches();
  await add(range(3));
  await batcher((batch) =>
    batch.complete(async (tx) => {
      await placeOrder(tx);
      await tx.delete(jobs).where(eq(jobs.id, 1));
      await queue.cancel(tx, 2);
    }),
  ).drain();
  expect([sizes(), await db.$count(orders), logs]).toEqual([[3], 1, []]);
  expect(await states(db)).toEqual([AT_FIRST_TRY, AT_FIRST_TRY]);
});

test("it frees each job's children, who read their own parents' results", async () => {
  const { db, queue, add, batcher } = await openBatches({ result: z.number() });
  const child = queue.define("child");
  for (const { id } of await add([10, 20, 30])) await child.enqueue(db, id, { dependsOn: [id] });
  const read = {};
  await batcher((batch) => batch.complete(() => batch.jobs.map((job) => job.payload)))
    .handleBatch(child, async ({ jobs }) => {
      for (const job of jobs) read[job.payload] = await job.parents();
    })
    .start();
  await allFinished(db);
  expect(read).toMatchObject({ 1: [{ result: 10 }], 2: [{ result: 20 }], 3: [{ result: 30 }] });
});

test.for(["returns", "completes"])("fifoKey lines keep their order if it %s", async (way) => {
  const { db, add, batcher, seen } = await openBatches();
  await add(range(40), (n) => ({ fifoKey: n % 5 }));
  await batcher((batch) => way === "completes" && batch.complete(() => {})).drain();

  expect(seen[0]).toEqual(range(5));
  for (const batch of seen) expect(new Set(batch.map((n) => n % 5)).size).toBe(batch.length);
  for (const key of range(5)) {
    const inLine = (n) => n % 5 === key;
    expect(seen.flat().filter(inLine)).toEqual(range(40).filter(inLine));
  }
  expect(await states(db)).toEqual(Array(40).fill(AT_FIRST_TRY));
});

test("on PGlite, progress inside the callback does not wait for the one connection", async () => {
  const db = await pgliteShop();
  const queue = createQueue(schema);
  const job = queue.define("job");
  await job.enqueueMany(db, [1, 2, 3]);
  const worker = queue.worker(db).handleBatch(job, (batch) =>
    batch.complete(async (tx) => {
      await placeOrder(tx);
      await Promise.all(batch.jobs.map(({ progress, payload }) => progress(payload)));
    }),
  );
  onTestFinished(() => worker.stop({ grace: 0 }));
  await worker.drain();
  expect(await allJobs(db)).toMatchObject(
    [1, 2, 3].map((progress) => ({ status: "completed", progress })),
  );
  expect(await db.$count(orders)).toBe(1);
});
