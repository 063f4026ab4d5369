import { createQueue } from "drizzle-jobs";
import { createAdmin } from "drizzle-jobs/admin";
import { testQueue } from "drizzle-jobs/testing";
import { eq, sql } from "drizzle-orm";
import { integer, pgSchema } from "drizzle-orm/pg-core";
import { describe, expect, test } from "vitest";
import * as schema from "../../../examples/shop/schema.js";
import { jobs, orders } from "../../../examples/shop/schema.js";
import { aborted, gate, nextEvents } from "../../support/events.js";
import { countTries, ignore, refuse, summary } from "../../support/failures.js";
import { launch } from "../../support/processes.js";
import { allJobs, errorOf, placeOrder, range } from "../../support/queue-checks.js";
import { ownServerTest, useOwnServer } from "../../support/roles.js";
import { connect, openShop, postgresTest } from "../../support/shop.js";
import { begin, someoneWaitsForLock } from "../../support/transactions.js";

/** A shop whose job `ship` is followed by `undo`. The queue `bare` has neither definition. */
async function shipping(options = {}) {
  const shop = await openShop();
  const undo = shop.queue.define("undo", { priority: 3 });
  const link = (payload) => ({ orderId: payload?.orderId });
  const ship = shop.queue.define("ship", { onCancelled: undo, link, ...options });
  const told = [];
  const working = shop.worker().handle(undo, async ({ payload, parents }) => {
    told.push({ payload, parents: await parents() });
  });
  /** The parent of each `undo`. */
  const followed = async () =>
    (await allJobs(shop.db))
      .filter(({ name }) => name === "undo")
      .map(({ dependsOn }) => dependsOn[0])
      .sort((a, b) => a - b);
  return { ...shop, bare: createQueue(schema), ship, undo, told, working, followed };
}

describe.for(["queue", "bare"])("with a cancel by %s, one job follows", (by) => {
  test("a job in any state, and no job that had finished", async () => {
    const shop = await shipping();
    const { db, ship, working, told, followed } = shop;
    await ship.enqueue(db, "completed");
    await ship.enqueue(db, "failed");
    await ship.enqueue(db, "blocking", { fifoKey: "line", blockOnFailure: true });
    await ship.enqueue(db, "waiting", { fifoKey: "line" });
    await ship.enqueue(db, "parked");
    await ship.enqueue(db, "delayed", { delay: "1h" });
    working.handle(ship, async ({ payload, sleep }) => {
      if (payload === "parked") await sleep("nap", "1h");
      if (payload !== "completed") refuse();
    });
    await working.drain();
    await ship.enqueue(db, "running");
    expect(await ship.claim(db)).toHaveLength(1);

    expect(await shop[by].cancel(db, sql`true`)).toBe(5);
    expect(await followed()).toEqual([3, 4, 5, 6, 7]);
    await working.drain();
    expect(told).toHaveLength(5);
    expect(told.find(({ payload }) => payload === "parked").parents).toMatchObject([
      { id: 5, name: "ship", status: "cancelled" },
    ]);
  });

  test("each cancel that commits", async () => {
    const shop = await shipping();
    const { db, ship, followed } = shop;
    const queue = shop[by];
    const { id } = await ship.enqueue(db, 1);
    const undone = db.transaction(async (tx) => {
      expect(await queue.cancel(tx, id)).toBe(1);
      throw new Error("Undone");
    });
    await expect(undone).rejects.toThrow("Undone");
    expect(await summary(db)).toEqual(["ship pending"]);

    expect([await queue.cancel(db, id), await queue.cancel(db, id)]).toEqual([1, 0]);
    expect(await followed()).toEqual([id]);
    await queue.retry(db, id);
    expect(await createAdmin(queue, db).cancel({ name: "ship" })).toBe(1);
    expect(await followed()).toEqual([id, id]);
  });

  test("each child and grandchild that the cancel reaches", async () => {
    const shop = await shipping();
    const { db, queue, ship, working, followed } = shop;
    const flow = queue.define("flow");
    const { id } = await flow.enqueue(db);
    working.handle(flow, (job) => job.callMany("all", ship, ["calls", "done"]));
    working.handle(ship, async (job) => {
      if (job.payload === "calls") await job.call("inner", ship, "late", { delay: "1h" });
    });
    await working.drain();
    expect(await shop[by].cancel(db, id)).toBe(1);
    expect((await summary(db)).slice(0, 4)).toEqual([
      "flow cancelled",
      "ship cancelled",
      "ship completed",
      "ship cancelled",
    ]);
    expect(await followed()).toEqual([2, 4]);
  });

  test('a child with onParentFailure: "cancel", and that one\'s child', async () => {
    const shop = await shipping();
    const { db, queue, ship, followed } = shop;
    const plain = queue.define("plain");
    const after = (id: number) => ({ dependsOn: [id], onParentFailure: "cancel" as const });
    await plain.enqueue(db);
    await ship.enqueue(db, 2, after(1));
    await plain.enqueue(db, 3, after(2));
    await ship.enqueue(db, 4, after(3));
    await ship.enqueue(db, 5, { dependsOn: [1] });
    await queue.cancel(db, 1);
    // A worker reviews the jobs of every name, and not only those that it handles.
    await shop[by].worker(db).handle(shop[by].define("other"), ignore).drain();
    expect(await followed()).toEqual([2, 4]);
    expect((await summary(db)).slice(1, 5)).toEqual([
      "ship cancelled",
      "plain cancelled",
      "ship cancelled",
      "ship waiting",
    ]);
  });

  test("a cancel by order, which a repeat does not undo, nor deleting the order", async () => {
    const shop = await shipping();
    const { db, ship, working, told } = shop;
    const orderId = await placeOrder(db);
    await ship.enqueue(db, { orderId });
    await db.transaction(async (tx) => {
      expect(await shop[by].cancel(tx, eq(jobs.orderId, orderId))).toBe(1);
      expect(await shop[by].cancel(tx, eq(jobs.orderId, orderId))).toBe(0);
      expect(await tx.$count(jobs, eq(jobs.orderId, orderId))).toBe(2);
      await tx.delete(orders);
    });
    await working.drain();
    expect(told).toMatchObject([{ payload: { orderId }, parents: [{ status: "cancelled" }] }]);
  });
});

