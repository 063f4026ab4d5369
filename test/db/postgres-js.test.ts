// On postgres.js 4, a worker prepares its statements, and runs a job's transaction on a reserved connection.
import { Socket } from "node:net";
import { sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/postgres-js";
import { expect, onTestFinished, vi } from "vitest";
import * as schema from "../../examples/shop/schema.js";
import { eventually } from "../support/events.js";
import { allAttempts, placeOrder } from "../support/queue-checks.js";
import { AT_FIRST_TRY, rows, states } from "../support/rows.js";
import { openShop, postgresTest } from "../support/shop.js";

/** `run` drains one new job with a callback for `job.complete`. `db` is on pg, and `app` on postgres.js. */
async function onPostgresJs(max = 1) {
  const shop = await openShop();
  const notices = [];
  const onnotice = ({ message }) => notices.push(message);
  const app = drizzle({ connection: { url: shop.url, max, onnotice }, schema });
  onTestFinished(() => app.$client.end({ timeout: 0 }));
  const job = shop.queue.define("job", { maxAttempts: 1 });
  const run = async (callback) => {
    await job.enqueue(shop.db);
    await shop
      .worker({}, app as never)
      .handle(job, ({ complete }) => complete(callback))
      .drain();
  };
  return { ...shop, app, run, notices, orders: () => shop.db.$count(schema.orders) };
}

const ORDER = sql`insert into orders (customer, total_cents) values ('Ann', 1)`;

postgresTest("job.complete takes three round trips for one write", async () => {
  const { db, run, orders } = await onPostgresJs();
  const write = vi.spyOn(Socket.prototype, "write");
  onTestFinished(() => write.mockRestore());

  // The driver spends a round trip on describing a statement that is not prepared. That is so the first
  // time, and for a while after a run that a busy machine has made slow.
  let runs = 0;
  await eventually(async () => {
    runs++;
    write.mockClear();
    await run((tx) => tx.execute(ORDER));
    const texts = write.mock.calls.map(([bytes]) => Buffer.from(bytes).toString());
    const first = texts.findIndex((text) => text.includes("idle_in_transaction_session_timeout ="));
    const sent = texts.filter(
      (_, place) => place >= first && write.mock.contexts[place] === write.mock.contexts[first],
    );
    expect(sent.slice(0, 3)).toEqual([
      expect.stringContaining("begin"),
      expect.stringContaining("insert into orders"),
      expect.stringMatching(/savepoint.*commit/s),
    ]);
  });
  expect(await states(db)).toEqual(Array(runs).fill(AT_FIRST_TRY));
  expect(await orders()).toBe(runs);
});

postgresTest("the app's sessions keep the plans, and none of their settings", async () => {
  const { app, run } = await onPostgresJs(2);
  const onBoth = async (text) => {
    const both = [await app.$client.reserve(), await app.$client.reserve()];
    const results = await Promise.all(both.map((session) => session.unsafe(text)));
    for (const session of both) session.release();
    return results.flat();
  };
  const settings = () => onBoth("select name, setting from pg_settings order by name");
  const before = await settings();
  await run(placeOrder);
  const prepared = JSON.stringify(await onBoth("select statement from pg_prepared_statements"));
  expect(prepared).toContain("set status = 'processing'");
  expect(prepared).toContain("set status = 'completed'");
  expect(await settings()).toEqual(before);
});

postgresTest.for([1, 2])("a callback on a pool of %i may discard the statements", async (max) => {
  const { db, run, orders, logs } = await onPostgresJs(max);
  let callbacks = 0;
  for (const _ of [1, 2, 3, 4])
    await run((tx) => ++callbacks && placeOrder(tx).then(() => tx.execute(sql`deallocate all`)));
  expect(await states(db)).toEqual(Array(4).fill(AT_FIRST_TRY));
  expect([callbacks, await orders(), logs]).toEqual([4, 4, []]);
});

postgresTest("a nested transaction that fails is rolled back by itself", async () => {
  const { db, run, orders } = await onPostgresJs();
  const failures = [];
  await run(async (tx) => {
    await placeOrder(tx);
    const failing = (inner) => placeOrder(inner).then(() => inner.execute(sql`select 1 / 0`));
    await tx.transaction(failing).catch(() => failures.push("thrown"));
    await tx
      .transaction((inner) => failing(inner).catch(() => {}))
      .catch(() => failures.push("swallowed"));
    await tx.transaction(placeOrder);
  });
  expect([failures, await orders()]).toEqual([["thrown", "swallowed"], 2]);
  expect(await states(db)).toEqual([AT_FIRST_TRY]);
});

postgresTest("a query that the callback leaves behind never runs after the COMMIT", async () => {
  const { run, orders } = await onPostgresJs();
  let late: Promise<unknown> | undefined;
  await run((tx) => {
    late = tx
      .execute(ORDER)
      .then(() => tx.execute(ORDER))
      .catch((error) => error.cause ?? error);
  });
  expect(await late).toMatchObject({ message: expect.stringContaining("has ended") });
  expect(await orders()).toBe(1);
});

postgresTest("a deferred constraint that fails at the COMMIT fails the attempt", async () => {
  const { db, run, orders, notices } = await onPostgresJs();
  await rows(
    db,
    `create function app_rule() returns trigger language plpgsql as $$ begin raise 'Over the limit'; end $$;
     create constraint trigger app_rule after insert on orders initially deferred
       for each row execute function app_rule()`,
  );
  await run(placeOrder);
  const [{ error }] = await allAttempts(db);
  expect(error.message).toContain("Over the limit");
  expect([await orders(), notices]).toEqual([0, []]);
});

postgresTest("the transaction is READ COMMITTED whatever the session's default", async () => {
  const { app, run } = await onPostgresJs();
  await app.execute(sql`set default_transaction_isolation = serializable`);
  let level: unknown;
  await run(async (tx) => {
    [level] = await tx.execute(sql`show transaction_isolation`);
  });
  expect(level).toEqual({ transaction_isolation: "read committed" });
});
