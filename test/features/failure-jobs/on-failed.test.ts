import { createQueue } from "drizzle-jobs";
import { testQueue } from "drizzle-jobs/testing";
import { eq, sql } from "drizzle-orm";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import * as schema from "../../../examples/shop/schema.js";
import { jobs } from "../../../examples/shop/schema.js";
import { aborted, gate, nextEvents } from "../../support/events.js";
import { ignore, NO, refuse, summary } from "../../support/failures.js";
import {
  allJobs,
  errorOf,
  expireLeases,
  placeOrder,
  range,
  statuses,
} from "../../support/queue-checks.js";
import { openShop, pgliteShop, postgresTest } from "../../support/shop.js";

/** A shop whose job `ship` is followed by `undo`. `told` gets what each run of `undo` was given. */
async function shipping(options = {}, undoOptions = {}, workerOptions = {}) {
  const shop = await openShop();
  const undo = shop.queue.define("undo", undoOptions);
  const ship = shop.queue.define("ship", { backoff: 0, onFailed: undo, ...options });
  const told = [];
  const working = shop.worker(workerOptions).handle(undo, async ({ payload, parents }) => {
    told.push({ payload, parents: await parents(ship) });
  });
  return { ...shop, ship, undo, told, working };
}

const failedWith = (payload: unknown, error: object) => ({
  payload,
  parents: [{ name: "ship", status: "failed", result: undefined, error }],
});

describe("a job follows", () => {
  const throwAttempt = ({ attempt }) => Promise.reject(new Error(`Attempt ${attempt}`));

  test.for([
    ["the last attempt", { maxAttempts: 3 }, throwAttempt, { message: "Attempt 3" }],
    ["a PermanentError", {}, refuse, { name: "PermanentError", message: "No" }],
    [
      "a timeout",
      { maxAttempts: 1, timeout: 10 },
      (job) => aborted(job.signal),
      { code: "TIMED_OUT" },
    ],
    ["an invalid payload", { payload: z.number() }, ignore, { code: "INVALID_PAYLOAD" }],
    ["an invalid result", { result: z.number() }, () => "text", { code: "INVALID_RESULT" }],
    ["an invalid step", {}, (job) => job.step("big", () => 1n), { code: "INVALID_STEP" }],
    ["a throw in job.complete", {}, (job) => job.complete(refuse), { message: "No" }],
  ])("%s", async ([, options, handler, error]) => {
    const { db, ship, told, working } = await shipping(options);
    await db.insert(jobs).values({ name: "ship", payload: "parcel" });
    await working.handle(ship, handler).drain();
    expect(told).toMatchObject([failedWith("parcel", error)]);
    expect(await summary(db)).toEqual(["ship failed", "undo completed"]);
  });

  test("a completion that the database refuses", async () => {
    const { db, ship, told, working } = await shipping();
    await db.execute(sql`alter table jobs add check (name <> 'ship' or status <> 'completed')`);
    await ship.enqueue(db, 1);
    await working.handle(ship, ignore).drain();
    expect(told).toMatchObject([failedWith(1, { code: "DATABASE_ERROR" })]);
  });

  test("the last of too many lost workers", async () => {
    const { db, ship, told, working } = await shipping({ maxLostWorkers: 3 });
    await ship.enqueue(db, 1);
    for (const _ of range(3)) {
      expect(await ship.claim(db)).toHaveLength(1);
      expect(await db.$count(jobs)).toBe(1);
      await expireLeases(db);
    }
    await working.handle(ship, ignore).drain();
    expect(told).toMatchObject([failedWith(1, { code: "WORKER_LOST" })]);
  });

  test("a loss or an invalid payload that an app's own claim finds", async () => {
    const options = { maxLostWorkers: 1, payload: z.number() };
    const { db, ship, told, working } = await shipping(options, {}, { concurrency: 1 });
    await ship.enqueue(db, 1);
    await ship.claim(db);
    await expireLeases(db);
    await db.insert(jobs).values({ name: "ship", payload: "text" });
    expect(await ship.claim(db)).toEqual([]);
    await working.drain();
    expect(told).toMatchObject([
      failedWith(1, { code: "WORKER_LOST" }),
      failedWith("text", { code: "INVALID_PAYLOAD" }),
    ]);
  });

  test("queue.fail, if its transaction commits, and only once", async () => {
    const { db, queue, ship, told, working } = await shipping();
    await ship.enqueue(db, 1);
    const [job] = await ship.claim(db);
    const undone = db.transaction(async (tx) => {
      await queue.fail(tx, job, NO);
      expect(await tx.$count(jobs)).toBe(2);
      throw new Error("Undone");
    });
    await expect(undone).rejects.toThrow("Undone");
    expect(await summary(db)).toEqual(["ship processing"]);

    await db.transaction((tx) => queue.fail(tx, job, NO));
    expect(await errorOf(() => queue.fail(db, job, NO))).toMatchObject({ code: "LEASE_LOST" });
    await working.drain();
    expect(told).toMatchObject([failedWith(1, { message: "No" })]);
  });

  test.for(["in", "without"])("job.fail %s batch.complete", async (how) => {
    const { db, ship, told, working } = await shipping();
    await ship.enqueueMany(db, ["fine", "bad", "later"]);
    const judge = ({ jobs }) => {
      for (const job of jobs) {
        if (job.payload === "bad") job.fail(NO);
        if (job.payload === "later" && job.attempt === 1) job.fail(new Error("Not yet"));
      }
    };
    await working
      .handleBatch(ship, (batch) =>
        how === "in" ? batch.complete(() => judge(batch)) : judge(batch),
      )
      .drain();
    expect(told).toMatchObject([failedWith("bad", { message: "No" })]);
    expect(await statuses(db)).toEqual(["completed", "failed", "completed", "completed"]);
  });
});

