import { PermanentError } from "drizzle-jobs";
import { eq, sql } from "drizzle-orm";
import { expect, test, vi } from "vitest";
import { z } from "zod";
import { jobs } from "../../../examples/shop/schema.js";
import { aborted, gate, nextEvents } from "../../support/events.js";
import { allAttempts, allJobs, range, statuses } from "../../support/queue-checks.js";
import { openShop } from "../../support/shop.js";

const decline = () => Promise.reject(new Error("Declined"));

test("two failures stay on record after the success, with stack and cause", async () => {
  const { db, queue, worker } = await openShop();
  const charge = queue.define("charge", { backoff: 0 });
  await charge.enqueue(db);
  await worker()
    .handle(charge, function callGateway(job) {
      const cause = Object.assign(new TypeError("Socket closed"), { code: "ECONNRESET" });
      if (job.attempt < 3) throw new Error(`Try ${job.attempt}`, { cause });
    })
    .drain();

  expect(await db.query.jobs.findFirst({ with: { attempts: true } })).toMatchObject({
    status: "completed",
    attempt: 3,
    attempts: [1, 2].map((attempt) => ({
      attempt,
      outcome: "threw",
      error: {
        message: `Try ${attempt}`,
        stack: expect.stringContaining("callGateway"),
        cause: { name: "TypeError", message: "Socket closed", code: "ECONNRESET" },
      },
    })),
  });
});

test("a job's own maxAttempts comes before its definition's", async () => {
  const { db, queue, worker } = await openShop();
  const charge = queue.define("charge", { maxAttempts: 3, backoff: 0 });
  await charge.enqueueMany(db, [undefined, 1, 4], (max) => ({ maxAttempts: max as number }));
  await worker().handle(charge, decline).drain();
  expect(await allJobs(db)).toMatchObject(
    [3, 1, 4].map((attempt) => ({ status: "failed", attempt, finishedAt: expect.any(Date) })),
  );
});

test("a PermanentError or its subclass fails a job for good, and no other error does", async () => {
  const { db, queue, worker } = await openShop();
  class CardStolen extends PermanentError {}
  const strict = queue.define("strict", { payload: z.number() });
  const charge = queue.define<number>("charge", { backoff: "1h" });
  const faults = [
    () => Promise.reject(new PermanentError("No such card")),
    () => Promise.reject(new CardStolen()),
    () => strict.enqueue(db, "another job's invalid payload" as never),
  ];
  await charge.enqueueMany(db, range(3));
  await worker()
    .handle(charge, (job) => faults[job.payload]())
    .drain();

  expect(await statuses(db)).toEqual(["failed", "failed", "pending"]);
  expect((await allAttempts(db))[1].error.name).toBe("CardStolen");
});

test("whatever is thrown, the job is settled, and so is the rest of its batch", async () => {
  const { db, queue, worker } = await openShop();
  const cycle = new Error("Cycle");
  cycle.cause = cycle;
  const unreadable = Object.defineProperty(new Error(), "message", { get: () => JSON.parse("{") });
  const revoked = Proxy.revocable({}, {});
  revoked.revoke();
  const thrown = [
    revoked.proxy,
    ...[null, undefined, "text", Number.NaN, 1n, Symbol("odd"), new Map(), Object.create(null)],
    ...[new Error("NUL \0 and \ud800"), new Error("📦".repeat(2 ** 20)), cycle, unreadable],
    range(10_000).reduce((cause) => new Error("Deep", { cause }), new Error()),
    Object.assign(new Error(), { message: 1n, name: {}, stack: [] }),
    new AggregateError([new Error("First"), null], "Both failed"),
  ];
  const charge = queue.define<number>("charge", { maxAttempts: 2, backoff: 0 });
  await charge.enqueueMany(db, range(thrown.length + 1));
  await worker({ concurrency: 20 })
    .handle(charge, ({ payload }) => {
      if (payload < thrown.length) throw thrown[payload];
    })
    .drain();

  expect(await statuses(db)).toEqual([...thrown.map(() => "failed"), "completed"]);
  const errors = (await allAttempts(db)).map(({ error }) => error);
  expect(errors).toHaveLength(2 * thrown.length);
  expect(errors[2].message).toBe("null");
  expect(errors.at(-1)?.errors).toMatchObject([{ message: "First" }, { message: "null" }]);
  expect(Math.max(...errors.map((error) => JSON.stringify(error).length))).toBeLessThan(30_000);
});

test("a backoff function gets the number of the failure, and sets the next due time", async () => {
  const { db, queue, worker } = await openShop();
  const backoff = vi.fn((attempt: number) => (attempt < 3 ? 0 : "2h"));
  const charge = queue.define("charge", { backoff });
  await charge.enqueue(db);
  await worker().handle(charge, decline).drain();

  expect(backoff.mock.calls).toEqual([1, 2, 3].map((failures) => [failures, expect.any(Error)]));
  const [job] = await allJobs(db);
  expect(job).toMatchObject({ status: "pending", attempt: 3, finishedAt: null });
  expect(+job.runAt - +(await allAttempts(db))[2].finishedAt).toBe(7_200_000);
});

