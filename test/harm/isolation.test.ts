import { AsyncLocalStorage } from "node:async_hooks";
import { setImmediate as nextTurn } from "node:timers/promises";
import { createQueue } from "drizzle-jobs";
import { describe, expect, onTestFinished, test } from "vitest";
import * as schema from "../../examples/shop/schema.js";
import { begin, someoneWaitsForLock } from "../coordination/support.js";
import { eventually, nextEvents } from "../support/events.js";
import { range } from "../support/queue-checks.js";
import { openShop, postgresTest } from "../support/shop.js";
import { count, onJobUpdate, rows, untilCount } from "./support.js";

/** Ends the wait for something that takes milliseconds, or else never comes. */
const SOON = 5_000;

describe("AsyncLocalStorage", () => {
  postgresTest.for([
    ["drain", "outside"],
    ["start", "outside"],
    ["drain", "inside"],
    ["start", "inside"],
  ])(
    "of a request that calls %s reaches no handler, with the queue made %s it",
    async ([method, where]) => {
      const shop = await openShop();
      const tenant = new AsyncLocalStorage();
      const seen = [];
      const look = () => void seen.push(tenant.getStore());

      await tenant.run("acme", async () => {
        const queue = where === "inside" ? createQueue(schema) : shop.queue;
        const job = queue.define("job");
        await job.enqueueMany(shop.db, range(3));
        const worker = queue.worker(shop.db).handle(job, async ({ complete }) => {
          look();
          await nextTurn();
          look();
          await complete(look);
        });
        onTestFinished(() => worker.stop());
        await Promise.all([nextEvents(worker, "completed", 3), worker[method]()]);
        expect(tenant.getStore()).toBe("acme");
      });
      expect(seen).toEqual(Array(9).fill(undefined));
    },
  );

  postgresTest("that one handler enters stays with it", async () => {
    const { db, queue, worker } = await openShop();
    const tenant = new AsyncLocalStorage();
    const job = queue.define("job");
    await job.enqueueMany(db, range(60));

    const inherited = [];
    const kept = [];
    await worker({ concurrency: 2 })
      .handle(job, async ({ payload, complete }) => {
        inherited.push(tenant.getStore());
        tenant.enterWith(payload);
        const look = () => void kept.push(tenant.getStore() === payload);
        await (payload % 2 ? complete(look) : nextTurn().then(look));
      })
      .drain();
    expect(inherited).toEqual(Array(60).fill(undefined));
    expect(kept).toEqual(Array(60).fill(true));
  });
});

describe("an async listener", () => {
  async function failingJob() {
    const { db, queue, worker } = await openShop();
    const job = queue.define("job", { maxAttempts: 1 });
    await job.enqueue(db);
    return { db, running: worker().handle(job, () => Promise.reject(new Error("no"))) };
  }

  test.for([
    ["drain", (worker) => worker.drain()],
    ["drain on a started worker", (worker) => worker.start().then(() => worker.drain())],
    [
      "stop",
      (worker) =>
        Promise.all([nextEvents(worker, "failed"), worker.start()]).then(() => worker.stop()),
    ],
  ])("has done its work when %s resolves", async ([, end]) => {
    const { db, running } = await failingJob();
    let done = false;
    running.on("failed", async () => {
      await rows(db, "select pg_sleep(0.2)");
      done = true;
    });
    await end(running);
    expect(done).toBe(true);
  });

  test("that never ends holds up stop for the grace only", async () => {
    const { running } = await failingJob();
    running.on("failed", () => new Promise(() => {}));
    await Promise.all([nextEvents(running, "failed"), running.start()]);
    await running.stop({ grace: 50 });
    expect(running.health().alive).toBe(false);
  });

  // With this grace, a stop that waited for its own caller would never be in time.
  test.for([
    ["at once", (_, stop) => stop()],
    ["after some work", (db, stop) => rows(db, "select").then(stop)],
  ])("can await stop %s", async ([, listener]) => {
    const { db, running } = await failingJob();
    let stopped = false;
    running.on("failed", async () => {
      await listener(db, () => running.stop({ grace: "1h" }));
      stopped = true;
    });
    await running.start();
    await eventually(() => expect(stopped).toBe(true), SOON);
    expect(running.health().alive).toBe(false);
  });
});

describe("one name's trouble holds up no other", () => {
  postgresTest.for([
    ["claim", "processing"],
    ["completion", "completed"],
  ])("a %s that hangs", async ([, status]) => {
    const { url, db, queue, worker } = await openShop();
    const [slow, mail] = ["slow", "mail"].map((name) => queue.define(name));
    await onJobUpdate(
      db,
      `new.name = 'slow' and new.status = '${status}'`,
      "perform pg_advisory_xact_lock(1)",
    );
    const app = await begin(url);
    await rows(app.tx, "select pg_advisory_xact_lock(1)");
    await slow.enqueue(db);
    await worker({ lease: "10m" })
      .handle(slow, () => {})
      .handle(mail, () => {})
      .start();
    await someoneWaitsForLock(db);

    await mail.enqueueMany(db, range(50));
    try {
      await untilCount(db, "name = 'mail' and status = 'completed'", 50, SOON);
      expect(await count(db, "name = 'slow' and status = 'completed'")).toBe(0);
    } finally {
      await app.commit();
    }
    await untilCount(db, "status = 'completed'", 51);
  });

  async function family(children) {
    const shop = await openShop({ statement_timeout: 500 });
    const { db, queue, worker } = shop;
    const [parent, child, ledger] = ["parent", "child", "ledger"].map((name) => queue.define(name));
    const { id } = await parent.enqueue(db);
    for (const _ of range(children / 500))
      await child.enqueueMany(db, range(500), { dependsOn: [id] });
    const running = worker({ pollInterval: 50 })
      .handle(parent, () => {})
      .handle(ledger, () => {});
    return { ...shop, running, ledger };
  }

  postgresTest("many children are freed in bounded batches", async () => {
    const { db, running, ledger } = await family(4_000);
    await rows(
      db,
      `create table batches (size int);
       create function note_batch() returns trigger language plpgsql as $$ begin
         insert into batches select count(*) from changed; return null;
       end $$;
       create trigger note_batch after update on jobs referencing new table as changed
       execute function note_batch()`,
    );
    await ledger.enqueueMany(db, range(2), { fifoKey: "account" });
    await running.start();

    await untilCount(db, "name = 'child' and status = 'pending'", 4_000);
    await untilCount(db, "name = 'ledger' and status = 'completed'", 2);
    const [{ max }] = await rows(db, "select max(size) from batches");
    expect(max).toBeLessThanOrEqual(2_000);
  });

  postgresTest("a child that cannot be freed keeps no other waiting", async () => {
    const { db, running, ledger, logs } = await family(1_500);
    await onJobUpdate(db, "new.id = 10 and new.status = 'pending'", "raise 'against app_rule'");
    await running.start();
    await untilCount(db, "name = 'child' and status = 'pending'", 1_499);
    await ledger.enqueueMany(db, range(2), { fifoKey: "account" });
    await untilCount(db, "name = 'ledger' and status = 'completed'", 2);
    expect(logs).toContainEqual(expect.stringContaining("app_rule"));

    await rows(db, "drop trigger app_rule on jobs");
    await untilCount(db, "name = 'child' and status = 'pending'", 1_500);
  });
});
