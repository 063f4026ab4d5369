// How a workflow's run ends: by a return, a limit, a stop, or a park that came too soon.
import { setTimeout as sleep } from "node:timers/promises";
import { createQueue } from "drizzle-jobs";
import { testQueue } from "drizzle-jobs/testing";
import { sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/postgres-js";
import postgres from "postgres";
import { describe, expect, onTestFinished, test } from "vitest";
import * as schema from "../../../examples/shop/schema.js";
import { aborted, eventually, gate, nextEvents } from "../../support/events.js";
import { launch } from "../../support/processes.js";
import { allAttempts, placeOrder, range, statuses, stepsOf } from "../../support/queue-checks.js";
import { openShop, pgliteShop, postgresTest } from "../../support/shop.js";
import { openFlow } from "./support.js";

const never = () => new Promise(() => {});

describe("a handler that has returned", () => {
  test.each([
    ["after the grace", {}],
    ["at its timeout", { timeout: 1_500 }],
  ])("completes, and its hung step is aborted %s", async (_, options) => {
    const { db, begin } = await openFlow();
    const [started, cut] = [gate(), gate<unknown>()];
    const { state } = await begin(async (job) => {
      void job.step("hung", () => started.open() ?? aborted(job.signal).then(cut.open).then(never));
      await started.opened;
      return "flat rate";
    }, options);
    expect(await state()).toMatchObject({ status: "completed", result: "flat rate", attempt: 1 });
    expect(await cut.opened).toBeInstanceOf(Error);
    expect(await allAttempts(db)).toEqual([]);
  });

  test.each([
    ["throws", () => Promise.reject(new Error("Late"))],
    ["gives what is no JSON", () => 1n],
  ])("completes though a step that it left running %s", async (_, late) => {
    const { begin } = await openFlow();
    const { state } = await begin((job) => void job.step("late", () => sleep(20).then(late)));
    expect((await state()).status).toBe("completed");
  });
});

describe("a limit fails the job, whatever the handler catches", () => {
  /** As if an earlier run had stored all these, which saves a minute. */
  const stored = (db, count: number, value = sql`null`) =>
    db.execute(sql`
      with marked as (update jobs set dj_waits = '{}')
      insert into job_steps (job_id, name, kind, status, value, attempt, details, call_order, outcome_order)
      select 1, n, 'step', 'completed', ${value}, 1, '{}', 2 * n + 1, 2 * n + 2 from generate_series(0, ${count - 1}) as n`);
  const catching = (ran: number[], value?: unknown) => async (job) => {
    for (let n = 0; ; n++) await job.step(n, () => ran.push(n) && value).catch(() => {});
  };

  test("of 50,000 steps", async () => {
    const { db, flow, worker } = await openFlow();
    await flow.enqueue(db);
    await stored(db, 49_998);
    const ran: number[] = [];
    await worker().handle(flow, catching(ran)).drain();
    expect([ran, await statuses(db)]).toEqual([[49_998, 49_999], ["failed"]]);
    expect((await allAttempts(db))[0].error.message).toMatch(/50,000 steps.*job\.call/);
  });

  postgresTest("of 256 MiB", async () => {
    const { db, flow, worker } = await openFlow();
    await flow.enqueue(db);
    await stored(db, 268, sql`to_json(repeat('x', 1000000))`);
    const ran: number[] = [];
    await worker()
      .handle(flow, catching(ran, "x".repeat(1_000_000)))
      .drain();
    expect([ran, await statuses(db)]).toEqual([[268], ["failed"]]);
    expect((await allAttempts(db))[0].error.message).toMatch(/256 MiB.*table of your own/);
  });

  test.each([
    ["of a value's size", (job) => job.step("a", () => "x".repeat(2 ** 21))],
    [
      "of one call for each name",
      (job) => job.step("a", () => 1).then(() => job.step("a", () => 2)),
    ],
  ])("%s", async (_, misuse) => {
    const { db, begin } = await openFlow();
    let compensated = false;
    await begin((job) => misuse(job).catch(() => job.step("undo", () => (compensated = true))));
    expect([compensated, await statuses(db)]).toEqual([false, ["failed"]]);
  });
});

test.each([
  ["sleep", (job) => job.sleep("p", "soonish")],
  ["snooze", (job) => job.snooze("soonish")],
  ["step", (job) => job.step("p", () => 1, { retries: 3 })],
  ["callMany", (job, child) => job.callMany("p", child, [1], { retries: 3 })],
  [
    "callMany, for one payload",
    (job, child) => job.callMany("p", child, [1], () => ({ retries: 3 })),
  ],
])("a bad argument of job.%s fails the job at once", async (_, misuse) => {
  const { db, begin, double } = await openFlow();
  await begin((job) => misuse(job, double));
  expect(await statuses(db)).toEqual(["failed"]);
  expect(await allAttempts(db)).toMatchObject([{ error: { code: "INVALID_OPTION" } }]);
});

postgresTest.for(["pg", "postgres.js", "PGlite"])(
  "a wait inside db.transaction is refused, and rolls it back, on %s",
  async (driver) => {
    const shop = await openFlow();
    const client = postgres(shop.url);
    onTestFinished(() => client.end());
    const db =
      driver === "PGlite" ? await pgliteShop() : driver === "pg" ? shop.db : drizzle(client);
    const queue = createQueue(schema);
    const bill = queue.define<boolean>("bill");
    await bill.enqueueMany(db, [false, true]);
    const worker = queue
      .worker(db as typeof shop.db, { logger: false, concurrency: 1 })
      .handle(bill, async (job) => {
        const earlier = job.payload && job.sleep("earlier", "1h");
        await db.transaction(async (tx) => {
          await placeOrder(tx);
          await (earlier || job.sleep("nap", "1h"));
        });
      });
    await worker.drain();
    const error = { code: "INVALID_STEP", message: expect.stringContaining("db.transaction()") };
    expect(await allAttempts(db)).toMatchObject([{ error }, { error }]);
    // A transaction that was still open would keep this waiting.
    await db.transaction((tx) => tx.execute(sql`lock table orders`));
    expect(await db.$count(schema.orders)).toBe(0);
  },
);

describe("a step that completes", () => {
  test("resets the failures and the backoff", async () => {
    const { db, queue, t, worker } = await openFlow();
    const counts: number[] = [];
    const poll = queue.define("poll", { maxAttempts: 2, backoff: (count) => counts.push(count) });
    const failed = new Set();
    const left: number[] = [];
    const working = worker().handle(poll, async (job) => {
      for (const n of range(5)) {
        await job.step(n, () => {
          left.push(job.maxAttempts - job.attempt);
          if (!failed.has(n) && failed.add(n)) throw new Error("503");
        });
      }
    });
    await poll.enqueue(db);
    await t.advance("1m", working);
    expect([counts, await statuses(db)]).toEqual([[1, 1, 1, 1, 1], ["completed"]]);
    expect(left).toEqual(range(5).flatMap(() => [1, 0]));
  });

  test("resets the lost workers, and a replayed one resets nothing", async () => {
    const { db, t, flow, worker, row } = await openFlow();
    const { id } = await flow.enqueue(db, null, { maxAttempts: 3 });
    await db.update(schema.jobs).set({ lostWorkers: 4 });
    const working = worker().handle(flow, (job) =>
      job.step("once", () => 1).then(() => Promise.reject(new Error("No"))),
    );
    await t.advance("1h", working);
    expect(await row(id)).toMatchObject({ status: "failed", attempt: 3, lostWorkers: 0 });
  });
});

postgresTest("a restart resets the backoff after a fault of the database", async () => {
  const { db, queue, worker } = await openFlow();
  const counts: number[] = [];
  const entity = queue.define<number>("entity", {
    backoff: (count) => 60_000 * counts.push(count),
  });
  await entity.enqueue(db, 0);
  await db.update(schema.jobs).set({ attempt: 20 });
  const cut = (tx) => tx.execute("select pg_terminate_backend(pg_backend_pid())");
  await worker()
    .handle(entity, async (job) => {
      if (job.payload === 1) return job.complete(cut);
      return job.restart(await job.step("first", () => 1));
    })
    .drain();
  expect(await allAttempts(db)).toMatchObject([{ outcome: "lost", attempt: 21 }]);
  expect(counts).toEqual([1]);
});

test("a stop hands the job back between steps, past any catch", async () => {
  const { db, flow, worker, row } = await openFlow();
  const [inSecond, stopping] = [gate(), gate()];
  const seen: unknown[] = [];
  const handler = async (job) => {
    for (const n of range(4)) {
      const work = async () => {
        seen.push(n);
        if (n === 1) inSecond.open();
        if (n === 1) await stopping.opened;
      };
      await job.step(n, work).catch((error) => seen.push(error));
    }
  };
  const { id } = await flow.enqueue(db);
  const first = worker()
    .use((_, next) => next().finally(() => seen.push("middleware")))
    .handle(flow, handler);
  await first.start();
  await inSecond.opened;
  const stopped = first.stop({ grace: "1h" });
  stopping.open();
  await stopped;
  expect(await row(id)).toMatchObject({ status: "pending", attempt: 0 });
  await worker().handle(flow, handler).drain();
  expect([seen, await statuses(db)]).toEqual([[0, 1, "middleware", 2, 3], ["completed"]]);
});

describe("a job that is parked while its handler reads", () => {
  test("is reclaimed under its limit, and resumes in place", async () => {
    const { db, queue, worker, note } = await openFlow();
    const single = queue.define<string>("single", { limit: { concurrency: 1 } });
    const [read, holding, release] = [gate(), gate(), gate()];
    const seen: string[] = [];
    const working = worker().handle(single, async (job) => {
      seen.push(job.payload);
      if (job.payload === "other") return holding.open() ?? release.opened;
      await Promise.race([
        job.receive("stop", note),
        read.opened.then(() => job.step("ship", () => seen.push("ship"))),
      ]);
    });
    const completed = nextEvents(working, "completed", 2);
    await single.enqueueMany(db, ["reader", "other"]);
    await working.start();
    await holding.opened;
    read.open();
    await eventually(async () =>
      expect(await db.$count(schema.jobs, sql`dj_parked is not null`)).toBe(0),
    );
    seen.push("released");
    release.open();
    await completed;
    expect(seen).toEqual(["reader", "other", "released", "ship"]);
  });

  test("does not resume once another run has continued the job", async () => {
    const { db, t, flow, note } = await openFlow();
    const read = gate();
    let shipped = 0;
    const run = await t.run(flow, async (job) => {
      const ship = read.opened.then(() => job.step("ship", () => ++shipped));
      await Promise.race([job.receive("stop", note), ship]);
      await job.sleep("nap", "1h");
    });
    await note.send(db, run.id, "stop");
    await run.again();
    read.open();
    await eventually(async () =>
      expect(await db.$count(schema.jobs, sql`dj_parked is not null`)).toBe(0),
    );
    await run.again();
    expect([shipped, (await stepsOf(db)).stop.status]).toEqual([1, "completed"]);
  });

  postgresTest.for(["SIGTERM", "SIGKILL"] as const)("runs once more after a %s", async (signal) => {
    const { url, db, queue, flow, worker, row } = await openFlow();
    const { id } = await flow.enqueue(db);
    const child = launch(new URL("programs/reader.ts", import.meta.url), { url });
    await child.message("parked");
    await child.kill(signal);
    const heir = worker().handle(flow, () => "went on");
    await testQueue(queue, db).advance(signal === "SIGKILL" ? "2m" : 0, heir);
    expect((await row(id)).result).toBe("went on");
    expect(await db.$count(schema.jobParks)).toBe(0);
  });
});

test("a slow step that is left running does not interrupt a handler that has completed its job", async () => {
  const { db, queue, worker } = await openShop();
  const flow = queue.define("flow");
  await flow.enqueue(db);
  let reason: unknown = "not read";
  await worker()
    .handle(flow, async (job) => {
      const slow = gate();
      await Promise.race([job.step("slow", () => slow.opened), job.step("fast", () => 1)]);
      await job.complete(() => {});
      // A step is stored as open after a second, and no event tells of a write that is left out.
      await sleep(1_300);
      reason = job.signal.reason;
      slow.open();
    })
    .drain();
  expect(reason).toBeUndefined();
});