test("a faulty backoff function costs no retry, and is on record", async () => {
  const { db, queue, worker } = await openShop();
  const charge = queue.define("charge", { backoff: () => Number.NaN });
  await charge.enqueue(db);
  const running = worker().handle(charge, (job) => job.attempt > 1 || decline());
  await Promise.all([nextEvents(running, "completed"), running.start()]);
  expect((await allAttempts(db))[0].error.message).toMatch(/^Declined.*backoff.*NaN/);
});

test.for(["heeds", "ignores"])(
  "a timeout fires the signal, is recorded and frees the slot, if the handler %s it",
  async (manner) => {
    const { db, queue, worker } = await openShop();
    const render = queue.define("render", { timeout: "50ms", maxAttempts: 2, backoff: 0 });
    await render.enqueueMany(db, ["stuck", "quick"]);
    const signals: AbortSignal[] = [];
    await worker({ concurrency: 1 })
      .handle(render, async (job) => {
        if (job.payload === "quick") return;
        signals.push(job.signal);
        await (manner === "heeds" ? aborted(job.signal) : gate().opened);
      })
      .drain();

    expect(signals.map((signal) => signal.reason.code)).toEqual(["TIMED_OUT", "TIMED_OUT"]);
    expect(await statuses(db)).toEqual(["failed", "completed"]);
    expect(await allAttempts(db)).toMatchObject(
      range(2).map(() => ({
        outcome: "timed_out",
        error: { message: expect.stringContaining("50ms") },
      })),
    );
  },
);

test("a handler that runs for five lease lengths beside a second worker runs once", async () => {
  const { db, queue, worker } = await openShop();
  const render = queue.define("render");
  const handler = vi.fn(() => new Promise((resolve) => setTimeout(resolve, 5_000)));
  const workers = range(2).map(() => worker({ lease: "1s", pollInterval: 50 }));
  for (const each of workers) await each.handle(render, handler).start();
  await Promise.all([nextEvents(workers, "completed"), render.enqueue(db)]);

  expect(handler).toHaveBeenCalledOnce();
  expect(await allJobs(db)).toMatchObject([{ status: "completed", attempt: 1, lostWorkers: 0 }]);
});

test("a worker that lost its lease is told by the signal, and changes nothing", async () => {
  const { db, queue, worker } = await openShop();
  const render = queue.define("render");
  await render.enqueue(db);
  const started = gate<AbortSignal>();
  const running = worker({ pollInterval: 20 }).handle(render, (job) => {
    started.open(job.signal);
    return aborted(job.signal);
  });
  const lost = nextEvents(running, "lost");
  await running.start();
  const signal = await started.opened;

  await db.update(jobs).set({ leaseToken: crypto.randomUUID() });
  await lost;
  await running.stop();
  expect(signal.reason.code).toBe("LEASE_LOST");
  expect(await statuses(db)).toEqual(["processing"]);
});

test("a snooze puts the job off with no attempt spent", async () => {
  const { db, queue, worker } = await openShop();
  const poll = queue.define("poll", { maxAttempts: 1, result: z.string() });
  await poll.enqueue(db);
  await worker()
    .handle(poll, ({ snooze }) => snooze("2h"))
    .drain();

  const [job] = await allJobs(db);
  expect(job).toMatchObject({ status: "pending", attempt: 0, failures: 0 });
  expect((+job.runAt - Number(job.lockedAt)) / 3_600_000).toBeCloseTo(2, 1);
  expect(await allAttempts(db)).toEqual([]);
});

// Snoozes could only use up or overflow a counter, so this checks that they move none.
test("however often a job snoozes, its attempts are intact", async () => {
  const { db, queue, worker } = await openShop();
  const poll = queue.define("poll", { maxAttempts: 2, backoff: 0 });
  const { id } = await poll.enqueue(db);
  const counters = async () => {
    const numbers = Object.entries((await allJobs(db))[0]).filter(([, v]) => typeof v === "number");
    return Object.fromEntries(numbers);
  };
  const before = await counters();
  let snoozes = 0;
  const running = worker().handle(poll, (job) =>
    ++snoozes > 200 ? decline() : job.snooze(snoozes < 200 ? 0 : "1h"),
  );
  await running.drain();
  expect([snoozes, await counters()]).toEqual([200, before]);

  await db.update(jobs).set({ runAt: sql`now()` }).where(eq(jobs.id, id));
  await running.drain();
  expect((await allAttempts(db)).map(({ attempt }) => attempt)).toEqual([1, 2]);
});

test("an old build neither claims, recovers nor fails a name that it does not know", async () => {
  const { db, queue, worker } = await openShop();
  const known = queue.define("known", { retention: 0 });
  await db.insert(jobs).values([
    { name: "new", payload: 1 },
    { name: "new", payload: 2, status: "processing" },
    { name: "new", payload: 3, status: "completed", finishedAt: new Date(0) },
  ]);
  const before = await allJobs(db);
  const handler = vi.fn();
  await known.enqueue(db);
  await worker().handle(known, handler).drain();

  expect(handler).toHaveBeenCalledOnce();
  expect(await allJobs(db)).toEqual(before);
});

test("a copy of a job, as a wrapper makes it, works like the job", async () => {
  const { db, queue, worker } = await openShop();
  const ping = queue.define("ping");
  await ping.enqueue(db);
  let copy: unknown;
  await worker()
    .handle(ping, (job) => {
      copy = { ...job };
    })
    .drain();
  const method = expect.any(Function);
  expect(copy).toMatchObject({ signal: { aborted: false }, complete: method, snooze: method });
});
