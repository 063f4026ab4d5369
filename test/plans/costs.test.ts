// What a real worker's statements cost, as pg_stat_statements counts it on a server of their own.
import { setTimeout as sleep } from "node:timers/promises";
import { createQueue } from "drizzle-jobs";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import * as schema from "../../examples/shop/schema.js";
import { createDatabase, migrateShop, withClient } from "../support/databases.js";
import { aborted, eventually, nextEvents } from "../support/events.js";
import { PostgresServer, postgresBin } from "../support/postgres-server.js";
import { range } from "../support/queue-checks.js";
import { count, rows } from "../support/rows.js";
import { connect } from "../support/shop.js";
import { begin } from "../support/transactions.js";

const costTest = test.skipIf(!postgresBin());
let server: PostgresServer;
let template = "";

beforeAll(async () => {
  if (!postgresBin()) return;
  server = await PostgresServer.create({
    shared_preload_libraries: "pg_stat_statements",
    fsync: "off",
    full_page_writes: "off",
    autovacuum: "off",
    max_connections: 200,
  });
  await withClient(server.url(), (client) => client.query("create extension pg_stat_statements"));
  const database = await createDatabase(server.url());
  await migrateShop(database.url);
  template = database.name;
});
afterAll(() => server?.remove());

async function meteredShop() {
  const { url, name, drop } = await createDatabase(server.url(), template);
  onTestFinished(drop);
  const db = connect(url);
  const queue = createQueue(schema);

  /** Polls come by the clock, so they are made rare: a slow machine then counts the same. */
  const worker = (options = {}, on = db) => {
    const created = queue.worker(on, { pollInterval: "1h", ...options });
    onTestFinished(() => created.stop({ grace: 0 }));
    return created;
  };

  const measure = (work) =>
    withClient(server.url(), async (client) => {
      await client.query("select pg_stat_statements_reset()");
      await work();
      // PostgreSQL 14 has no column `jit_functions`, so it is read through JSON.
      const { rows } = await client.query(
        `select sum(calls)::int as statements, sum(wal_bytes)::float8 as wal,
           sum(shared_blks_hit + shared_blks_read)::int as buffers,
           coalesce(array_agg(query) filter (where to_jsonb(seen) -> 'jit_functions' > '0'), '{}') as compiled
         from pg_stat_statements as seen join pg_database on oid = dbid where datname = $1`,
        [name],
      );
      return rows[0];
    });
  return { url, db, queue, worker, measure };
}

/** Enqueues jobs one at a time, each once the last has completed. */
async function trickle(workers, jobs, enqueue) {
  for (const n of range(jobs)) await Promise.all([nextEvents(workers, "completed"), enqueue(n)]);
}

const byTenant = { keyLimit: { key: (tenant) => tenant, concurrency: 2 } };

describe("a job costs no more buffers", () => {
  const MANY = 5_000;

  costTest.for([
    ["tenants with a delayed job each", byTenant, () => ({ delay: "1d" })],
    ["priorities of delayed jobs", {}, (priority) => ({ delay: "1d", priority })],
    [
      "priorities under a limit",
      { limit: { concurrency: 5 } },
      (priority) => ({ delay: "1d", priority }),
    ],
  ])("beside 5,000 %s", async ([, defined, options]) => {
    async function buffersBeside(distinct) {
      const { db, queue, worker, measure } = await meteredShop();
      const job = queue.define("job", defined);
      await job.enqueueMany(
        db,
        range(MANY).map((n) => n % distinct),
        options,
      );
      const running = worker().handle(job, () => {});
      await running.drain();
      await rows(db, "vacuum analyze jobs");
      await running.start();
      const tenJobs = () => trickle(running, 10, (n) => job.enqueue(db, 7 * n));
      await tenJobs();
      const { buffers } = await measure(tenJobs);
      await running.stop();
      return buffers / 10;
    }
    const [one, many] = [await buffersBeside(1), await buffersBeside(MANY)];
    expect(many).toBeLessThan(3 * one);
  });

  costTest("for the jobs of its tenant that have run before it", async () => {
    const { db, queue, worker, measure } = await meteredShop();
    const job = queue.define("job", byTenant);
    await job.enqueueMany(
      db,
      range(6_000).map((n) => n % 100),
    );
    await rows(db, "vacuum analyze jobs");
    const { buffers } = await measure(() =>
      worker({ concurrency: 24 })
        .handle(job, () => {})
        .drain(),
    );
    // An index whose entries are equal within a key would have each claim visit the key's finished jobs.
    expect(buffers / 6_000).toBeLessThan(60);
  });

  const fiveTenants = { keyLimit: { key: (n) => n % 5, concurrency: 2 } };

  costTest.for([
    ["limit", 15_000, { limit: { concurrency: 10 } }],
    ["keyLimit", 15_000, fiveTenants],
  ])("with %s, after %i others under an open snapshot", async ([, history, defined]) => {
    const { url, db, queue, worker, measure } = await meteredShop();
    const job = queue.define("job", defined);
    await job.enqueueMany(db, range(history + 6_000));
    await rows(db, "vacuum analyze jobs");
    const report = await begin(url);
    await rows(report.tx, "set transaction isolation level repeatable read; select from orders");

    /** The buffers of one job in each of several short spells, the cheapest first. */
    async function buffersOfAJob() {
      let done = 0;
      const running = worker().handle(job, () => void done++);
      await Promise.all([nextEvents(running, "completed", 100), running.start()]);
      const spells: number[] = [];
      for (const _ of range(11)) {
        let jobs = 0;
        const { buffers } = await measure(async () => {
          const before = done;
          await nextEvents(running, "completed", 30);
          jobs = done - before;
        });
        spells.push(buffers / jobs);
      }
      await running.stop();
      return spells.sort((a, b) => a - b);
    }

    const early = await buffersOfAJob();
    // This leaves the dead index entries that running the jobs would, in a tenth of the time.
    const skipped = `id <= ${history} and finished_at is null`;
    await rows(
      db,
      `update jobs set status = 'processing', locked_at = now(), locked_until = now()
       where ${skipped};
       update jobs set status = 'completed', finished_at = now() where ${skipped}`,
    );
    // Each poll still walks the dead entries, and polls come by the clock. So a spell with no poll has to be as cheap
    // as the median was. Without cursors, every claim would walk them, and no spell would be.
    const [late] = await buffersOfAJob();
    expect(late).toBeLessThan(1.3 * early[5]);
  });
});

