import { createQueue, type JobsError } from "drizzle-jobs";
import * as stock from "drizzle-jobs/schema";
import { and } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { expect, test } from "vitest";
import * as schema from "../../examples/shop/schema.js";
import { errorOf, refusalOf } from "../support/queue-checks.js";
import { openShop } from "../support/shop.js";

type Case = [options: unknown, message: RegExp];

const newQueue = () => createQueue(schema);

function expectInvalid(error: JobsError, message: RegExp) {
  expect(error).toMatchObject({ code: "INVALID_OPTION", message: expect.stringMatching(message) });
}

test.for<Case>([
  [{ maxPayloadBytes: "1mb" }, /maxPayloadBytes must be a whole number .* got "1mb"/],
  [{ notify: "no" }, /notify must be true or false/],
  [{ concurrency: 1 }, /unknown option "concurrency"/],
])("createQueue refuses %o", async ([options, message]) => {
  expectInvalid(await errorOf(() => createQueue(schema, options as never)), message);
});

test.for(["", " padded", "two\nlines", "nul\0", "\ud800", "x".repeat(201), 7, undefined])(
  "define refuses bad name %#",
  async (name) => {
    expect((await errorOf(() => newQueue().define(name as never))).code).toBe("INVALID_NAME");
  },
);

test("a name is defined once", async () => {
  const queue = newQueue();
  queue.define("receipt");
  expect((await errorOf(() => queue.define("receipt"))).message).toMatch(/already .* "receipt"/);
});

test.for<Case>([
  [{ retries: 3 }, /unknown option "retries".*maxAttempts/],
  [{ maxAttempts: 0 }, /maxAttempts must be a whole number from 1/],
  [{ maxAttempts: 1 / 0 }, /maxAttempts .* got Infinity/],
  [{ maxLostWorkers: 2 }, /maxLostWorkers must be 1, or at least 3/],
  [{ timeout: 0 }, /timeout must be a duration from 1ms/],
  [{ timeout: "30d" }, /timeout must be a duration from 1ms to 24d/],
  [{ backoff: { type: "exponential" } }, /backoff must be milliseconds/],
  [{ priority: "high" }, /priority .* got "high"/],
  [{ retention: true }, /retention must be milliseconds/],
  [{ retention: { done: "1d" } }, /retention: unknown option "done"/],
  [{ retention: { failed: -1 } }, /retention\.failed/],
  [{ payload: { orderId: "number" } }, /payload must be a Standard Schema/],
  [{ result: true }, /result must be a Standard Schema/],
  [{ link: { orderId: 1 } }, /link must be a function/],
  [() => {}, /options must be an object, but got a function/],
])("define refuses %o", async ([options, message]) => {
  expectInvalid(await errorOf(() => newQueue().define("receipt", options as never)), message);
});

test.for<Case>([
  [{ dealy: "1s" }, /unknown option "dealy"/],
  [{ delay: "30" }, /delay must be .* a unit/],
  [{ delay: "1h 30" }, /delay must be .* a unit/],
  [{ delay: "soon" }, /delay .* got "soon"/],
  [{ delay: -1e12 }, /delay must be a duration from 0ms/],
  [{ delay: Number.NaN }, /delay .* got NaN/],
  [{ delay: 1e300 }, /delay must be a duration/],
  [{ delay: new Date(0) }, /delay .* got a Date/],
  [{ delay: 1, runAt: new Date(0) }, /either delay or runAt/],
  [{ runAt: new Date("") }, /runAt .* an invalid Date/],
  [{ runAt: new Date(8e15) }, /runAt must be/],
  [{ runAt: 1_900_000_000 }, /runAt must be/],
  [{ runAt: "2030-01-31T09:00:00" }, /runAt .* with a zone/],
  [{ runAt: "2030-02-30T09:00:00Z" }, /runAt must be/],
  [{ runAt: "2030-01-31T25:00:00Z" }, /runAt must be/],
  [{ priority: 1.5 }, /priority must be a whole number/],
  [{ priority: 2 ** 31 }, /priority must be a whole number/],
  [{ maxAttempts: 0 }, /maxAttempts must be a whole number/],
  [5_000, /options must be an object/],
])("enqueue and enqueueMany refuse %o", async ([options, message]) => {
  const { enqueue, enqueueMany } = newQueue().define("receipt");
  expectInvalid(await refusalOf((db) => enqueue(db, 1, options as never)), message);
  expectInvalid(await refusalOf((db) => enqueueMany(db, [1], options as never)), message);
  const forSecond = (n: unknown) => (n === 2 ? options : {}) as never;
  expectInvalid(await refusalOf((db) => enqueueMany(db, [1, 2], forSecond)), /job 1/);
});