test("none follows a retry, a snooze, a completion or a cancel", async () => {
  const { db, queue, ship, working } = await shipping();
  await ship.enqueueMany(db, ["retry", "snooze", "cancel"]);
  await working
    .handle(ship, async (job) => {
      if (job.payload === "snooze") return job.snooze("1h");
      if (job.payload === "cancel") return queue.cancel(db, job.id).then(refuse);
      if (job.attempt === 1) throw new Error("Not yet");
    })
    .drain();
  expect(await statuses(db)).toEqual(["completed", "pending", "cancelled"]);
});

test.for(["the default database", "PGlite"])(
  "it has the failed job's payload, link and context, and its own options, on %s",
  async (database) => {
    const db = database === "PGlite" ? await pgliteShop() : (await openShop()).db;
    let user = "Ada";
    const queue = createQueue(schema, { context: () => ({ user }) });
    const payload = z.object({ orderId: z.number(), at: z.iso.date().transform(Date.parse) });
    const undo = queue.define("undo", { payload, priority: -2, maxAttempts: 7 });
    const link = ({ orderId }) => ({ orderId });
    const ship = queue.define("ship", { payload, link, onFailed: undo });
    const orderId = await placeOrder(db);
    const options = { priority: 9, maxAttempts: 1, timeout: "1m", uniqueKey: "u", fifoKey: "f" };
    const { id } = await ship.enqueue(db, { orderId, at: "1970-01-02" }, options);
    user = "Bob";

    const seen = [];
    await queue
      .worker(db, { logger: false })
      .handle(ship, refuse)
      .handle(undo, ({ payload, link, context, maxAttempts }) => {
        seen.push([payload, link, context, maxAttempts]);
      })
      .drain();
    expect(seen).toEqual([[{ orderId, at: 86_400_000 }, { orderId }, { user: "Ada" }, 7]]);
    const [, follower] = await allJobs(db);
    expect(follower).toMatchObject({
      priority: -2,
      uniqueKey: null,
      fifoKey: null,
      dependsOn: [id],
    });
    expect(follower.djOptions).not.toHaveProperty("timeout");
  },
);

test("jobs of several names that fail together each get their own", async () => {
  const { db, queue, ship, told, working } = await shipping();
  const bill = queue.define("bill", { onFailed: queue.define("refund") });
  const plain = queue.define("plain");
  for (const definition of [ship, bill, plain]) {
    await definition.enqueueMany(db, range(100));
    working.handle(definition, refuse);
  }
  await working.drain();
  expect(told.map(({ payload }) => payload).sort((a, b) => a - b)).toEqual(range(100));
  expect([await db.$count(jobs, eq(jobs.name, "refund")), await db.$count(jobs)]).toEqual([
    100, 500,
  ]);
});

test("it keeps to its own keyLimit", async () => {
  const keyLimit = { key: (tenant) => tenant, concurrency: 1 };
  const { db, queue, ship, undo } = await shipping({}, { keyLimit, priority: 3 });
  await ship.enqueueMany(db, ["a", "a", "b"]);
  for (const job of await ship.claim(db, { limit: 3 })) await queue.fail(db, job, NO);
  const claimed = await undo.claim(db, { limit: 9 });
  expect(claimed.map(({ payload }) => payload).sort()).toEqual(["a", "b"]);
  expect((await allJobs(db)).slice(3).map(({ limitKey }) => limitKey)).toEqual(["a", "a", "b"]);
});

test("it runs while the failed job blocks its line", async () => {
  const { db, ship, working } = await shipping({}, { limit: { concurrency: 1 } });
  await ship.enqueueMany(db, [1, 2], { fifoKey: "a", blockOnFailure: true });
  await working.handle(ship, refuse).drain();
  expect(await summary(db)).toEqual(["ship failed", "ship waiting", "undo completed"]);
});

test("one drain runs a chain of them, each with the one before as its parent", async () => {
  const { db, queue, worker } = await openShop();
  const page = queue.define("page");
  const undo = queue.define("undo", { onFailed: page });
  const ship = queue.define("ship", { onFailed: undo });
  await ship.enqueue(db, "parcel");
  const seen = [];
  await worker()
    .handle(ship, refuse)
    .handle(undo, refuse)
    .handle(page, async (job) => void seen.push(job.payload, await job.parents()))
    .drain();
  expect(seen).toMatchObject(["parcel", [{ name: "undo", status: "failed" }]]);
  expect(await summary(db)).toEqual(["ship failed", "undo failed", "page completed"]);
});