test("the new job has the payload, link and context, and its own definition's options", async () => {
  const { db } = await openShop();
  const queue = createQueue(schema, { context: () => ({ user: 7 }) });
  const last = queue.define("last");
  const undo = queue.define("undo", { priority: 3, onCancelled: last });
  const ship = queue.define("ship", { onCancelled: undo, link: () => ({ orderId: 1 }) });
  await placeOrder(db);
  await ship.enqueue(db, { parcel: 1 }, { priority: 9, uniqueKey: "a", timeout: "1s" });

  const bare = createQueue(schema);
  await bare.cancel(db, 1);
  const copied = { payload: { parcel: 1 }, orderId: 1, djContext: { user: 7 }, uniqueKey: null };
  expect((await allJobs(db))[1]).toMatchObject({ ...copied, name: "undo", priority: 3 });
  // A condition that does not match its parent cancels it like any other job.
  expect(await bare.cancel(db, eq(jobs.name, "undo"))).toBe(1);
  expect((await allJobs(db))[2]).toMatchObject({ ...copied, name: "last", dependsOn: [2] });
});

test("every kind of enqueue stores the option, and the definition covers rows from plain SQL", async () => {
  const { db, queue, bare, ship, followed } = await shipping({ link: undefined });
  await placeOrder(db);
  await ship.enqueueMany(db, [1, 2]);
  await ship.enqueueFrom(db, db.select({ payload: orders.id }).from(orders), { timeout: "1s" });
  await ship.enqueueFrom(db, db.select({ payload: orders.id }).from(orders));
  await ship.statement(db, 5);
  for (const n of [6, 7]) await ship.enqueue(db, n, { uniqueKey: "key", debounce: "1h" });
  expect((await allJobs(db))[2].djOptions.timeout).toBe(1_000);
  expect(await bare.cancel(db, eq(jobs.name, "ship"))).toBe(6);
  expect(await followed()).toEqual(range(6).map((n) => n + 1));

  const [{ id }] = await db.insert(jobs).values({ name: "ship", payload: 8 }).returning();
  await queue.cancel(db, id);
  expect(await followed()).toContain(id);
});

