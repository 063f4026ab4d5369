import { testQueue } from "drizzle-jobs/testing";
import { eq, sql } from "drizzle-orm";
import { expect, onTestFinished, test } from "vitest";
import { jobs } from "../../../examples/shop/schema.js";
import { aborted, gate, nextEvents } from "../../support/events.js";
import { ignore, summary } from "../../support/failures.js";
import { launch } from "../../support/processes.js";
import { FaultyProxy } from "../../support/proxy.js";
import { allAttempts, allJobs, errorOf, range, statuses } from "../../support/queue-checks.js";
import { connect, openShop, postgresTest } from "../../support/shop.js";

async function paying(options = {}) {
  const shop = await openShop();
  const undo = shop.queue.define("undo");
  const pay = shop.queue.define("pay", {
    maxLostWorkers: 1,
    backoff: 0,
    onFailed: undo,
    ...options,
  });
  return { ...shop, pay, undo };
}

postgresTest(
  "the jobs of a killed process fail, are followed, and start nowhere else",
  async () => {
    const { url, db, worker, pay, undo } = await paying();
    await pay.enqueueMany(db, [1, 2, 3]);
    const child = launch(new URL("programs/at-most-once.ts", import.meta.url), { url });
    await child.atLeast(2, "started");
    await child.kill();

    const [paid, causes] = [[], []];
    const working = worker({ pollInterval: 50 })
      .handle(pay, (job) => void paid.push(job.payload))
      .handle(undo, async (job) => void causes.push((await job.parents())[0].error.code));
    const ended = Promise.all([
      nextEvents(working, "failed", 2),
      nextEvents(working, "completed", 3),
    ]);
    await working.start();
    await ended;
    expect([paid, causes]).toEqual([[3], ["WORKER_LOST", "WORKER_LOST"]]);
    expect((await statuses(db)).slice(0, 3)).toEqual(["failed", "failed", "completed"]);
  },
);

test("a stop beyond the grace fails it, and hands back a job of another name", async () => {
  const { db, queue, worker, pay } = await paying();
  const mail = queue.define("mail");
  await pay.enqueue(db);
  await mail.enqueue(db);
  const working = worker();
  for (const definition of [pay, mail]) working.handle(definition, (job) => aborted(job.signal));
  const [started, failed] = [nextEvents(working, "started", 2), nextEvents(working, "failed")];
  await working.start();
  await started;
  await working.stop({ grace: 0 });
  expect(await failed).toMatchObject([{ name: "pay", error: { code: "STOPPED" } }]);
  expect(await summary(db)).toEqual(["pay failed", "mail pending", "undo pending"]);
  expect(await allAttempts(db)).toMatchObject([{ outcome: "lost", error: { code: "STOPPED" } }]);
});

test("a stop within the grace lets it complete, and leaves the next one pending", async () => {
  const { db, worker, pay } = await paying();
  await pay.enqueueMany(db, [1, 2]);
  const finish = gate();
  const working = worker({ concurrency: 1 }).handle(pay, () => finish.opened);
  await Promise.all([nextEvents(working, "started"), working.start()]);
  await Promise.all([working.stop({ grace: "1m" }), finish.open()]);
  expect(await summary(db)).toEqual(["pay completed", "pay pending"]);
});

postgresTest("a worker that was cut off fails it when it is back", async () => {
  const { url, db, worker, pay } = await paying();
  const proxy = await FaultyProxy.start(url);
  onTestFinished(() => proxy.close());
  await pay.enqueue(db);
  let starts = 0;
  const working = worker({ lease: 300 }, connect(proxy.url)).handle(pay, async ({ signal }) => {
    starts++;
    proxy.newcomers = "cut";
    proxy.damageAll("cut");
    await aborted(signal);
    proxy.newcomers = undefined;
  });
  await Promise.all([nextEvents(working, "failed"), working.start()]);
  expect(starts).toBe(1);
  expect(await summary(db)).toEqual(["pay failed", "undo pending"]);
  expect(await allAttempts(db)).toMatchObject([{ error: { code: "DATABASE_ERROR" } }]);
});

postgresTest("losing the connection of job.complete fails it", async () => {
  const { db, worker, pay } = await paying();
  await pay.enqueue(db);
  await worker()
    .handle(pay, (job) =>
      job.complete((tx) => tx.execute(sql`select pg_terminate_backend(pg_backend_pid())`)),
    )
    .drain();
  expect(await summary(db)).toEqual(["pay failed", "undo pending"]);
  expect(await allAttempts(db)).toMatchObject([{ attempt: 1, outcome: "lost" }]);
});

test("a lease that the test clock ends fails it, even if it was claimed ahead, until it is retried", async () => {
  const { db, queue, worker, pay } = await paying();
  const t = testQueue(queue, db);
  const { id } = await pay.enqueue(db);
  await pay.claim(db, { lease: "1m" });
  // As a worker leaves it whose definition does not have the option yet.
  await db.update(jobs).set({ claimedAhead: true }).where(eq(jobs.id, id));
  const working = worker().handle(pay, ignore);
  await t.advance("2m", working);
  expect(await summary(db)).toEqual(["pay failed", "undo pending"]);
  expect(await allAttempts(db)).toMatchObject([{ error: { code: "WORKER_LOST" } }]);

  await queue.retry(db, id);
  await working.drain();
  expect(await summary(db)).toEqual(["pay completed", "undo pending"]);
});

test.for([
  [20, ["pay completed"]],
  [1, ["pay failed", "undo pending"]],
])("with maxAttempts %i, a throw leaves %j", async ([maxAttempts, expected]) => {
  const { db, worker, pay } = await paying({ maxAttempts });
  await pay.enqueue(db);
  await worker()
    .handle(pay, ({ attempt }) =>
      attempt === 1 ? Promise.reject(new Error("Not yet")) : undefined,
    )
    .drain();
  expect(await summary(db)).toEqual(expected);
});

test("a snooze starts it again", async () => {
  const { db, worker, pay } = await paying({ maxAttempts: 1 });
  await pay.enqueue(db);
  let starts = 0;
  await worker()
    .handle(pay, (job) => (++starts === 1 ? job.snooze(0) : undefined))
    .drain();
  expect([starts, await summary(db)]).toEqual([2, ["pay completed"]]);
});

test.for([
  ["plain", {}, {}],
  ["in a line", {}, { fifoKey: "a" }],
  ["limited", { limit: { concurrency: 50 } }, {}],
])("quick jobs that are %s are not claimed ahead, as others are", async ([, options, keys]) => {
  const { db, queue, worker, pay } = await paying(options);
  const working = worker({ concurrency: 4 });
  for (const definition of [pay, queue.define("mail", options)]) {
    await definition.enqueueMany(db, range(30), keys);
    working.handle(definition, ignore);
  }
  await working.drain();
  const ahead = (await allJobs(db)).filter((job) => job.claimedAhead).map((job) => job.name);
  expect(new Set(ahead)).toEqual(new Set(["mail"]));
  expect(new Set(await statuses(db))).toEqual(new Set(["completed"]));
});

test("it cannot run in batches", async () => {
  const { db, queue, worker, pay } = await paying();
  const t = testQueue(queue, db);
  for (const use of [() => worker().handleBatch(pay, ignore), () => t.runBatch(pay, ignore, [1])]) {
    expect(await errorOf(use)).toMatchObject({
      code: "INVALID_OPTION",
      message: expect.stringContaining("maxLostWorkers: 1 rules out"),
    });
  }
});
