import { describe, expect } from "vitest";
import { POOLED_DRIVERS } from "../../support/app-pool.js";
import { deadlockWithJob, shopWithOrders } from "../../support/deadlocks.js";
import { eventually, gate } from "../../support/events.js";
import { allFinished } from "../../support/jobs.js";
import { poolOn } from "../../support/pools.js";
import { allAttempts } from "../../support/queue-checks.js";
import { AT_FIRST_TRY, credit, rows, states, totals } from "../../support/rows.js";
import { postgresTest } from "../../support/shop.js";
import { begin } from "../../support/transactions.js";

const link = (orderId) => ({ orderId });

const TRANSACTIONS = {
  "job.complete": (job, fn) => job.complete(fn),
  "a step": (job, fn) => job.step("write", fn, { transaction: true }),
};

describe.for(Object.keys(TRANSACTIONS))("%s", (kind) => {
  const transact = TRANSACTIONS[kind];

  postgresTest.for([
    [
      "enqueues its uniqueKey",
      ({ job }, tx) => job.enqueue(tx, 2, { uniqueKey: "k" }),
      "completed",
    ],
    ["deletes its linked row", (_, tx) => rows(tx, "delete from orders where id = 2"), "completed"],
    ["updates its row", (_, tx) => rows(tx, "update jobs set priority = 1"), "completed"],
    ["cancels it", ({ queue }, tx) => queue.cancel(tx, 1), "cancelled"],
  ])("gives way to an app that %s, then wants the row it wrote", async ([, act, status]) => {
    const { url, db, queue, worker } = await shopWithOrders();
    const job = queue.define("job", { link, maxAttempts: 1 });
    await job.enqueue(db, 2, { uniqueKey: "k" });

    const [written, proceed] = [gate(), gate()];
    let handlerRuns = 0;
    const running = worker().handle(job, (held) => {
      handlerRuns++;
      return transact(held, async (tx) => {
        await credit(tx, 1);
        written.open();
        await proceed.opened;
      });
    });
    await Promise.all([written.opened, running.start()]);

    await deadlockWithJob({ url, db, credit, proceed, hold: (tx) => act({ job, queue }, tx) });

    await allFinished(db);
    await running.stop();
    expect(await states(db)).toEqual([{ ...AT_FIRST_TRY, status }]);
    expect((await totals(db))[0]).toBe(status === "completed" ? 2 : 1);
    expect(handlerRuns).toBe(1);
    expect(await allAttempts(db)).toEqual([]);
  });

  postgresTest.for(POOLED_DRIVERS)("loses a deadlock over the app's rows on %s", async (driver) => {
    const { url, db, queue, worker } = await shopWithOrders();
    const pool = poolOn(driver, url).db;
    const job = queue.define("job", { maxAttempts: 1 });
    await job.enqueue(db);

    const [written, proceed] = [gate(), gate()];
    let callbacks = 0;
    const running = worker({}, pool).handle(job, (held) =>
      transact(held, async (tx) => {
        callbacks++;
        await credit(tx, 1);
        written.open();
        await proceed.opened;
        await credit(tx, 2);
      }),
    );
    await Promise.all([written.opened, running.start()]);

    await deadlockWithJob({ url, db, credit, proceed });

    await allFinished(db);
    expect(await states(db)).toEqual([AT_FIRST_TRY]);
    expect(await totals(db)).toEqual([2, 2]);
    expect(callbacks).toBe(2);
  });

  postgresTest("runs once if it merely waits for a lock", async () => {
    const { url, db, queue, worker } = await shopWithOrders();
    const job = queue.define("job");
    await job.enqueue(db);
    const app = await begin(url);
    await credit(app.tx, 1);

    let callbacks = 0;
    await worker()
      .handle(job, (held) =>
        transact(held, async (tx) => void (++callbacks && (await credit(tx, 1)))),
      )
      .start();
    // Long enough for the worker to have looked for a deadlock several times.
    const waitedLong = `select from pg_stat_activity where datname = current_database()
      and wait_event_type = 'Lock' and query_start < now() - interval '600 ms'`;
    await eventually(async () => expect(await rows(db, waitedLong)).toHaveLength(1));
    await app.commit();

    await allFinished(db);
    expect(await totals(db)).toEqual([2, 0]);
    expect(callbacks).toBe(1);
  });
});

postgresTest(
  "the app wins a deadlock that a job closes while the app is already waiting",
  async () => {
    const { url, db, queue, worker } = await shopWithOrders();
    const job = queue.define("job", { maxAttempts: 1 });
    await job.enqueue(db);
    const [written, proceed] = [gate(), gate()];
    const running = worker().handle(job, ({ complete }) =>
      complete(async (tx) => {
        await credit(tx, 1);
        written.open();
        await proceed.opened;
        await rows(
          tx,
          `select pg_sleep_until(query_start + interval '300 ms') from pg_stat_activity
         where datname = current_database() and wait_event_type = 'Lock'`,
        );
        await credit(tx, 2);
      }),
    );
    await Promise.all([written.opened, running.start()]);

    await deadlockWithJob({ url, db, credit, proceed, timeout: "5s" });
    await allFinished(db);
    expect(await totals(db)).toEqual([2, 2]);
  },
);

describe("a job that ends its own row in job.complete commits once", () => {
  postgresTest.for([
    ["by a cascade", (_, tx) => rows(tx, "delete from orders where id = 2"), []],
    ["by deleting it", (_, tx) => rows(tx, "delete from jobs"), []],
    ["by a cancel", (queue, tx) => queue.cancel(tx, 1), [AT_FIRST_TRY]],
    [
      "by a cancel in a savepoint",
      (queue, tx) => tx.transaction((inner) => queue.cancel(inner, 1)),
      [AT_FIRST_TRY],
    ],
  ])("%s", async ([, act, expected]) => {
    const { db, queue, worker, logs } = await shopWithOrders();
    await rows(
      db,
      `alter table jobs drop constraint jobs_order_id_orders_id_fk,
       add foreign key (order_id) references orders on delete cascade`,
    );
    const job = queue.define("job", { link, backoff: 0 });
    await job.enqueue(db, 2);

    let callbacks = 0;
    const running = worker().handle(job, ({ complete }) =>
      complete(async (tx) => {
        callbacks++;
        await credit(tx, 1);
        await act(queue, tx);
      }),
    );
    await running.drain();

    expect({ callbacks, logs }).toEqual({ callbacks: 1, logs: [] });
    expect((await totals(db))[0]).toBe(1);
    expect(await states(db)).toEqual(expected);
  });
});
