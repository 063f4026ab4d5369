import { sql } from "drizzle-orm";
import { describe, expect } from "vitest";
import { POOLED_DRIVERS } from "../support/app-pool.js";
import { eventually, gate } from "../support/events.js";
import { poolOn } from "../support/pools.js";
import { range } from "../support/queue-checks.js";
import { AT_FIRST_TRY, count, rows, states, untilCount } from "../support/rows.js";
import { connect, openShop, postgresTest } from "../support/shop.js";

const DEFAULT_SIZE = 10;
const USED_UP = /The database answers, but the app's pool of \d+ has no free connection/;

/** Each caller waits until this many have come. Later ones pass at once. */
function meetingOf(callers) {
  const everyone = gate();
  let arrived = 0;
  return () => {
    if (++arrived === callers) everyone.open();
    return everyone.opened;
  };
}

describe.for(POOLED_DRIVERS)("on %s", (driver) => {
  const HANDLERS = {
    "job.complete": (worker, job, fn) => worker.handle(job, (job) => job.complete(fn)),
    "a step's transaction": (worker, job, fn) =>
      worker.handle(job, (job) => job.step("write", fn, { transaction: true })),
    "batch.complete": (worker, job, fn) =>
      worker.handleBatch(job, (batch) => batch.complete(fn), { size: 1 }),
  };

  postgresTest.for(Object.keys(HANDLERS))(
    "two workers whose %s uses `db` leave the app a connection",
    async (kind) => {
      const { url, db, queue, worker, logs } = await openShop();
      const app = poolOn(driver, url, DEFAULT_SIZE).db;
      const job = queue.define("job");
      await job.enqueueMany(db, range(30));

      const proceed = gate();
      let [inside, most] = [0, 0];
      const usesDb = async () => {
        most = Math.max(most, ++inside);
        await proceed.opened;
        await app.execute(sql`select 1`);
        inside--;
      };
      const workers = [1, 2].map(() => HANDLERS[kind](worker({}, app), job, usesDb));
      await Promise.all(workers.map((worker) => worker.start()));
      await eventually(() => {
        expect(workers.map((worker) => worker.health().running)).toEqual([10, 10]);
        expect(inside).toBe(DEFAULT_SIZE - 1);
      });
      await app.execute(sql`select 1`);

      proceed.open();
      await untilCount(db, "status = 'completed'", 30);
      expect(most).toBe(DEFAULT_SIZE - 1);
      expect(await states(db)).toEqual(Array(30).fill(AT_FIRST_TRY));
      expect(logs).toEqual([]);
    },
  );

  postgresTest("a step's transaction inside another does not queue behind it", async () => {
    const { url, db, queue, worker } = await openShop();
    const job = queue.define("job");
    await job.enqueueMany(db, range(12));
    const allHoldOne = meetingOf(DEFAULT_SIZE - 1);
    const options = { transaction: true };
    await worker({}, poolOn(driver, url, DEFAULT_SIZE).db)
      .handle(job, (job) =>
        job.step(
          "outer",
          async () => {
            await allHoldOne();
            await job.step("inner", () => 1, options);
          },
          options,
        ),
      )
      .drain();
    expect(await states(db)).toEqual(Array(12).fill(AT_FIRST_TRY));
  });

  postgresTest("a job that is cancelled while it waits for room takes none", async () => {
    const { url, db, queue, worker } = await openShop();
    const app = poolOn(driver, url, 2).db;
    const job = queue.define("job");
    await job.enqueueMany(db, range(3));

    const proceed = gate();
    const entered: number[] = [];
    const started = worker({}, app).handle(job, (job) =>
      job.complete(() => entered.push(job.id) && proceed.opened),
    );
    await started.start();
    await eventually(() => expect([entered, started.health().running]).toEqual([[1], 3]));
    await queue.cancel(db, 2);
    await eventually(() => expect(started.health().running).toBe(2));
    proceed.open();
    await untilCount(db, "status = 'completed'", 2);
    expect(entered).toEqual([1, 3]);
  });

  postgresTest("the log and health() name a pool that the app has used up", async () => {
    const { url, queue, worker, logs } = await openShop();
    const pool = poolOn(driver, url, 2);
    const started = worker({ lease: "5s", pollInterval: 50 }, pool.db);
    await started.handle(queue.define("job"), () => {}).start();

    await pool.occupy(async () => {
      await eventually(() => expect(started.health().problem).toMatch(USED_UP));
      expect(started.health()).toMatchObject({ alive: true, connected: false });
      // By now a poll has run out of time too, and gives the same cause.
      await eventually(() => expect(logs.join("\n")).toMatch(/could not (poll|look for)/));
    });
    for (const line of logs) expect(line).toMatch(USED_UP);
    await eventually(() => expect(started.health().connected).toBe(true));
  });
});

postgresTest(
  "on pg, handlers that deadlock on the pool by themselves end, and the log says why",
  async () => {
    const { url, db, queue, worker, logs } = await openShop();
    const app = poolOn("pg", url, DEFAULT_SIZE).db;
    const job = queue.define("job");
    await job.enqueueMany(db, range(30));

    const allHoldOne = meetingOf(DEFAULT_SIZE);
    const started = worker({}, app).handle(job, () =>
      app.transaction(() => allHoldOne().then(() => app.execute(sql`select 1`))),
    );
    await started.start();
    await untilCount(db, "status = 'completed'", 30);
    expect(logs[0]).toMatch(/has no free connection\. Running handlers: 10\./);
    expect(started.health()).toMatchObject({
      connected: true,
      problem: expect.stringMatching(USED_UP),
    });
    expect([app.$client.totalCount, app.$client.options.max]).toEqual([11, 10]);
  },
);

postgresTest.for([
  ["its holders wait for a lock", (app) => rows(app, "select pg_advisory_xact_lock(1)"), 4],
  ["only the worker's polls are waiting", (app, until) => app.transaction(() => until), 2],
])("on pg, the pool does not grow while %s", async ([, hold, jobs]) => {
  const { url, db, queue, worker } = await openShop();
  const app = connect(url, { max: 2 });
  const job = queue.define("job");
  await job.enqueueMany(db, range(jobs));

  const proceed = gate();
  const started = worker({}, app).handle(job, () => hold(app, proceed.opened));
  let reports = 0;
  started.on("error", () => ++reports === 3 && proceed.open());
  await db.transaction(async (tx) => {
    await rows(tx, "select pg_advisory_xact_lock(1)");
    await started.start();
    await proceed.opened;
    expect(app.$client.totalCount).toBe(2);
  });
  await eventually(async () => expect(await count(db, "status = 'completed'")).toBe(jobs));
});