test("enqueue refuses a missing handle, and enqueueMany anything but an array", async () => {
  const { enqueue, enqueueMany } = newQueue().define("receipt");
  expectInvalid(await errorOf(() => enqueue({ orderId: 1 } as never)), /Drizzle `db` or `tx`/);
  expect((await refusalOf((db) => enqueueMany(db, "ab" as never))).message).toContain("an array");
});

test.for<Case>([
  [{ limit: 0 }, /limit must be a whole number from 1/],
  [{ lease: "30" }, /lease must be/],
  [{ batch: 5 }, /unknown option "batch"/],
])("claim refuses %o", async ([options, message]) => {
  const { claim } = newQueue().define("receipt");
  expectInvalid(await refusalOf((db) => claim(db, options as never)), message);
});

test.for([and(), null, true, "1", 1.5, { id: 1 }])("cancel and retry refuse %o", async (which) => {
  const { cancel, retry } = newQueue();
  expectInvalid(await refusalOf((db) => cancel(db, which as never)), /id or a Drizzle condition/);
  expectInvalid(await refusalOf((db) => retry(db, which as never)), /id or a Drizzle condition/);
});

test("complete, fail and extend refuse what did not come from claim", async () => {
  const queue = newQueue();
  queue.define("receipt");
  for (const job of [1, undefined, { id: 1, name: "receipt" }] as never[]) {
    expectInvalid(await refusalOf((db) => queue.complete(db, job)), /claim\(\)/);
    expectInvalid(await refusalOf((db) => queue.fail(db, job, "no")), /claim\(\)/);
    expectInvalid(await refusalOf((db) => queue.extend(db, job)), /claim\(\)/);
  }
});

test.for<Case>([
  [{ concurrency: 0 }, /concurrency must be a whole number from 1/],
  [{ concurrency: "10" }, /concurrency .* got "10"/],
  [{ lease: 30 }, /lease must be a duration from 100ms/],
  [{ pollInterval: 0 }, /pollInterval must be a duration/],
  [{ listen: "false" }, /listen must be true or false/],
  [{ logger: () => {} }, /logger must be an object with warn and error/],
  [{ interval: 1 }, /unknown option "interval"/],
])("worker refuses %o", async ([options, message]) => {
  expectInvalid(await refusalOf((db) => newQueue().worker(db, options as never)), message);
});

test("a worker's methods refuse what they cannot use", async () => {
  const queue = newQueue();
  const receipt = queue.define("receipt");
  const foreign = createQueue(stock).define("receipt");
  const worker = queue.worker(drizzle.mock());
  const handler = () => {};

  expectInvalid(await errorOf(() => worker.start()), /no handlers/);
  expectInvalid(await errorOf(() => worker.drain()), /no handlers/);
  expectInvalid(await errorOf(() => worker.handle("receipt" as never, handler)), /define\(\)/);
  expectInvalid(await errorOf(() => worker.handle(foreign, handler)), /this queue's define/);
  expectInvalid(await errorOf(() => worker.handle(receipt, {} as never)), /must be a function/);
  expectInvalid(await errorOf(() => worker.handle(receipt, handler, { concurrency: 0 })), /from 1/);
  expectInvalid(await errorOf(() => worker.on("done" as never, handler)), /completed/);
  expectInvalid(await errorOf(() => worker.stop({ grace: "5" })), /grace must be/);
  worker.handle(receipt, handler);
  expect((await errorOf(() => worker.handle(receipt, handler))).message).toContain("already");
});

test("a worker refuses a transaction, and a handler added while it runs", async () => {
  const { db, queue, worker } = await openShop();
  await db.transaction(async (tx) => {
    expectInvalid(await errorOf(() => queue.worker(tx)), /pass `db`, not `tx`/);
  });
  const running = worker().handle(queue.define("receipt"), () => {});
  await running.start();
  const late = await errorOf(() => running.handle(queue.define("refund"), () => {}));
  expectInvalid(late, /before start/);
});
