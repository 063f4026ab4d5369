// `drain({ for })`. Its window is real time, so these tests leave wide margins and count runs.
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { openFlow } from "../../features/workflows/support.js";
import { allFinished } from "../../support/jobs.js";
import { allAttempts, errorOf, range, statuses } from "../../support/queue-checks.js";

const never = () => new Promise(() => {});

test("a drain waits for a sleep that ends in its time, and tells of one that does not", async () => {
  const { db, flow, worker, row } = await openFlow();
  const working = worker().handle(flow, async (job) => {
    await job.sleep("short", 300);
    await job.sleep("long", "1h");
  });
  const { id } = await flow.enqueue(db);
  const { nextDueAt } = await working.drain({ for: "50s" });
  expect(nextDueAt).toEqual((await row(id)).runAt);
  expect(nextDueAt.getTime()).toBeGreaterThan(Date.now() + 3_000_000);
});

test("nextDueAt goes by this worker's names, with their ticks, priorities and pauses", async () => {
  const { db, queue, flow, double, worker, note } = await openFlow();
  const working = worker().handle(flow, (job) => job.receive("never", note));
  const next = async () => (await working.drain()).nextDueAt?.getUTCFullYear();
  await flow.enqueue(db);
  await double.enqueue(db, 1, { runAt: new Date("2090-01-01") });
  expect(await next()).toBeUndefined();
  await flow.enqueue(db, null, { runAt: new Date("2200-06-01") });
  expect(await next()).toBe(2200);
  await flow.enqueue(db, null, { runAt: new Date("2100-06-01"), priority: 5 });
  expect(await next()).toBe(2100);
  await flow.schedule(db, "yearly", { cron: "0 0 1 1 *" });
  expect(await next()).toBe(new Date().getUTCFullYear() + 1);
  await flow.pause(db);
  expect(await next()).toBeUndefined();

  const held = queue.define("held");
  await held.enqueue(db);
  await held.claim(db, { lease: "1h" });
  const { nextDueAt } = await worker()
    .handle(held, () => {})
    .drain();
  expect((nextDueAt.getTime() - Date.now()) / 3_600_000).toBeCloseTo(1, 1);
});

test("a step that would not end in time is left for the next drain, so none is paid for twice", async () => {
  const { db, flow, worker } = await openFlow();
  const started: number[] = [];
  const handler = async (job) => {
    for (const n of range(3)) await job.step(n, () => sleep(started.push(n) && 1_500));
  };
  await flow.enqueue(db);
  const { nextDueAt } = await worker().handle(flow, handler).drain({ for: "4500ms" });
  expect([started.length < 3, nextDueAt.getTime() <= Date.now()]).toEqual([true, true]);
  await worker().handle(flow, handler).drain({ for: "50s" });
  expect([started, await statuses(db), await allAttempts(db)]).toEqual([
    [0, 1, 2],
    ["completed"],
    [],
  ]);
});

test.each([
  ["step", (job) => job.step("hung", never), "hung"],
  ["job", never, undefined],
])("a %s that can never fit fails, and says so", async (_, handler, step) => {
  const { db, flow, worker } = await openFlow();
  await flow.enqueue(db, null, { maxAttempts: 1 });
  // On a busy machine it may start too late to count as having had the whole time.
  while ((await statuses(db))[0] !== "failed")
    await worker().handle(flow, handler).drain({ for: "1s" });
  const [{ outcome, error }] = await allAttempts(db);
  expect([outcome, error.step, error.message]).toEqual([
    "timed_out",
    step,
    expect.stringContaining('drain({ for: "1s" })'),
  ]);
});

test("work that began late and is cut off spends no attempt", async () => {
  const { db, flow, worker, row } = await openFlow();
  const { id } = await flow.enqueue(db, null, { delay: 1_200, maxAttempts: 1 });
  let runs = 0;
  await worker()
    .handle(flow, () => ++runs && never())
    .drain({ for: "3s" });
  expect([runs, await row(id)]).toMatchObject([1, { status: "pending", attempt: 0 }]);
});

test.each([
  [
    "a step's next attempt",
    (job, fail) =>
      job.step("a", ({ attempt }) => (attempt === 1 ? fail() : never()), { backoff: 0 }),
  ],
  [
    "a step after a caught error",
    (job, fail) => job.step("a", fail).catch(() => job.step("b", never)),
  ],
])("%s that began late is not taken for work that can never fit", async (_, handler) => {
  const { db, flow, worker, row } = await openFlow();
  const { id } = await flow.enqueue(db, null, { maxAttempts: 1 });
  const fail = () => sleep(1_200).then(() => Promise.reject(new Error("No")));
  await worker()
    .handle(flow, (job) => handler(job, fail))
    .drain({ for: "3s" });
  expect(await row(id)).toMatchObject({ status: "pending", attempt: 0 });
});

test("a time with no unit, an unknown option and a started worker are refused", async () => {
  const { flow, worker } = await openFlow();
  const working = worker().handle(flow, () => {});
  expect((await errorOf(() => working.drain({ for: 50 }))).message).toMatch(/drain: for/);
  expect((await errorOf(() => working.drain({ until: 1 } as never))).message).toMatch(/until/);
  await working.start();
  expect((await errorOf(() => working.drain({ for: "1s" }))).message).toMatch(/started/);
});

test("a worker cannot be started during a limited drain, whose end would stop its claims", async () => {
  const { db, flow, worker } = await openFlow();
  const working = worker().handle(flow, () => {});
  const drained = working.drain({ for: "50s" });
  expect((await errorOf(() => working.start())).message).toMatch(/drain/);
  await drained;
  await working.start();
  await flow.enqueue(db);
  await allFinished(db);
});
