import { and, eq, gt, sql } from "drizzle-orm";
import { expect, test } from "vitest";
import { jobs } from "../../../examples/shop/schema.js";
import { aborted, eventually, gate, nextEvents } from "../../support/events.js";
import { allFinished } from "../../support/jobs.js";
import { allJobs, range, statuses } from "../../support/queue-checks.js";
import { AT_FIRST_TRY, addOrders, credit, states, totals, untilCount } from "../../support/rows.js";
import { postgresTest } from "../../support/shop.js";
import { holdingFirst, openBatches, watchingKey } from "./support.js";

/** Starts a worker on three jobs, and holds their batch before it goes on with `rest`. */
async function runningBatch(rest?, settings?) {
  const shop = await openBatches({ maxAttempts: 1 });
  await addOrders(shop.db, 3);
  await shop.add(range(3));
  const { handler, held, proceed } = holdingFirst(rest);
  const worker = shop.batcher(handler, {}, settings);
  await worker.start();
  return { ...shop, worker, proceed, batch: await held };
}

const creditAll = (batch) =>
  batch.complete(async (tx) => {
    for (const job of batch.jobs) await credit(tx, job.id);
  });

test("a job that waits for its batch is pending, and can be cancelled", async () => {
  const { db, queue, add, batcher, seen } = await openBatches();
  const { by, sawAll } = watchingKey();
  await add([0, 1]);
  await batcher(undefined, { size: 3, wait: "1h", by }).start();
  await sawAll(2);
  expect(await statuses(db)).toEqual(["pending", "pending"]);
  await queue.cancel(db, 1);
  await add([2, 3]);
  await allFinished(db);
  expect(seen).toEqual([[1, 2, 3]]);
});

postgresTest("a cancel in a batch that waits for a slot loses none of the others", async () => {
  const { db, queue, add, batcher, seen } = await openBatches();
  await add(range(300));
  let victim: number;
  const gone = gate();
  const cancelOneAhead = async (batch) => {
    if (victim) return;
    const ahead = and(eq(jobs.status, "processing"), gt(jobs.id, batch.jobs.at(-1).id));
    victim = (await db.select().from(jobs).where(ahead).limit(1))[0]?.id;
    if (victim) await Promise.all([queue.cancel(db, victim), gone.opened]);
  };
  const worker = batcher(cancelOneAhead, { size: 3 }, { concurrency: 1 });
  for (const name of ["cancelled", "released"] as const)
    worker.on(name, ({ id }) => id === victim && gone.open());
  await worker.start();
  await allFinished(db);

  expect(seen.flat().sort((a, b) => a - b)).toEqual(range(300).filter((n) => n + 1 !== victim));
  expect((await states(db)).toSpliced(victim - 1, 1)).toEqual(Array(299).fill(AT_FIRST_TRY));
});

test("a cancel fires that job's signal alone, and the rest complete", async () => {
  const { db, queue, batch, proceed, sizes } = await runningBatch();
  await queue.cancel(db, 2);
  expect(await aborted(batch.jobs[1].signal)).toMatchObject({ code: "CANCELLED" });
  expect([batch, ...batch.jobs].map(({ signal }) => signal.aborted)).toEqual([
    false,
    false,
    true,
    false,
  ]);
  proceed();
  await allFinished(db);
  expect(await statuses(db)).toEqual(["completed", "cancelled", "completed"]);
  expect(sizes()).toEqual([3]);
});

test("batch.signal fires once every job is gone, and the slot is free", async () => {
  const { db, queue, batch, worker } = await runningBatch();
  for (const id of [1, 2, 3]) await queue.cancel(db, id);
  expect(await aborted(batch.signal)).toMatchObject({ code: "CANCELLED" });
  expect(worker.health().running).toBe(0);
});

const LOSSES = {
  "a cancel": ({ db, queue }) => queue.cancel(db, 2),
  "a deleted job": ({ db }) => db.delete(jobs).where(eq(jobs.id, 2)),
  "a lost lease": ({ db }) =>
    db
      .update(jobs)
      .set({ leaseToken: crypto.randomUUID(), lockedUntil: sql`now() + interval '1h'` })
      .where(eq(jobs.id, 2)),
};

test.for(Object.keys(LOSSES))(
  "after %s, batch.complete commits nothing and the rest run again",
  async (loss) => {
    const shop = await runningBatch(creditAll);
    await LOSSES[loss](shop);
    shop.proceed();
    await untilCount(shop.db, "status = 'completed' and failures = 0", 2);
    expect(await totals(shop.db)).toEqual([1, 0, 1]);
    expect(shop.seen).toEqual([
      [0, 1, 2],
      [0, 2],
    ]);
  },
);

test("every job's lease is renewed while the batch runs", async () => {
  const { db, proceed } = await runningBatch(creditAll, { lease: 600 });
  const [{ lockedUntil }] = await allJobs(db);
  await eventually(async () =>
    expect(await db.$count(jobs, gt(jobs.lockedUntil, new Date(+lockedUntil + 600)))).toBe(3),
  );
  proceed();
  await allFinished(db);
  expect(await states(db)).toEqual(Array(3).fill(AT_FIRST_TRY));
});

test("stop waits for a running batch", async () => {
  const { db, worker, proceed } = await runningBatch(creditAll);
  const stopped = worker.stop({ grace: "1m" });
  proceed();
  await stopped;
  expect(await states(db)).toEqual(Array(3).fill(AT_FIRST_TRY));
});

postgresTest("after the grace, stop fires the signal, rolls back and hands back", async () => {
  const written = gate();
  const { db, worker, batch, proceed } = await runningBatch(({ complete }) =>
    complete(async (tx) => {
      await credit(tx, 1);
      written.open();
      await gate().opened;
    }),
  );
  proceed();
  await written.opened;
  await Promise.all([nextEvents(worker, "released", 3), worker.stop({ grace: 0 })]);

  expect(batch.signal.reason).toMatchObject({ code: "STOPPED" });
  expect(await totals(db)).toEqual([0, 0, 0]);
  expect(await allJobs(db)).toMatchObject(
    Array(3).fill({ status: "pending", attempt: 0, djBatchLimit: null }),
  );
});
