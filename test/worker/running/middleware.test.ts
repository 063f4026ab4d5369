import { setImmediate as nextTurn } from "node:timers/promises";
import { testQueue } from "drizzle-jobs/testing";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { orders } from "../../../examples/shop/schema.js";
import { asyncStorage } from "../../support/async-storage.js";
import { aborted, gate, nextEvents } from "../../support/events.js";
import {
  allAttempts,
  allJobs,
  errorOf,
  expireLeases,
  placeOrder,
  statuses,
} from "../../support/queue-checks.js";
import { openShop, type ShopDb } from "../../support/shop.js";

const messages = async (db: ShopDb) => (await allAttempts(db)).map(({ error }) => error.message);

function fail(message: string): never {
  throw new Error(message);
}

test("it wraps every handler, the first outermost, and the result is the handler's", async () => {
  const { db, queue, worker } = await openShop();
  const double = queue.define("double", {
    payload: z.string().transform(Number),
    result: z.number(),
  });
  const { id } = await double.enqueue(db, "21");
  await db.execute("insert into jobs (name, payload) values ('double', 'false')");

  const seen = [];
  const named = (name: string) => async (job, next) => {
    seen.push([name, job.payload]);
    seen.push([name, await next()]);
    return "ignored";
  };
  await worker()
    .use(named("outer"))
    .handle(double, ({ payload }) => 2 * payload)
    .use(named("inner"))
    .drain();

  expect(seen.join(" ")).toBe("outer,21 inner,21 inner,completed outer,completed");
  expect(await double.waitFor(db, id)).toBe(42);
  expect(await statuses(db)).toEqual(["completed", "failed"]);
});

test("what the middleware does decides how the job ends", async () => {
  const { db, queue, worker } = await openShop();
  const ran = new Set();
  const works = () => {};
  const throws = () => fail("handler");
  const rejects = () => nextTurn().then(throws);
  const cases = {
    throws: [() => fail("middleware"), works, "failed: middleware", false],
    "throws afterwards": [
      (_, next) => next().then(() => fail("late")),
      works,
      "failed: late",
      true,
    ],
    "passes the error on": [(_, next) => next(), throws, "failed: handler", true],
    catches: [(_, next) => next().catch(works), throws, "completed", true],
    "awaits and catches": [
      async (_, next) => {
        try {
          await next();
        } catch {}
      },
      rejects,
      "completed",
      true,
    ],
    skips: [works, throws, "completed", false],
    snoozes: [(job) => job.snooze("1h"), throws, "pending", false],
    "lets the handler snooze": [(_, next) => next(), (job) => job.snooze("1h"), "pending", true],
    "does not await": [(_, next) => void next(), rejects, "failed: handler", true],
    "does not await a quick throw": [(_, next) => void next(), throws, "failed: handler", true],
    "awaits something else": [(_, next) => next() && nextTurn(), throws, "failed: handler", true],
    "calls next twice": [(_, next) => next().then(next), works, /failed: .*twice/, true],
  };
  const job = queue.define<string>("job", { maxAttempts: 1 });
  await job.enqueueMany(db, Object.keys(cases));
  await worker()
    .use((job, next) => cases[job.payload as string][0](job, next))
    .handle(job, (job) => ran.add(job.payload) && cases[job.payload][1](job))
    .drain();

  const attempts = await allAttempts(db);
  for (const { id, payload, status } of await allJobs(db)) {
    const [, , ending, runs] = cases[payload as string];
    const errors = attempts.filter(({ jobId }) => jobId === id).map(({ error }) => error.message);
    expect([status, ...errors].join(": "), payload as string).toMatch(ending);
    expect(ran.has(payload), payload as string).toBe(runs);
  }
});

test("a job that owes a result does not complete without one", async () => {
  const { db, queue, worker } = await openShop();
  const owing = queue.define("owing", { result: z.number() });
  const optional = queue.define("optional", { result: z.number().nullish() });
  await owing.enqueue(db);
  await optional.enqueue(db);
  await worker()
    .use((_, next) => next().catch(() => 1))
    .handle(owing, () => fail("handler"))
    .handle(optional, () => fail("handler"))
    .drain();
  expect(await statuses(db)).toEqual(["failed", "completed"]);
  expect(await allAttempts(db)).toMatchObject([{ error: { code: "INVALID_RESULT" } }]);
});

test("job.complete stands if the middleware throws, and its failure if that catches", async () => {
  const { db, queue, worker, logs } = await openShop();
  const job = queue.define<boolean>("job", { maxAttempts: 1 });
  await job.enqueueMany(db, [true, false]);
  await worker({ concurrency: 1 })
    .use((_, next) =>
      next().then(
        () => fail("late"),
        () => {},
      ),
    )
    .handle(job, ({ payload, complete }) =>
      complete(async (tx) => (await placeOrder(tx)) && (payload || fail("rolled back"))),
    )
    .drain();
  expect(await statuses(db)).toEqual(["completed", "failed"]);
  expect(await db.$count(orders)).toBe(1);
  expect(logs.join()).toContain("threw after it was settled");
});

