import { createQueue } from "drizzle-jobs";
import { expect, test } from "vitest";
import * as schema from "../../../../examples/shop/schema.js";
import { jobSteps, orders } from "../../../../examples/shop/schema.js";
import { launch } from "../../../support/processes.js";
import {
  allAttempts,
  allJobs,
  expireLeases,
  placeOrder,
  range,
  statuses,
  stepsOf,
} from "../../../support/queue-checks.js";
import { openShop, pgliteShop, postgresTest } from "../../../support/shop.js";

const program = new URL("programs/steps.ts", import.meta.url);

test("a retry, a snooze and a manual retry skip finished steps, and get the same values", async () => {
  const { db, queue, worker } = await openShop();
  const onboard = queue.define("onboard", { backoff: 0, maxAttempts: 2 });
  const { id } = await onboard.enqueue(db);
  const values = {
    date: new Date(0),
    nothing: undefined,
    null: null,
    zero: 0,
    text: "",
    constructor: [1],
  };
  const [ran, seen] = [[], []];
  const working = worker().handle(onboard, async (job) => {
    const steps = Object.entries(values).map(([name, value]) =>
      job.step(name, () => ran.push(name) && value),
    );
    const round = seen.push(await Promise.all(steps));
    if (round === 1) return job.snooze(0);
    if (round < 4) throw new Error("Not yet");
  });
  await working.drain();
  await queue.retry(db, id);
  await working.drain();

  expect(ran).toEqual(Object.keys(values));
  expect(seen).toEqual(Array(4).fill([new Date(0).toISOString(), undefined, null, 0, "", [1]]));
  expect(await statuses(db)).toEqual(["completed"]);
});

test("a transactional step that throws leaves nothing, and can be tried again at once", async () => {
  const { db, queue, worker } = await openShop();
  const onboard = queue.define("onboard");
  await onboard.enqueue(db);
  await worker()
    .handle(onboard, async (job) => {
      const failing = (tx) => placeOrder(tx).then(() => Promise.reject(new Error("No")));
      await job.step("order", failing, { transaction: true }).catch(() => {});
      await job.step("order", placeOrder, { transaction: true });
    })
    .drain();
  expect(await db.select().from(orders)).toMatchObject([{ id: 2 }]);
  expect(await statuses(db)).toEqual(["completed"]);
  expect(await db.select().from(jobSteps).orderBy(jobSteps.try)).toMatchObject([
    { name: "order", try: 1, status: "failed", kept: true, error: { message: "No" } },
    { name: "order", try: 2, status: "completed", value: 2 },
  ]);
});

test.for([
  [
    "a repeated name",
    (job) => job.step("a", () => 1).then(() => job.step("a", () => 2)),
    '"a" came twice',
  ],
  ["a value that is not JSON", (job) => job.step("a", () => ({ total: 1n })), 'step("a").total'],
  [
    "the same in a transaction",
    (job) => job.step("a", async (tx) => [await placeOrder(tx), Number.NaN], { transaction: true }),
    'step("a")[1]',
  ],
])("%s fails the job for good", async ([, handler, text]) => {
  const { db, queue, worker } = await openShop();
  const onboard = queue.define("onboard");
  await onboard.enqueue(db);
  await worker().handle(onboard, handler).drain();
  expect(await statuses(db)).toEqual(["failed"]);
  expect(await allAttempts(db)).toMatchObject([
    { error: { code: "INVALID_STEP", message: expect.stringContaining(text) } },
  ]);
  expect(await db.$count(orders)).toBe(0);
});

test("a step that the handler does not await is stored before the job completes", async () => {
  const { db, queue, worker } = await openShop();
  const onboard = queue.define("onboard");
  await onboard.enqueue(db);
  await worker()
    .handle(onboard, (job) => {
      for (const n of range(3)) job.step(n, placeOrder, { transaction: true });
    })
    .drain();
  expect(await db.$count(orders)).toBe(3);
  expect(Object.keys(await stepsOf(db))).toEqual(["0", "1", "2"]);
});