test("the children of a race's losers are followed", async () => {
  const { db, queue, ship, working, told } = await shipping();
  const flow = queue.define("flow");
  await flow.enqueue(db);
  working.handle(flow, (job) =>
    job.race("first", {
      shipped: (job) => job.call("ship", ship, "parcel", { delay: "1d" }),
      late: (job) => job.sleep("deadline", "1h"),
    }),
  );
  await working.drain();
  await testQueue(queue, db).advance("1h");
  await working.drain();
  expect(await summary(db)).toEqual(["flow completed", "ship cancelled", "undo completed"]);
  expect(told).toHaveLength(1);
});

postgresTest("running workers hear of the new job", async () => {
  const { db, queue, ship, undo, worker } = await shipping();
  const started = gate();
  const running = worker({ pollInterval: "1h" }).handle(undo, ignore);
  await ship.enqueue(db, 1);
  running.handle(ship, (job) => {
    started.open();
    return aborted(job.signal);
  });
  const completed = nextEvents(running, "completed");
  await running.start();
  await started.opened;
  await queue.cancel(db, 1);
  await completed;
  expect(await summary(db)).toEqual(["ship cancelled", "undo completed"]);
});

describe("a job that cancels itself", () => {
  test("in a step is followed", async () => {
    const { db, queue, ship, working } = await shipping();
    await ship.enqueue(db, 1);
    working.handle(ship, async (job) => {
      await job.step("stop", (tx) => queue.cancel(tx, job.id), { transaction: true });
    });
    await working.drain();
    expect(await summary(db)).toEqual(["ship cancelled", "undo completed"]);
  });

  test.for(["job.complete", "queue.complete"])("is not followed if %s wins", async (how) => {
    const { db, queue, ship, worker, followed } = await shipping();
    await ship.enqueue(db, 1);
    await ship.enqueue(db, 2, { delay: "1h" });
    // The follower of an earlier cancel has to stay.
    await ship.claim(db);
    await queue.cancel(db, 1);
    await queue.retry(db, 1);
    const cancelAll = (tx) => queue.cancel(tx, eq(jobs.name, "ship"));
    if (how === "job.complete") {
      await worker()
        .handle(ship, (job) => job.complete(cancelAll))
        .drain();
    } else {
      const [job] = await ship.claim(db);
      await db.transaction((tx) => cancelAll(tx).then(() => queue.complete(tx, job)));
    }
    expect((await summary(db)).slice(0, 2)).toEqual(["ship completed", "ship cancelled"]);
    expect(await followed()).toEqual([1, 2]);
  });
});

