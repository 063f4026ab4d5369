import { sql } from "drizzle-orm";
import { describe, expect } from "vitest";
import { allFinished, begin, someoneWaitsForLock } from "../coordination/support.js";
import { POOLED_DRIVERS } from "../support/app-pool.js";
import { withClient } from "../support/databases.js";
import { eventually, gate } from "../support/events.js";
import { allAttempts, range } from "../support/queue-checks.js";
import { connect, openShop, postgresTest } from "../support/shop.js";
import {
  AT_FIRST_TRY,
  addOrders,
  connectWith,
  count,
  credit,
  rows,
  states,
  totals,
  untilCount,
} from "./support.js";

const link = (orderId) => ({ orderId });

const TRANSACTIONS = {
  "job.complete": (job, fn) => job.complete(fn),
  "a step": (job, fn) => job.step("write", fn, { transaction: true }),
};

/**
 * In these tests the app starts to wait first, so it is the one that Postgres would kill. The longer
 * timeout only leaves a busy machine more time for giving way.
 */
async function shopWithOrders() {
  const shop = await openShop();
  const name = new URL(shop.url).pathname.slice(1);
  await withClient(shop.url, (client) =>
    client.query(`alter database ${name} set deadlock_timeout = '3s'`),
  );
  await addOrders(shop.db, 2);
  return shop;
}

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

    const app = await begin(url);
    await act({ job, queue }, app.tx);
    const waiting = credit(app.tx, 1);
    await someoneWaitsForLock(db);
    proceed.open();
    await waiting;
    await app.commit();

    await allFinished(db);
    await running.stop();
    expect(await states(db)).toEqual([{ ...AT_FIRST_TRY, status }]);
    expect((await totals(db))[0]).toBe(status === "completed" ? 2 : 1);
    expect(handlerRuns).toBe(1);
    expect(await allAttempts(db)).toEqual([]);
  });

  postgresTest.for(POOLED_DRIVERS)("loses a deadlock over the app's rows on %s", async (driver) => {
    const { url, db, queue, worker } = await shopWithOrders();
    const pool = connectWith(driver, url);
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

    const app = await begin(url);
    await credit(app.tx, 2);
    const waiting = credit(app.tx, 1);
    await someoneWaitsForLock(db);
    proceed.open();
    await waiting;
    await app.commit();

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

    const app = await begin(url);
    await rows(app.tx, "set local deadlock_timeout = '5s'");
    await credit(app.tx, 2);
    const waiting = credit(app.tx, 1);
    await someoneWaitsForLock(db);
    proceed.open();
    await waiting;
    await app.commit();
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

describe("a uniqueKey that four clients keep enqueueing", () => {
  postgresTest.for([
    ["plain", {}, {}, 3],
    ["throttled", {}, { throttle: "1h" }, 1],
    ["under a limit", { limit: { concurrency: 1 } }, {}, 3],
    ["under a keyLimit", { keyLimit: { key: () => "tenant", concurrency: 1 } }, {}, 3],
    ["with a fifoKey", {}, { fifoKey: "line" }, 3],
  ])("keeps starting and finishing: %s", async ([, defined, options, wanted]) => {
    const { url, db, queue, worker } = await openShop();
    const job = queue.define("refresh", defined);
    const MOST_REQUESTS = 400;
    let requests = 0;
    let completed = 0;
    const running = worker({}, connect(url))
      .handle(job, ({ complete }) => complete(() => {}))
      .on("completed", () => completed++);

    const client = async () => {
      while (completed < wanted && requests < MOST_REQUESTS) {
        await db.transaction(async (tx) => {
          await job.enqueue(tx, null, { uniqueKey: "k", ...options });
          await tx.execute(sql`select pg_sleep(0.02)`); // the rest of the request
        });
        // By now the lock passes straight from one request to the next.
        if (++requests === 8) await running.start();
      }
    };
    await Promise.all(range(4).map(client));

    expect(completed).toBeGreaterThanOrEqual(wanted);
    expect(await count(db, "attempt > 1")).toBe(0);
  });
});

describe("background work", () => {
  postgresTest("a tick gives way to a lock on its linked row, and comes again", async () => {
    const { url, db, queue, worker } = await shopWithOrders();
    const job = queue.define("report", { link });
    for (const id of [1, 2]) await job.schedule(db, id, { cron: "@yearly", payload: id });
    await rows(db, "update job_schedules set next_tick_at = date_trunc('year', now(), 'UTC')");

    const app = await begin(url);
    await rows(app.tx, "select from orders where id = 1 for update");
    await worker({ pollInterval: 50 })
      .handle(job, () => {})
      .start();
    await untilCount(db, "order_id = 2 and status = 'completed'", 1);
    // A tick that was still waiting for the order would hold this row.
    await rows(app.tx, "update job_schedules set payload = payload where key = '1'");
    expect(await count(db, "order_id = 1")).toBe(0);
    await app.commit();

    await untilCount(db, "order_id = 1 and status = 'completed'", 1);
  });

  async function oldJobs(references) {
    const shop = await shopWithOrders();
    const { db, queue, worker } = shop;
    const running = worker({ pollInterval: 50 });
    for (const name of ["a", "b"]) {
      const job = queue.define(name, { retention: "1s" });
      await job.enqueueMany(db, range(1_200));
      running.handle(job, () => {});
    }
    await rows(
      db,
      `update jobs set status = 'completed', finished_at = now() - interval '1 day';
       create table exports (job_id bigint constraint export_of_job references ${references})`,
    );
    return { ...shop, running };
  }

  postgresTest.for(["cascade", "set null"])(
    "retention gives way to a locked row that it would %s",
    async (action) => {
      const { url, db, running, logs } = await oldJobs(`jobs on delete ${action}`);
      await rows(db, "insert into exports values (1)");
      const app = await begin(url);
      await rows(app.tx, "select from exports for update");

      await running.start();
      await untilCount(db, "true", 1);
      expect(await rows(app.tx, "select id::int from jobs for update")).toEqual([{ id: 1 }]);
      await app.commit();

      await untilCount(db, "true", 0);
      expect(logs).toEqual([]);
    },
  );

  postgresTest.for(["jobs", "jobs deferrable initially deferred"])(
    "retention goes round a foreign key to %s, and names it once",
    async (references) => {
      const { db, running, logs } = await oldJobs(references);
      await rows(db, "insert into exports values (1), (700), (1300)");
      await running.start();
      await untilCount(db, "true", 3);

      // That this job goes too shows that a later pass has met the kept ones again.
      await rows(
        db,
        `insert into jobs (name, payload, status, finished_at)
         values ('a', '0', 'completed', now() - interval '1 hour')`,
      );
      await untilCount(db, "true", 3);
      await running.stop();
      expect(logs).toEqual([expect.stringContaining("export_of_job")]);
    },
  );
});
