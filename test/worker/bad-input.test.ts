import { createQueue } from "drizzle-jobs";
import * as stock from "drizzle-jobs/schema";
import { drizzle } from "drizzle-orm/node-postgres";
import { expect, test } from "vitest";
import * as schema from "../../examples/shop/schema.js";
import { errorOf, refusalOf } from "../support/queue-checks.js";
import { type Case, expectInvalid, newQueue } from "../support/refusals.js";
import { openShop } from "../support/shop.js";

test("a worker refuses a job of another queue over the same tables", () => {
  const stranger = createQueue(schema).define("job");
  const worker = createQueue(schema).worker(drizzle.mock());
  expect(() => worker.handle(stranger, () => {})).toThrow("a job from this queue's define()");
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
