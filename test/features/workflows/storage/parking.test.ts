import { isNull, sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { expect, onTestFinished } from "vitest";
import { jobParks, jobs } from "../../../../examples/shop/schema.js";
import { withClient } from "../../../support/databases.js";
import { eventually, gate } from "../../../support/events.js";
import { allFinished } from "../../../support/jobs.js";
import { FaultyProxy } from "../../../support/proxy.js";
import { connect, openShop, postgresTest } from "../../../support/shop.js";
import { begin as openTransaction, someoneWaitsForLock } from "../../../support/transactions.js";
import { openFlow } from "../support.js";

postgresTest("a parked job that goes on is woken outside the app's only connection", async () => {
  const { url, db, queue, worker } = await openShop();
  const flow = queue.define("flow");
  await flow.enqueue(db, null);
  const parked = async () => (await db.execute(sql`select dj_parked from jobs`)).rows[0].dj_parked;

  await withClient(url, async (client) => {
    const work = gate();
    await worker({}, drizzle(client))
      .handle(flow, (job) => Promise.race([job.sleep("nap", "1d"), work.opened]))
      .drain();
    expect(await parked()).not.toBeNull();

    await client.query("begin");
    work.open();
    await eventually(async () => expect(await parked()).toBeNull(), 10_000);
  });
});

postgresTest(
  "a handler that goes on while its park takes longer than a lease is resumed",
  async () => {
    const { db, url, flow, note, worker } = await openFlow();
    await db.execute(`
    create function hold() returns trigger language plpgsql set lock_timeout = 0
    as 'begin perform pg_advisory_xact_lock_shared(1); return new; end';
    create trigger hold before update on jobs for each row when (new.dj_parked is not null) execute function hold()`);
    const holder = await openTransaction(url);
    await holder.tx.execute("select pg_advisory_xact_lock(1)");
    const proxy = await FaultyProxy.start(url);
    onTestFinished(() => proxy.close());
    const nextTryToWake = () => proxy.next("request", /with woken as/);
    const queried = gate();
    const lease = 200;
    await flow.enqueue(db);
    await worker({ lease }, connect(proxy.url))
      .handle(flow, async (job) => {
        const echo = () =>
          job.step("echo", (tx) => note.send(tx, job.id, "Hello"), { transaction: true });
        await Promise.all([job.receive("note", note), queried.opened.then(echo)]);
      })
      .start();

    await someoneWaitsForLock(db);
    queried.open();
    await nextTryToWake();
    const aLeaseLater = performance.now() + lease;
    while (performance.now() < aLeaseLater) await nextTryToWake();
    await nextTryToWake();
    await holder.commit();
    await allFinished(db);
  },
);

/** A job that is parked on a message which its own handler sends, once `query` has been opened. */
async function parkedTooEarly() {
  const shop = await openFlow();
  const { db, url, flow, note, row, worker } = shop;
  const proxy = await FaultyProxy.start(url);
  onTestFinished(() => proxy.close());
  const query = gate();
  const handler = async (job) => {
    const echo = () =>
      job.step("echo", (tx) => note.send(tx, job.id, "Hello"), { transaction: true });
    await Promise.all([job.receive("note", note), query.opened.then(echo)]);
  };
  const { id } = await flow.enqueue(db);
  await worker({ lease: 1_000 }, connect(proxy.url)).handle(flow, handler).start();
  await eventually(async () => expect((await row(id)).djParked).not.toBeNull());
  return { ...shop, proxy, query, handler };
}

postgresTest("a handler that goes on is resumed though its first try gets no answer", async () => {
  const { db, proxy, query } = await parkedTooEarly();
  // The park is long past, so nothing else would wake the job.
  await db.delete(jobParks);

  const stalled = proxy.next("request", /with woken as/, "stall");
  query.open();
  await stalled;
  await eventually(
    async () => expect(await db.$count(jobs, isNull(jobs.finishedAt))).toBe(0),
    15_000,
  );
});

postgresTest("a park stays listed for as long as its job cannot be woken", async () => {
  const { db, url, flow, proxy, query, handler, worker } = await parkedTooEarly();
  const holder = await openTransaction(url);
  await holder.tx.execute("select from jobs for update");
  const tried = proxy.next("request", /with woken as/);
  query.open();
  await tried;

  // If this process died now, only the row of `job_parks` would tell others about the job.
  await db.update(jobParks).set({ expiresAt: sql`now()` });
  await worker().handle(flow, handler).drain();
  expect(await db.$count(jobParks)).toBe(1);

  await holder.commit();
  await allFinished(db);
});