describe("no statement is compiled", () => {
  const rate = { max: 100_000, per: "1s" };
  const key = (n) => n % 500;

  costTest.for([
    ["plain", {}, undefined],
    ["limit", { limit: { concurrency: 10_000 } }, undefined],
    ["limit with a rate", { limit: { concurrency: 10_000, rate } }, undefined],
    ["keyLimit", { keyLimit: { key, concurrency: 20 } }, undefined],
    ["keyLimit with a rate", { keyLimit: { key, concurrency: 20, rate } }, undefined],
    ["fifoKey", {}, (n) => ({ fifoKey: n % 2_500 })],
  ])("at any concurrency: %s", async ([, defined, options], { skip }) => {
    const { db, queue, worker, measure } = await meteredShop();
    const control = await measure(() =>
      rows(db, "select n + 1 from generate_series(1, 1e8::int) as n where (select false)"),
    );
    if (control.compiled.length === 0) skip("This PostgreSQL has no JIT, or does not count it.");

    const job = queue.define("job", defined);
    const { compiled } = await measure(async () => {
      await job.enqueueMany(db, range(5_000), options);
      await rows(db, "analyze jobs");
      for (const concurrency of [500, 10_000]) {
        const running = worker({ concurrency }).handle(job, () => sleep(30));
        await Promise.all([nextEvents(running, "completed", 1_000), running.start()]);
        await running.stop();
      }
    });
    expect(compiled).toEqual([]);
  });
});

describe("a job with 5,000 parents", () => {
  async function family() {
    const shop = await meteredShop();
    const { db, queue } = shop;
    const parent = queue.define("parent", { retention: "1h" });
    const child = queue.define("child");
    const dependsOn = (await parent.enqueueMany(db, range(5_000))).map(({ id }) => id);
    const { id } = await child.enqueue(db, null, { dependsOn });
    const parentWorker = shop.worker().handle(parent, () => {});
    return { ...shop, child, id, parentWorker };
  }

  costTest("writes little WAL to renew its lease", async () => {
    const { db, worker, measure, child, parentWorker } = await family();
    await parentWorker.drain();
    const running = worker({ lease: 600 }).handle(child, ({ signal }) => aborted(signal));
    await Promise.all([nextEvents(running, "started"), running.start()]);
    await rows(db, "vacuum jobs");

    const ends = new Set();
    const { wal } = await measure(() =>
      eventually(async () => {
        const [{ end }] = await rows(
          db,
          "select locked_until::text as end from jobs where name = 'child'",
        );
        expect(ends.add(end).size).toBeGreaterThan(3);
      }),
    );
    expect(wal / 3).toBeLessThan(5_000);
  });

  costTest("that is cancelled keeps them, for less than a buffer each", async () => {
    const { db, queue, measure, id, parentWorker } = await family();
    await parentWorker.drain();
    await queue.cancel(db, id);
    await rows(db, "update jobs set finished_at = finished_at - interval '1 day'");
    await rows(db, "vacuum analyze jobs");

    const { buffers } = await measure(() => parentWorker.drain());
    expect(await count(db, "name = 'parent'")).toBe(5_000);
    expect(buffers).toBeLessThan(5_000);
  });
});

describe("idle workers with the same names", () => {
  async function fleet(size, options = {}) {
    const shop = await meteredShop();
    const job = shop.queue.define("job");
    const takers = [];
    const workers = range(size).map((place) =>
      shop.worker(options, connect(shop.url, { max: 2 })).handle(job, ({ payload, signal }) => {
        takers.push(place);
        return payload === "endless" ? aborted(signal) : null;
      }),
    );
    await Promise.all(workers.map((worker) => worker.start()));
    // The pause is the trickle's pace, at which every worker is idle again before the next job.
    const send = (jobs) => trickle(workers, jobs, () => sleep(40).then(() => job.enqueue(shop.db)));
    await send(5);
    return { ...shop, job, workers, takers, send };
  }

  costTest("twenty send few more statements for a job than one does", async () => {
    async function statementsOf(size) {
      const { measure, send } = await fleet(size);
      return (await measure(() => send(20))).statements / 20;
    }
    const [one, twenty] = [await statementsOf(1), await statementsOf(20)];
    expect(twenty).toBeLessThan(3 * one);
  });

  costTest("take over from the one that answers when it stops", async () => {
    const { workers, takers, send } = await fleet(3);
    const stopped = [];
    for (const _ of range(2)) {
      stopped.push(takers.at(-1));
      await workers[takers.at(-1)].stop();
      await send(3);
      expect(stopped).not.toContain(takers.at(-1));
    }
  });

  costTest("take over from the one that answers when it is busy", async () => {
    const { db, job, workers, takers } = await fleet(3, { concurrency: 2 });
    takers.length = 0;
    for (const _ of range(6)) {
      await Promise.all([nextEvents(workers, "started"), job.enqueue(db, "endless")]);
    }
    expect(takers.sort()).toEqual([0, 0, 1, 1, 2, 2]);
  });
});