test("retention keeps the failed job until the follower, which can be retried, has completed", async () => {
  const { db, queue, worker } = await openShop();
  const undo = queue.define("undo");
  const ship = queue.define("ship", { onFailed: undo, retention: 0 });
  await ship.enqueue(db);
  const errors = [];
  const working = worker()
    .handle(ship, refuse)
    .handle(undo, async (job) => {
      if (errors.push((await job.parents())[0].error.message) === 1) refuse();
    });
  await working.drain();
  expect(await summary(db)).toEqual(["ship failed", "undo failed"]);
  await queue.retry(db, eq(jobs.name, "undo"));
  await working.drain();
  expect(errors).toEqual(["No", "No"]);
  expect(await summary(db)).toEqual(["undo completed"]);
});

test("a job that is retried and fails again gets another, and has no error meanwhile", async () => {
  const { db, queue, ship, told, working } = await shipping({ maxAttempts: 1 });
  const { id } = await ship.enqueue(db, 1);
  await queue.fail(db, (await ship.claim(db))[0], new Error("First"));
  await queue.retry(db, id);
  await working.drain();
  await queue.fail(db, (await ship.claim(db))[0], new Error("Second"));
  await working.drain();
  expect(told).toMatchObject([
    { parents: [{ id, status: "pending", error: undefined }] },
    failedWith(1, { message: "Second" }),
  ]);
});

test("it is the failing worker's definition that counts", async () => {
  const { db, ship } = await shipping();
  await ship.enqueue(db);
  const older = createQueue(schema);
  await older.worker(db, { logger: false }).handle(older.define("ship"), refuse).drain();
  expect(await summary(db)).toEqual(["ship failed"]);
});

test("the test clock reaches the last attempt, and dates the follower", async () => {
  const { db, queue, ship, told, working } = await shipping({ maxAttempts: 3, backoff: "1h" });
  const t = testQueue(queue, db);
  await ship.enqueue(db, 1);
  working.handle(ship, () => Promise.reject(new Error("Not yet")));
  await t.advance("90m", working);
  expect(told).toEqual([]);
  await t.advance("1h", working);
  expect(told).toMatchObject([failedWith(1, { message: "Not yet" })]);
  const [{ finishedAt }, follower] = await allJobs(db);
  expect(follower).toMatchObject({ createdAt: finishedAt, runAt: finishedAt });
});

test("t.run enqueues it", async () => {
  const { db, queue, ship, undo } = await shipping();
  const t = testQueue(queue, db);
  const { id } = await t.run(ship, refuse, { n: 1 });
  expect(await t.assertEnqueued(undo, { n: 1 })).toMatchObject({ dependsOn: [id] });
});

postgresTest.for(["another worker", "a recovery", "queue.fail"])(
  "a started worker runs it with no poll, after %s",
  async (cause) => {
    const options = [{ maxLostWorkers: 1 }, {}, { pollInterval: "1h" }];
    const { db, queue, worker, ship, told, working } = await shipping(...options);
    await ship.enqueue(db, 1);
    const [job] = cause === "another worker" ? [] : await ship.claim(db);
    await working.start();
    const completed = nextEvents(working, "completed");
    if (cause === "queue.fail") await queue.fail(db, job, NO);
    else await expireLeases(db).then(() => worker().handle(ship, refuse).drain());
    await completed;
    expect(told).toMatchObject([failedWith(1, {})]);
  },
);

test("the failing worker runs it with neither a notification nor a poll", async () => {
  const { db, ship, told, working } = await shipping({}, {}, { pollInterval: "1h", listen: false });
  await ship.enqueue(db, 1);
  const completed = nextEvents(working, "completed");
  await working.handle(ship, refuse).start();
  await completed;
  expect(told).toHaveLength(1);
});

test("while the app's constraint refuses the follower, the failure waits, and says so", async () => {
  const { db, ship, working } = await shipping();
  await db.execute(sql`alter table jobs add constraint no_undo check (name <> 'undo')`);
  await ship.enqueue(db);
  const reported = gate<unknown>();
  const completed = nextEvents(working, "completed");
  await working.on("error", reported.open).handle(ship, refuse).start();
  expect(await reported.opened).toMatchObject({
    error: { message: expect.stringContaining("no_undo") },
  });
  expect(await summary(db)).toEqual(["ship processing"]);
  await db.execute(sql`alter table jobs drop constraint no_undo`);
  await completed;
  expect(await allJobs(db)).toMatchObject([{ status: "failed", attempt: 1 }, { name: "undo" }]);
});

test("onFailed has to be a job of the same queue", async () => {
  const queue = createQueue(schema);
  queue.define("undo");
  const strangers = [createQueue(schema).define("undo"), { name: "undo" }, "undo", null, ignore];
  for (const onFailed of strangers) {
    expect(await errorOf(() => queue.define("ship", { onFailed }))).toMatchObject({
      code: "INVALID_OPTION",
      message: expect.stringMatching(/onFailed.* a job from this queue's define/),
    });
  }
});
