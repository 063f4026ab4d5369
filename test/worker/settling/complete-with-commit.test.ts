// On pg, a job's transaction sends its last write in one round trip with the COMMIT.
import { createQueue, jobTables } from "drizzle-jobs";
import { sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { pgSchema } from "drizzle-orm/pg-core";
import pg from "pg";
import { expect, onTestFinished, vi } from "vitest";
import { z } from "zod";
import * as schema from "../../../examples/shop/schema.js";
import { applySchema } from "../../schema/apply.js";
import { withClient } from "../../support/databases.js";
import { gate } from "../../support/events.js";
import { setClock } from "../../support/internals.js";
import { allAttempts, allJobs, placeOrder } from "../../support/queue-checks.js";
import { AT_FIRST_TRY, rows, states } from "../../support/rows.js";
import { connect, openShop, postgresTest } from "../../support/shop.js";
import { begin, someoneWaitsForLock } from "../../support/transactions.js";

const { orders } = schema;

/** A shop with one job, which has one attempt. `run` drains it with a callback for `job.complete`. */
async function oneJob(config?: pg.PoolConfig) {
  const shop = await openShop(config);
  const checkout = shop.queue.define("checkout", { maxAttempts: 1 });
  await checkout.enqueue(shop.db);
  const run = (callback, on = shop.db) =>
    shop
      .worker({}, on)
      .handle(checkout, (job) => job.complete(callback))
      .drain();
  const outcome = async () => ({
    status: (await allJobs(shop.db))[0].status,
    orders: await shop.db.$count(orders),
    errors: (await allAttempts(shop.db)).map(({ error }) => error?.message),
  });
  return { ...shop, checkout, run, outcome };
}

const COMPLETED = { status: "completed", orders: 1, errors: [] };
const failedWith = (text: string) => ({
  status: "failed",
  orders: 0,
  errors: [expect.stringContaining(text)],
});

/** Has the app's deferred trigger run `body` at the COMMIT of each new order. */
const atCommit = (db, body: string) =>
  rows(
    db,
    `create function app_rule() returns trigger language plpgsql as $$ begin ${body}; return null; end $$;
     create constraint trigger app_rule after insert on orders initially deferred
       for each row execute function app_rule()`,
  );

const TRANSACTIONS = {
  "job.complete": (worker, job) => worker.handle(job, (job) => job.complete(placeOrder)),
  "job.complete with a result": (worker, job) =>
    worker.handle(job, (job) => job.complete(placeOrder)),
  "a step": (worker, job) =>
    worker.handle(job, (job) => job.step("order", placeOrder, { transaction: true })),
  "batch.complete": (worker, job) => worker.handleBatch(job, (batch) => batch.complete(placeOrder)),
};

postgresTest.for([
  ...Object.keys(TRANSACTIONS).map((what) => [what, "Pool"]),
  ["job.complete", "Client"],
])("%s on a %s takes three round trips for one write", async ([what, kind]) => {
  const { url, db, queue, worker } = await openShop();
  const job = queue.define("job", what.includes("result") ? { result: z.number() } : {});
  await job.enqueue(db);
  const query = vi.spyOn(pg.Client.prototype, "query");
  onTestFinished(() => query.mockRestore());
  await withClient(url, (client) =>
    TRANSACTIONS[what](worker({}, kind === "Pool" ? db : drizzle(client, { schema })), job).drain(),
  );

  const texts = query.mock.calls.map(([config]) => (config as { text?: string }).text ?? "");
  const first = texts.findIndex((text) => text.includes("idle_in_transaction_session_timeout ="));
  const sent = texts.filter(
    (_, place) => place >= first && query.mock.contexts[place] === query.mock.contexts[first],
  );
  expect(sent.slice(0, 3)).toEqual([
    expect.stringMatching(/^begin/),
    expect.stringMatching(/^insert into "orders"/),
    expect.stringMatching(/lease_token.*commit$/s),
  ]);
  expect(sent).not.toContain("commit");
  expect(await states(db)).toEqual([AT_FIRST_TRY]);
  expect(await db.$count(orders)).toBe(1);
});

// The second code is of a class that can also mean that a prepared statement is gone.
postgresTest.for(["P0001", "42501"])(
  "a deferred constraint that fails at the COMMIT with %s fails the attempt",
  async (code) => {
    const { db, run, outcome } = await oneJob();
    await atCommit(db, `raise 'Over the credit limit' using errcode = '${code}'`);
    await run(placeOrder);
    expect(await outcome()).toEqual(failedWith("Over the credit limit"));
  },
);

postgresTest.for([
  ["is caught", (failing) => failing],
  ["is not awaited", () => {}],
] as const)("a query whose error %s commits nothing", async ([, finish]) => {
  const { run, outcome } = await oneJob();
  await run(async (tx) => {
    await placeOrder(tx);
    await finish(tx.execute(sql`select 1 / 0`).catch(() => {}));
  });
  expect(await outcome()).toEqual(failedWith("its error was caught"));
});

postgresTest("a query that the callback leaves behind never runs after the COMMIT", async () => {
  const { run, outcome } = await oneJob();
  let late: Promise<unknown> | undefined;
  await run((tx) => {
    late = placeOrder(tx)
      .then(() => placeOrder(tx))
      .catch((error) => error.cause ?? error);
  });
  expect(await late).toMatchObject({ message: expect.stringContaining("has ended") });
  expect(await outcome()).toEqual(COMPLETED);
});

postgresTest.for([
  "select",
  "reset all",
  "set local search_path = pg_catalog, public",
  "set local standard_conforming_strings = off",
  "savepoint drizzle_jobs",
])("after `%s`, a locked job row makes it give way and spends no attempt", async (statement) => {
  const { url, db, run, outcome } = await oneJob();
  const app = await begin(url);
  let calls = 0;
  const locked = gate();
  const draining = run(async (tx) => {
    await placeOrder(tx);
    await rows(tx, statement);
    if (++calls > 1) return;
    await rows(app.tx, "select from jobs for update");
    await rows(tx, "select pg_advisory_xact_lock(7)");
    locked.open();
  });
  await locked.opened;
  // It is granted once the job's transaction has rolled back.
  await rows(app.tx, "select pg_advisory_xact_lock(7)");
  await app.commit();
  await draining;

  expect(await outcome()).toEqual(COMPLETED);
  expect([calls, await states(db)]).toEqual([2, [AT_FIRST_TRY]]);
});

postgresTest.for(["select", "reset all"])(
  "after `%s`, a lease that is gone commits nothing, and says so",
  async (statement) => {
    const { db, worker, checkout, outcome } = await oneJob();
    const ended = gate<unknown>();
    const callback = async (tx) => {
      await placeOrder(tx);
      await rows(tx, statement);
      await rows(db, "update jobs set lease_token = gen_random_uuid()");
    };
    await worker()
      .handle(checkout, (job) => job.complete(callback).then(ended.open, ended.open))
      .drain();
    expect(await ended.opened).toMatchObject({ code: "LEASE_LOST" });
    expect(await outcome()).toEqual({ status: "processing", orders: 0, errors: [] });
  },
);

postgresTest("a stop during the COMMIT leaves the writes and the completion as one", async () => {
  const { url, db, worker, checkout, run, outcome } = await oneJob();
  await atCommit(db, "perform pg_advisory_xact_lock(7)");
  const app = await begin(url);
  await rows(app.tx, "select pg_advisory_xact_lock(7)");
  const inside = gate<AbortSignal>();
  const stopped = worker().handle(checkout, (job) => {
    inside.open(job.signal);
    return job.complete(placeOrder);
  });
  await stopped.start();
  (await inside.opened).addEventListener("abort", () => void app.commit());
  await someoneWaitsForLock(db);
  await stopped.stop({ grace: 0 });

  await rows(db, "select from jobs for update");
  await run(placeOrder);
  expect(await outcome()).toEqual(COMPLETED);
});

postgresTest.for([
  ["commits", "null", "completed"],
  ["fails", "raise 'No'", "failed"],
])("a transaction that %s leaves nothing on the pool's connection", async ([, rule, status]) => {
  const { db, run, outcome } = await oneJob({ max: 1 });
  await atCommit(db, rule);
  const session = () =>
    rows(
      db,
      `select pg_backend_pid(), now() = statement_timestamp() as outside,
        current_setting('idle_in_transaction_session_timeout') as idle,
        current_setting('application_name') as name`,
    );
  const before = await session();
  await run(placeOrder);
  expect(await session()).toEqual(before);
  expect(await outcome()).toMatchObject({ status });
});

postgresTest("it follows a test's clock, in a schema with an odd name", async () => {
  const db = connect((await openShop()).url);
  const odd = pgSchema("it's $1 -- Ops");
  const tables = jobTables({ schema: odd, prefix: "Queue_" });
  await applySchema(db, { odd, ...tables });
  const queue = createQueue(tables);
  const tick = queue.define("tick");
  const times = [new Date("2040-01-01"), new Date("2041-01-01")];
  const move = setClock(queue, 0);
  await tick.enqueueMany(db, [0, 1]);
  await queue
    .worker(db, { concurrency: 1 })
    .handle(tick, (job) => job.complete(() => move(+times[job.payload as number])))
    .drain();
  expect(await db.select().from(tables.jobs).orderBy(tables.jobs.id)).toMatchObject(
    times.map((finishedAt) => ({ status: "completed", finishedAt })),
  );
});
