import { setTimeout as sleep } from "node:timers/promises";
import { createQueue, jobTables } from "drizzle-jobs";
import { eq, sql } from "drizzle-orm";
import { integer } from "drizzle-orm/pg-core";
import { describe, expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import * as schema from "../../../../examples/shop/schema.js";
import { asyncStorage } from "../../../support/async-storage.js";
import { eventually, gate, nextEvents } from "../../../support/events.js";
import { allFinished } from "../../../support/jobs.js";
import { launch } from "../../../support/processes.js";
import { FaultyProxy } from "../../../support/proxy.js";
import {
  allAttempts,
  allJobs,
  expireLeases,
  placeOrder,
  range,
  statuses,
} from "../../../support/queue-checks.js";
import { connect, pgliteShop, postgresTest } from "../../../support/shop.js";
import { begin as openTransaction, someoneWaitsForLock } from "../../../support/transactions.js";
import { holdCommits } from "../commits.js";
import { doubling, openFlow } from "../support.js";

const { jobs, orders } = schema;

test("a call gives its child's result by that schema, and enqueues it once over several attempts", async () => {
  const { db, queue, t, flow, worker } = await openFlow();
  const when = queue.define("when", { result: z.coerce.date() });
  const silent = queue.define("silent");
  const seen: unknown[] = [];
  const running = worker()
    .handle(when, () => new Date(5))
    .handle(silent, () => {})
    .handle(flow, async (job) => {
      seen.push([await job.call("when", when), await job.call('odd\n"name"', silent)]);
      if (job.attempt === 1) throw new Error("Once more");
    });
  await flow.enqueue(db);
  await running.drain();
  await t.advance("1m", running);
  expect(seen).toEqual(Array(2).fill([new Date(5), undefined]));
  expect(await statuses(db)).toEqual(Array(3).fill("completed"));
});

test("a child's failure or cancel fails the caller for good, and starts both onFailed jobs", async () => {
  const { db, queue, worker } = await openFlow();
  const mend = queue.define("mend");
  const child = queue.define<number>("child", { maxAttempts: 1, onFailed: mend });
  const caller = queue.define<number>("caller", { onFailed: mend });
  const callers = worker().handle(caller, (job) => job.call("a", child, job.payload));
  const [failing, cancelled] = await caller.enqueueMany(db, [-1, 1]);
  await callers.drain();
  await queue.cancel(db, eq(jobs.djCaller, cancelled.id));
  await worker().handle(child, doubling).drain();
  await callers.drain();

  const attempts = (await allAttempts(db)).filter(({ jobId }) => jobId <= cancelled.id);
  expect(attempts).toMatchObject([
    {
      jobId: failing.id,
      error: { code: "JOB_FAILED", message: expect.stringMatching(/No double/) },
    },
    { jobId: cancelled.id, error: { code: "CANCELLED" } },
  ]);
  expect((await statuses(db)).slice(0, 2)).toEqual(["failed", "failed"]);
  const mends = (await allJobs(db)).filter(({ name }) => name === "mend");
  expect(mends.map(({ djCaller }) => djCaller)).toEqual([null, null, null]);
});

test("a replay gets the same error after the child was retried by hand", async () => {
  const { db, queue, t, flow, double, worker } = await openFlow();
  const seen: unknown[] = [];
  let mended = false;
  const running = worker()
    .handle(double, (job) => (mended ? 0 : doubling(job)))
    .handle(flow, async (job) => {
      seen.push(await job.call("a", double, -1).catch((error) => error.cause.message));
      await job.sleep("rest", "1h");
    });
  const { id } = await flow.enqueue(db);
  await running.drain();
  mended = true;
  expect(await queue.retry(db, eq(jobs.djCaller, id))).toBe(1);
  await running.drain();
  await t.advance("1h", running);
  expect(seen).toEqual(Array(2).fill("No double of -1"));
  expect(await statuses(db)).toEqual(["completed", "completed"]);
});

test("ten callers finish on one slot, under a limit that their children share", async () => {
  const { db, queue, worker, logs } = await openFlow();
  const count = queue.define("count", {
    payload: z.number(),
    result: z.number(),
    limit: { concurrency: 1 },
    priority: 3,
  });
  await count.enqueueMany(db, Array(10).fill(2));
  await worker({ concurrency: 1 })
    .handle(
      count,
      async (job) => job.payload && 1 + (await job.call("less", count, job.payload - 1)),
    )
    .start();
  await allFinished(db);
  const all = await allJobs(db);
  expect(all).toHaveLength(30);
  expect(all.map(({ result }) => result)).toEqual(all.map(({ payload }) => payload));
  expect(logs).toEqual([]);
});

test("a child gets its options and link, and the test clock moves its delay", async () => {
  const { db, queue, t, begin, row } = await openFlow();
  const orderId = await placeOrder(db);
  const ship = queue.define<number>("ship", { link: (orderId) => ({ orderId }) });
  const options = { delay: "1d", priority: 4, maxAttempts: 7 } as const;
  const { id, worker } = await begin((job) => job.call("a", ship, orderId, options));
  expect(await row(id + 1)).toMatchObject({ orderId, priority: 4, maxAttempts: 7, djCaller: id });
  worker.handle(ship, () => {});
  await t.advance("23h", worker);
  expect(await statuses(db)).toEqual(["pending", "pending"]);
  await t.advance("1h", worker);
  expect(await statuses(db)).toEqual(["completed", "completed"]);
});

test("children that share a transaction each get their own caller's context and trace", async () => {
  const { db } = await openFlow();
  const user = asyncStorage<string>();
  const queue = createQueue(schema, {
    context: () => user.getStore(),
    telemetry: {
      enqueue: (_, insert) => insert({ user: user.getStore() ?? "" }),
      startAttempt: () => ({ run: (next) => next(), end() {} }),
    },
  });
  const [caller, child] = [queue.define<string>("caller"), queue.define<string>("child")];
  await caller.enqueueMany(db, ["ada", "bob", "cy"]);
  await queue
    .worker(db)
    .handle(caller, (job) => user.run(job.payload, () => job.call("a", child, job.payload)))
    .drain();
  const children = await db
    .select()
    .from(jobs)
    .where(eq(jobs.name, "child"))
    .orderBy(jobs.djCaller);
  expect(children).toMatchObject(
    ["ada", "bob", "cy"].map((user) => ({
      payload: user,
      djContext: user,
      traceContext: { user },
    })),
  );
});

test("a child that an own loop completes frees its caller, its dependant and its line", async () => {
  const { db, queue, begin } = await openFlow();
  const manual = queue.define("manual", { result: z.number() });
  const after = queue.define("after");
  const { id, worker, state } = await begin((job) => job.call("a", manual, null, { fifoKey: "k" }));
  await after.enqueue(db, null, { dependsOn: [id + 1] });
  await after.enqueue(db, null, { fifoKey: "k" });
  await worker.handle(after, () => {}).drain();
  expect(await statuses(db)).toEqual(["pending", "pending", "waiting", "waiting"]);

  const [claimed] = await manual.claim(db);
  await queue.complete(db, claimed, 5);
  await worker.drain();
  expect((await state()).result).toBe(5);
  expect(await statuses(db)).toEqual(Array(4).fill("completed"));
});

test("it works on PGlite, beside a step that has the only connection", async () => {
  const db = await pgliteShop();
  const queue = createQueue(schema);
  const double = queue.define("double", { payload: z.number(), result: z.number() });
  const flow = queue.define("flow", { result: z.unknown() });
  await flow.enqueueMany(db, [null, null]);
  await queue
    .worker(db)
    .handle(double, doubling)
    .handle(flow, async (job) => {
      const [one, many] = await Promise.all([
        job.call("one", double, 1, { fifoKey: "k" }),
        job.callMany("many", double, [2, 3]),
        job.step("order", (tx) => placeOrder(tx), { transaction: true }),
      ]);
      return [one, ...many.map(({ result }) => result)];
    })
    .drain();
  const all = await allJobs(db);
  expect(all).toHaveLength(8);
  expect(all.slice(0, 2).map(({ result }) => result)).toEqual(Array(2).fill([2, 4, 6]));
});

describe("a call is refused, and enqueues nothing,", () => {
  test("with a uniqueKey or dependsOn", async () => {
    const { db, begin, double } = await openFlow();
    const { state } = await begin(async (job) => {
      const refusal = async (options) => job.call("a", double, 1, options);
      const refusals = [{ uniqueKey: "k" }, { dependsOn: [job.id] }].map(refusal);
      return Promise.all(refusals.map((call) => call.catch((error) => error.message)));
    });
    expect((await state()).result).toEqual([
      expect.stringMatching(/job\.call of "double".*uniqueKey/),
      expect.stringMatching(/job\.call of "double".*dependsOn/),
    ]);
    expect(await db.$count(jobs)).toBe(1);
  });

  test("with the fifoKey of a job further up", async () => {
    const { db, queue, begin, double } = await openFlow();
    const middle = queue.define("middle");
    const { worker } = await begin((job) => job.call("a", middle), { fifoKey: "k" });
    await worker.handle(middle, (job) => job.call("a", double, 1, { fifoKey: "k" })).drain();
    expect(await statuses(db)).toEqual(["failed", "failed"]);
    expect((await allAttempts(db))[1].error?.message).toMatch(/fifoKey is held/);
  });
});

/** Longer than a worker waits for a shared transaction. Nothing shows when that time is up. */
const BEYOND_PATIENCE = 800;

describe("callers that call at the same moment", () => {
  /** One caller for each order's id. None calls before all are running. */
  async function openCallers(orderIds: unknown[]) {
    const shop = await openFlow();
    const { db, queue, worker } = shop;
    for (const _ of range(3)) await placeOrder(db);
    const ship = queue.define("ship", { payload: z.number(), link: (orderId) => ({ orderId }) });
    const caller = queue.define<unknown>("caller", { backoff: "1h" });
    const [allRunning, go] = [gate(), gate()];
    let running = 0;
    const callers = worker()
      .handle(ship, () => {})
      .handle(caller, async (job) => {
        if (++running === orderIds.length) allRunning.open();
        await go.opened;
        await job.call("ship", ship, job.payload as number);
      });
    await caller.enqueueMany(db, orderIds);
    await callers.start();
    await allRunning.opened;
    const shipped = async () =>
      (await allJobs(db)).flatMap(({ name, orderId }) => (name === "ship" ? orderId : [])).sort();
    const reach = (expected: string[]) =>
      eventually(async () =>
        expect((await statuses(db)).slice(0, expected.length)).toEqual(expected),
      );
    return { ...shop, callers, go: go.open, shipped, reach };
  }

  test("are not harmed by one's invalid payload or missing order", async () => {
    const { db, go, shipped, reach } = await openCallers([1, "no number", 99, 2]);
    go();
    await eventually(async () => expect(await allAttempts(db)).toHaveLength(2));
    await reach(["completed", "failed", "pending", "completed"]);
    expect(await shipped()).toEqual([1, 2]);
    expect(await allAttempts(db)).toMatchObject([
      { jobId: 2, error: { code: "INVALID_PAYLOAD" } },
      { jobId: 3, outcome: "threw", error: { message: expect.stringMatching(/foreign key/) } },
    ]);
  });

  postgresTest(
    "are not harmed by one's locked order, and keep no other order from the app",
    async () => {
      const { db, url, go, shipped, reach } = await openCallers([1, 2, 3]);
      const app = await openTransaction(url);
      await app.tx.select().from(orders).where(eq(orders.id, 3)).for("update");
      go();
      await reach(["completed", "completed", "processing"]);
      // This would hang behind a shared transaction that Postgres still had waiting for the third order.
      await db.select().from(orders).where(eq(orders.id, 1)).for("update");

      await app.commit();
      await allFinished(db);
      expect(await shipped()).toEqual([1, 2, 3]);
      expect(await allAttempts(db)).toEqual([]);
    },
  );

  postgresTest("are not harmed by one's cancel, which is slow to commit", async () => {
    const { db, url, queue, go, shipped, reach } = await openCallers([1, 2, 3]);
    const app = await openTransaction(url);
    await queue.cancel(app.tx, 2);
    go();
    await reach(["completed", "processing", "completed"]);
    await app.commit();
    await allFinished(db);
    expect(await shipped()).toEqual([1, 3]);
    expect(await allAttempts(db)).toEqual([]);
  });

  postgresTest("get one child each if their transaction is slow to commit", async () => {
    const { db, url, go, shipped } = await openCallers([1, 2, 3]);
    const release = await holdCommits(db, url);
    go();
    await someoneWaitsForLock(db);
    await sleep(BEYOND_PATIENCE);
    await release();
    await allFinished(db);
    expect(await shipped()).toEqual([1, 2, 3]);
    expect(await allAttempts(db)).toEqual([]);
  });
});

postgresTest.for([false, true])(
  "a call whose COMMIT arrives late has one child, with its connection cut: %s",
  async (cut) => {
    const { db, url, flow, double, worker } = await openFlow();
    const proxy = await FaultyProxy.start(url);
    onTestFinished(() => proxy.close());
    const held = proxy.hold(/savepoint drizzle_jobs/, { cut });
    const delivered = gate();
    await flow.enqueue(db);
    // The step keeps the job running, so that the late write still finds its lease.
    await worker({}, connect(proxy.url))
      .handle(double, doubling)
      .handle(flow, async (job) => {
        await Promise.all([job.call("child", double, 1), job.step("busy", () => delivered.opened)]);
      })
      .start();

    const deliver = await held;
    await sleep(BEYOND_PATIENCE);
    deliver();
    await eventually(async () => expect(await statuses(db)).toContain("completed"));
    delivered.open();
    await allFinished(db);
    expect(await statuses(db)).toEqual(["completed", "completed"]);
  },
);

postgresTest(
  "a worker that is killed as it commits the children leaves each of them once",
  async () => {
    const { db, url, flow, double, worker, row } = await openFlow();
    const release = await holdCommits(db, url);
    const { id } = await flow.enqueue(db);
    const doomed = launch(new URL("programs/caller.ts", import.meta.url), { url });
    await someoneWaitsForLock(db);
    await doomed.kill();
    await release();
    await expireLeases(db);
    const before = await db.execute(
      sql`select id::int from jobs where dj_caller = ${id} order by id`,
    );

    const heir = worker()
      .handle(double, doubling)
      .handle(flow, (job) => job.callMany("all", double, [1, 2, 3]));
    const completed = nextEvents(heir, "completed", 4);
    await heir.start();
    await completed;
    expect((await row(id)).result).toEqual(
      [2, 4, 6].map((result, n) => ({ id: before.rows[n].id, status: "completed", result })),
    );
    expect(await db.$count(jobs)).toBe(4);
  },
);

postgresTest(
  "of callers whose children need each other's fifoKey, one fails and names the circle",
  async () => {
    const { db, queue, worker } = await openFlow();
    const [transfer, credit] = [queue.define<string[]>("transfer"), queue.define("credit")];
    const legs = [
      ["A", "B"],
      ["B", "C"],
      ["C", "A"],
    ];
    await transfer.enqueueMany(db, legs, ([from]) => ({ fifoKey: from }));
    await worker()
      .handle(credit, () => {})
      .handle(transfer, (job) => job.call("credit", credit, null, { fifoKey: job.payload[1] }))
      .drain();
    expect((await statuses(db)).sort()).toEqual([...Array(4).fill("completed"), "failed"]);
    const [{ error }] = await allAttempts(db);
    expect(error.message.match(/job \d/g)?.sort()).toEqual(["job 1", "job 2", "job 3"]);
  },
);

test.each([
  [
    "in job.complete",
    (job, _db, remove) => job.complete((tx) => remove(tx).then(() => job.payload)),
  ],
  [
    "after job.complete",
    (job, db, remove) => job.complete(() => job.payload).then(() => remove(db)),
  ],
])("a child that deletes its linked row %s has completed", async (_, handler) => {
  const { db } = await openFlow();
  await db.execute(
    sql`alter table jobs add foreign key (order_id) references orders on delete cascade`,
  );
  await db.execute(sql`alter table jobs drop constraint jobs_order_id_orders_id_fk`);
  const columns = {
    orderId: integer("order_id").references(() => orders.id, { onDelete: "cascade" }),
  };
  const queue = createQueue(jobTables({ columns }));
  const erase = queue.define("erase", {
    payload: z.number(),
    result: z.number(),
    link: (orderId) => ({ orderId }),
  });
  const flow = queue.define("flow", { result: z.unknown() });
  for (const _ of range(3)) await placeOrder(db);
  await flow.enqueue(db);
  await queue
    .worker(db, { logger: false })
    .handle(erase, (job) =>
      handler(job, db, async (on) => on.delete(orders).where(eq(orders.id, job.payload))),
    )
    .handle(flow, async (job) => [
      await job.call("one", erase, 1),
      ...(await job.callMany("many", erase, [2, 3])).map(({ result }) => result),
    ])
    .drain();
  expect(await allJobs(db)).toMatchObject([{ result: [1, 2, 3] }]);
  expect(await db.$count(schema.jobMessages)).toBe(0);
});