describe("beside other transactions", () => {
  postgresTest("processes that race to cancel make one job for each", async () => {
    const { db, url, ship, followed } = await shipping();
    const ids = (await ship.enqueueMany(db, range(150))).map(({ id }) => id);
    const { tx, commit } = await begin(url);
    await tx.select().from(jobs).where(eq(jobs.id, 1)).for("update");
    const program = new URL("programs/cancel.ts", import.meta.url);
    const racers = [true, false, false].map((defines) => launch(program, { url, ids, defines }));
    await someoneWaitsForLock(db, 3);
    await commit();
    const done = await Promise.all(racers.map((racer) => racer.message("done")));
    expect(done.reduce((sum, { count }) => sum + Number(count), 0)).toBe(150);
    expect(await followed()).toEqual(ids);
  });

  postgresTest("the new job has the payload that the cancel waited for", async () => {
    const { db, url, queue, ship } = await shipping();
    const debounced = { uniqueKey: "key", debounce: "1h" } as const;
    await ship.enqueue(db, "old", debounced);
    const { tx, commit } = await begin(url);
    await ship.enqueue(tx, "new", debounced);
    const cancelling = queue.cancel(db, 1);
    await someoneWaitsForLock(db);
    await commit();
    await cancelling;
    expect((await allJobs(db)).map(({ payload }) => payload)).toEqual(["new", "new"]);
  });

  postgresTest("a cancel on a db gives way to an app that has locked the order", async () => {
    const { db, url, queue, ship, followed } = await shipping();
    await ship.enqueue(db, { orderId: await placeOrder(db) });
    const triedTwice = await countTries(db);
    const { tx, commit } = await begin(url);
    await tx.select().from(orders).for("update");
    const cancelling = queue.cancel(db, 1);
    await triedTwice();

    const impatient = connect(url, { options: "-c lock_timeout=150" });
    expect(await errorOf(() => queue.cancel(impatient, 1))).toMatchObject({
      cause: { code: "55P03" },
    });
    await tx.delete(orders);
    await commit();
    expect(await cancelling).toBe(1);
    expect(await followed()).toEqual([1]);
  });

  postgresTest("a cancel in a transaction waits for the order, and sets no timeout", async () => {
    const { db, url, queue, ship, followed } = await shipping();
    await ship.enqueue(db, { orderId: await placeOrder(db) });
    const [holder, own] = [await begin(url), await begin(url)];
    await holder.tx.select().from(orders).for("update");
    const cancelling = queue.cancel(own.tx, 1);
    await someoneWaitsForLock(db);
    await holder.commit();
    expect(await cancelling).toBe(1);
    expect((await own.tx.execute(sql`show lock_timeout`)).rows).toEqual([{ lock_timeout: "0" }]);
    await own.commit();
    expect(await followed()).toEqual([1]);
  });

  postgresTest("a locked order holds up only its own job's review", async () => {
    const { db, url, queue, ship, working, followed, logs } = await shipping();
    const { id } = await queue.define("plain").enqueue(db);
    const payloads = [{ orderId: await placeOrder(db) }, { orderId: await placeOrder(db) }];
    await ship.enqueueMany(db, payloads, { dependsOn: [id], onParentFailure: "cancel" });
    await working.drain();
    await queue.cancel(db, id);
    const { tx, commit } = await begin(url);
    await tx.select().from(orders).where(eq(orders.id, 1)).for("update");
    await working.drain();
    expect(await followed()).toEqual([3]);
    await commit();
    await working.drain();
    expect(await followed()).toEqual([2, 3]);
    expect(logs).toEqual([]);
  });
});

describe("roles", () => {
  const { openQueue } = useOwnServer();

  ownServerTest("only a cancel that has a follower needs INSERT, and none is lost", async () => {
    const { db, tables, queue, task, as } = await openQueue();
    await db.execute("grant select, update on jobs to staff");
    const ship = queue.define("ship", { onCancelled: task });
    await task.enqueue(db);
    await ship.enqueue(db);
    const [bare, staff] = [createQueue(tables), as("staff")];
    expect(await bare.cancel(staff, 1)).toBe(1);
    expect(await errorOf(() => bare.cancel(staff, 2))).toMatchObject({ cause: { code: "42501" } });
    const rows = await db.select().from(tables.jobs).orderBy(tables.jobs.id);
    expect(rows).toMatchObject([{ status: "cancelled" }, { status: "pending" }]);
  });

  ownServerTest("a tenant's cancel passes its row security, in a schema of its own", async () => {
    const options = { rls: true, schema: pgSchema("work"), columns: { tenant: integer("tenant") } };
    const { db, tables, queue, task, as } = await openQueue(options);
    await db.execute(`
      grant usage on schema work to staff;
      grant select, insert, update on work.jobs to staff;
      create policy own on work.jobs to staff using (tenant = 1)`);
    const ship = queue.define("ship", { onCancelled: task, link: (tenant) => ({ tenant }) });
    await ship.enqueueMany(db, [1, 2]);
    expect(await queue.cancel(as("staff"), sql`true`)).toBe(1);
    expect(await db.select().from(tables.jobs).orderBy(tables.jobs.id)).toMatchObject([
      { status: "cancelled" },
      { status: "pending" },
      { name: "task", tenant: 1 },
    ]);
  });
});

test("define refuses what is no job of this queue", async () => {
  const [queue, other] = [createQueue(schema), createQueue(schema)];
  for (const onCancelled of ["undo", null, other.define("undo")]) {
    const error = await errorOf(() => queue.define("ship", { onCancelled } as never));
    expect(error.message).toContain('define("ship"): onCancelled must be a job from this queue');
  }
});