postgresTest.for([
  ["in the plain step", 2, ["in the plain step", "in the transaction", "after the steps"]],
  ["in the transaction", 1, ["in the transaction", "after the steps"]],
  ["after the steps", 1, ["after the steps"]],
])("after a SIGKILL %s, another process goes on from there", async ([stopAt, attempt, places]) => {
  const { url, db, queue } = await openShop();
  await queue.define("onboard").enqueue(db);
  const first = launch(program, { url, stopAt });
  await first.message("at", { place: stopAt });
  await first.kill();
  await expireLeases(db);

  const second = launch(program, { url });
  const { orderId } = await second.message("finished");
  expect(second.messages("at").map(({ place }) => place)).toEqual(places);
  expect(await db.select().from(orders)).toMatchObject([
    { id: orderId, customer: `Customer of attempt ${attempt}` },
  ]);
});

postgresTest.for(["in the plain step", "in the transaction"])(
  "a worker that loses its lease %s stores nothing",
  async (stopAt) => {
    const { url, db, queue } = await openShop();
    const onboard = queue.define("onboard");
    await onboard.enqueue(db);
    const stale = launch(program, { url, stopAt });
    await stale.message("at", { place: stopAt });
    const steps = await stepsOf(db);
    await db.transaction(async (tx) => {
      await expireLeases(tx);
      expect(await onboard.claim(tx, { lease: "1h" })).toMatchObject([{ attempt: 2 }]);
    });

    stale.send("go");
    await stale.message("drained");
    expect(stale.messages("finished")).toEqual([]);
    expect(await allJobs(db)).toMatchObject([{ status: "processing", attempt: 2, failures: 0 }]);
    expect(await stepsOf(db)).toEqual(steps);
    expect(await db.$count(orders)).toBe(0);
  },
);

test("on PGlite, a job's transaction can await its progress and its parents", async () => {
  const db = await pgliteShop();
  const queue = createQueue(schema);
  const sum = queue.define("sum", { timeout: "10s", maxAttempts: 1 });
  const { id } = await sum.enqueue(db);
  await sum.enqueue(db, null, { dependsOn: [id] });

  const parents: number[] = [];
  const worker = queue.worker(db).handle(sum, async (job) => {
    await job.step("first", () => job.progress(0.5), { transaction: true });
    await job.complete(async () => {
      await job.progress(1);
      parents.push(...(await job.parents()).map((parent) => parent.id));
    });
  });
  await worker.drain();
  const done = { status: "completed", progress: 1 };
  expect(await allJobs(db)).toMatchObject([done, done]);
  expect(parents).toEqual([id]);
});

test("progress that is not JSON is logged, and the job goes on", async () => {
  const { db, queue, worker, logs } = await openShop();
  const onboard = queue.define("onboard");
  await onboard.enqueue(db);
  await worker()
    .handle(onboard, (job) => job.progress({ done: 0 / 0 }))
    .drain();
  expect(await allJobs(db)).toMatchObject([{ status: "completed", progress: null }]);
  expect(logs).toEqual([expect.stringContaining("progress.done is not a finite number")]);
});

test("a step may return what a query with no `returning` gives", async () => {
  const { db, queue, worker } = await openShop();
  const onboard = queue.define("onboard");
  await placeOrder(db);
  await onboard.enqueue(db);
  await worker()
    .handle(onboard, (job) =>
      job.step("pay", (tx) => tx.update(orders).set({ paid: true }), { transaction: true }),
    )
    .drain();
  expect(await statuses(db)).toEqual(["completed"]);
  expect(await db.select().from(orders)).toMatchObject([{ paid: true }]);
});

test("on PGlite, a step inside a transactional step does not wait for its transaction", async () => {
  const db = await pgliteShop();
  const queue = createQueue(schema);
  const job = queue.define("job", { maxAttempts: 1 });
  await job.enqueue(db);
  await queue
    .worker(db)
    .handle(job, ({ step }) => step("outer", () => step("inner", () => 7), { transaction: true }))
    .drain();
  expect(await statuses(db)).toEqual(["completed"]);
  expect(await stepsOf(db)).toMatchObject({ inner: { value: 7 }, outer: { value: 7 } });
});