test("next() throws the error of a job.complete that the handler has swallowed", async () => {
  const { db, queue, worker } = await openShop();
  const sync = queue.define("sync", { maxAttempts: 1 });
  await sync.enqueue(db);
  let seen: unknown;
  await worker()
    .use(async (_, next) => {
      seen = await next().catch(({ message }) => message);
    })
    .handle(sync, (job) => job.complete(() => fail("Declined")).catch(() => {}))
    .drain();
  expect([seen, await statuses(db)]).toEqual(["Declined", ["failed"]]);
});

test("it counts towards the timeout, and next() starts no handler once the job has ended", async () => {
  const { db, queue, worker } = await openShop();
  const job = queue.define<string>("job", { maxAttempts: 1 });
  await job.enqueue(db, "slow", { timeout: 20 });
  await job.enqueue(db, "returns");

  const nexts = {};
  const ran = [];
  await worker()
    .use(({ payload, signal }, next) => {
      nexts[payload as string] = next;
      return payload === "slow" ? aborted(signal).then(() => gate().opened) : undefined;
    })
    .handle(job, ({ payload }) => void ran.push(payload))
    .drain();

  expect(await statuses(db)).toEqual(["failed", "completed"]);
  await expect(nexts.slow()).rejects.toMatchObject({ code: "TIMED_OUT" });
  await expect(nexts.returns()).rejects.toMatchObject({ code: "ALREADY_SETTLED" });
  expect(ran).toEqual([]);
});

test("use takes a function, and only while the worker is stopped", async () => {
  const { db, queue, worker } = await openShop();
  const job = queue.define("job");
  const created = worker().handle(job, () => {});
  expect((await errorOf(() => created.use({} as never))).message).toMatch(/must be a function/);
  await created.start();
  expect((await errorOf(() => created.use(() => {}))).message).toMatch(/before start/);
  await created.stop();

  let calls = 0;
  await job.enqueue(db);
  await created.use(() => calls++).drain();
  await testQueue(queue, db).run(job, () => {});
  expect(calls).toBe(1);
});

describe("in a batch", () => {
  test("it wraps each job's part, and can keep a job out", async () => {
    const { db, queue, worker } = await openShop();
    const job = queue.define("job", { payload: z.number(), result: z.number(), maxAttempts: 1 });
    await job.enqueueMany(db, [1, 2, 3, 4]);

    const store = asyncStorage();
    const seen = [];
    const results = [];
    await worker()
      .use(async ({ payload, snooze }, next) => {
        if (payload === 1) fail("not this one");
        if (payload === 3) return snooze("1h");
        results.push(await store.run(payload, next));
      })
      .handleBatch(job, ({ jobs, complete }) => {
        seen.push({ payloads: jobs.map(({ payload }) => payload), store: store.getStore() });
        return complete(() => jobs.map(({ payload }) => 10 * payload));
      })
      .drain();

    expect(seen).toEqual([{ payloads: [2, 4], store: undefined }]);
    expect(results).toHaveLength(2);
    const ends = (await allJobs(db)).map(({ status, result }) => `${status} ${result}`);
    expect(ends).toEqual(["failed null", "completed 20", "pending null", "completed 40"]);
    expect(await messages(db)).toEqual(["not this one"]);
  });

  test("it sees a throw, which still ends with the job at fault", async () => {
    const { db, queue, worker } = await openShop();
    const job = queue.define<number>("job", { maxAttempts: 1 });
    await job.enqueueMany(db, [1, 2]);
    const caught = [];
    await worker({ concurrency: 1 })
      .use((job, next) => next().catch((error) => caught.push(job.payload) && fail(error.message)))
      .handleBatch(job, ({ jobs }) => void (jobs.at(-1).payload === 2 && fail("two")))
      .drain();
    expect(caught).toEqual([1, 2, 2]);
    expect(await statuses(db)).toEqual(["completed", "failed"]);
  });

  test("a job that is cancelled in its middleware does not start the batch early", async () => {
    const { db, queue, worker } = await openShop();
    const job = queue.define<number>("job");
    const [first] = await job.enqueueMany(db, [1, 2, 3]);
    const [entered, late] = [gate(), gate()];
    const seen = [];
    const created = worker()
      .use(async ({ payload, signal }, next) => {
        entered.open();
        if (payload === 1) await aborted(signal).then(() => setImmediate(late.open));
        if (payload === 2) await late.opened;
        return next();
      })
      .handleBatch(job, ({ jobs }) => void seen.push(jobs.map(({ payload }) => payload)));
    const completed = nextEvents(created, "completed", 2);
    await created.start();
    await entered.opened;
    await queue.cancel(db, first.id);
    await completed;
    expect(seen).toEqual([[2, 3]]);
  });
});

test("job.maxAttempts is the last attempt's number, after a loss and a retry too", async () => {
  const { db, queue, worker } = await openShop();
  const job = queue.define("job", { maxAttempts: 2, backoff: 0 });
  const seen = [];
  const created = worker().handle(job, ({ attempt, maxAttempts }) =>
    fail(String(seen.push(`${attempt}/${maxAttempts}`))),
  );
  const drain = () => created.drain().then(() => seen.splice(0));

  const { id } = await job.enqueue(db);
  expect(await drain()).toEqual(["1/2", "2/2"]);
  await queue.retry(db, id);
  expect(await drain()).toEqual(["3/4", "4/4"]);

  await job.enqueue(db, null, { maxAttempts: 1 });
  await job.claim(db);
  await expireLeases(db);
  expect(await drain()).toEqual(["2/2"]);
});
