// A failure job copies the failed job's links, so its foreign keys need the app's rows.
import { createQueue, jobTables } from "drizzle-jobs";
import { eq, sql } from "drizzle-orm";
import * as pg from "drizzle-orm/pg-core";
import { expect, test } from "vitest";
import { orders } from "../../../examples/shop/schema.js";
import { specOf } from "../../../src/core/define/registry.js";
import { recover } from "../../../src/core/recover.js";
import { applySchema } from "../../schema/apply.js";
import { eventually, nextEvents } from "../../support/events.js";
import { countTries, ignore, NO, refuse, summary } from "../../support/failures.js";
import { allFinished } from "../../support/jobs.js";
import { allJobs, errorOf, expireLeases, placeOrder } from "../../support/queue-checks.js";
import { openShop, postgresTest } from "../../support/shop.js";
import { begin, someoneWaitsForLock } from "../../support/transactions.js";

test("a column that is unique, serial or generated gets its own value, and any other is copied", async () => {
  const { db } = await openShop();
  const tables = jobTables({
    prefix: "app_",
    columns: {
      tenant: pg.text().notNull(),
      tags: pg.text().array(),
      drawn: pg.text().$defaultFn(() => crypto.randomUUID()),
      ticket: pg.text().unique(),
      token: pg.uuid().notNull().unique().defaultRandom(),
      place: pg.serial(),
      number: pg.integer().generatedAlwaysAsIdentity(),
      loud: pg.text().generatedAlwaysAs(sql`upper(tenant)`),
    },
  });
  await applySchema(db, tables);
  const queue = createQueue(tables);
  const undo = queue.define("undo", { link: () => ({ tenant: "unused" }) });
  const link = () => ({ tenant: "acme", tags: ["a"], ticket: "T-1" });
  const ship = queue.define("ship", { link, onFailed: undo });
  await ship.enqueue(db);
  await queue.fail(db, (await ship.claim(db))[0], NO);

  const [{ drawn, token }, follower] = await db.select().from(tables.jobs).orderBy(tables.jobs.id);
  expect(follower).toMatchObject({ tenant: "acme", tags: ["a"], drawn, loud: "ACME" });
  expect(follower).toMatchObject({ ticket: null, place: 2, number: 2 });
  expect(follower.token).not.toBe(token);
});

test.for([
  ["no default", pg.text().notNull().unique()],
  ["only a $defaultFn", pg.text().notNull().unique().$defaultFn(crypto.randomUUID)],
])(
  "onFailed is refused beside a unique column that cannot be null and has %s",
  async ([, ticket]) => {
    const queue = createQueue(jobTables({ columns: { ticket } }));
    const link = () => ({ ticket: "T-1" });
    const onFailed = queue.define("undo", { link });
    expect(await errorOf(() => queue.define("ship", { link, onFailed }))).toMatchObject({
      code: "INVALID_LINK",
      message: expect.stringContaining("cannot copy the column ticket"),
    });
  },
);

/** Jobs of `ship` for the orders 1 and 2, and an app's transaction that has locked the first. */
async function lockedOrder(options = {}) {
  const shop = await openShop();
  const { url, db, queue } = shop;
  const undo = queue.define("undo");
  const link = (orderId) => ({ orderId });
  const ship = queue.define("ship", { link, onFailed: undo, ...options });
  await ship.enqueueMany(db, [await placeOrder(db), await placeOrder(db)]);
  const hasGivenWay = await countTries(db);
  const app = await begin(url);
  await app.tx.select().from(orders).where(eq(orders.id, 1)).for("update");
  const deleteOrder = async () => {
    await app.tx.delete(orders).where(eq(orders.id, 1));
    await app.commit();
  };
  const followers = async () =>
    (await allJobs(db)).flatMap((job) => (job.name === "undo" ? [[job.payload, job.orderId]] : []));
  return { ...shop, ship, undo, app, hasGivenWay, deleteOrder, followers };
}

const SECOND = [2, 2];
const FIRST_WITHOUT_ORDER = [1, null];

postgresTest.for(["deletes", "keeps"])(
  "a worker's failure gives way to an app that locks the order and then %s it",
  async (action) => {
    const { db, worker, logs, ship, app, hasGivenWay, deleteOrder, followers } =
      await lockedOrder();
    const closed = [];
    db.$client.on("release", (error) => error && closed.push(error));
    const working = worker().handle(ship, refuse);
    const [one, both] = [nextEvents(working, "failed"), nextEvents(working, "failed", 2)];
    await working.start();
    await Promise.all([one, hasGivenWay()]);
    expect(await followers()).toEqual([SECOND]);

    await (action === "deletes" ? deleteOrder() : app.commit());
    expect(await both).toMatchObject([{ attempt: 1 }, { attempt: 1 }]);
    expect(await followers()).toEqual([
      SECOND,
      action === "deletes" ? FIRST_WITHOUT_ORDER : [1, 1],
    ]);
    expect(logs.filter((line) => line.includes("could not"))).toEqual([]);
    expect(closed).toEqual([]);
  },
);

postgresTest("a worker's recovery gives way, and logs no error", async () => {
  const { db, worker, logs, ship, hasGivenWay, deleteOrder, followers } = await lockedOrder({
    maxLostWorkers: 1,
  });
  await ship.claim(db, { limit: 2 });
  await expireLeases(db);
  await worker({ lease: 200, pollInterval: 50 }).handle(ship, ignore).start();
  await hasGivenWay();
  expect(await followers()).toEqual([SECOND]);
  await deleteOrder();
  await eventually(async () => expect(await followers()).toEqual([SECOND, FIRST_WITHOUT_ORDER]));
  expect(logs.filter((line) => line.includes("could not"))).toEqual([]);
});

postgresTest("an app's own claim leaves such a job for later, and goes on", async () => {
  const { db, ship, deleteOrder, followers } = await lockedOrder({ maxLostWorkers: 1 });
  await ship.claim(db, { limit: 2 });
  await expireLeases(db);
  await ship.enqueue(db, 2);
  expect(await ship.claim(db)).toHaveLength(1);
  expect(await followers()).toEqual([SECOND]);
  await deleteOrder();
  await ship.claim(db);
  expect(await followers()).toEqual([SECOND, FIRST_WITHOUT_ORDER]);
});

postgresTest("queue.fail on a db gives way, and resolves once the order is free", async () => {
  const { db, queue, ship, hasGivenWay, deleteOrder, followers } = await lockedOrder();
  const [job] = await ship.claim(db);
  await Promise.all([queue.fail(db, job, NO), hasGivenWay().then(deleteOrder)]);
  expect(await followers()).toEqual([FIRST_WITHOUT_ORDER]);
});

postgresTest.for([
  ["queue.fail", "db.transaction"],
  ["queue.fail", "BEGIN"],
  ["claim", "db.transaction"],
  ["claim", "BEGIN"],
])("%s after %s waits for the order, and leaves no timeout behind", async ([call, how]) => {
  const { url, db, queue, ship, app, followers } = await lockedOrder({ maxLostWorkers: 1 });
  const [job] = await ship.claim(db);
  await expireLeases(db);
  const work = async (tx) => {
    await (call === "claim" ? ship.claim(tx) : queue.fail(tx, job, NO));
    expect((await tx.execute(sql`show lock_timeout`)).rows).toEqual([{ lock_timeout: "0" }]);
  };
  await Promise.all([
    how === "BEGIN"
      ? begin(url).then(({ tx, commit }) => work(tx).then(commit))
      : db.transaction(work),
    someoneWaitsForLock(db).then(app.commit),
  ]);
  expect(await followers()).toEqual([[1, 1]]);
});

postgresTest("a transaction that locks the order before queue.fail meets no deadlock", async () => {
  const { db, queue, ship, deleteOrder, followers } = await lockedOrder();
  const [job] = await ship.claim(db);
  const failing = db.transaction(async (tx) => {
    await tx.select().from(orders).where(eq(orders.id, 1)).for("key share");
    await queue.fail(tx, job, NO);
  });
  await Promise.all([failing, someoneWaitsForLock(db).then(deleteOrder)]);
  expect(await followers()).toEqual([FIRST_WITHOUT_ORDER]);
});

postgresTest("batch.complete gives way to an app that deletes the order it waits for", async () => {
  const { db, worker, ship, undo, deleteOrder, followers } = await lockedOrder();
  await worker()
    .handle(undo, ignore)
    .handleBatch(ship, (batch) => batch.complete(() => void batch.jobs[0].fail(NO)))
    .start();
  await someoneWaitsForLock(db);
  await deleteOrder();
  await allFinished(db);
  expect(await summary(db)).toEqual(["ship failed", "ship completed", "undo completed"]);
  expect(await followers()).toEqual([FIRST_WITHOUT_ORDER]);
});

postgresTest("a recovery copies no link to an order that is deleted while it looks", async () => {
  const { db, ship, app, deleteOrder, followers } = await lockedOrder({ maxLostWorkers: 1 });
  const [{ id }] = await ship.claim(db);
  await expireLeases(db);

  // A clock that waits for a lock stalls the statement, after it has its snapshot.
  const spec = specOf("test", ship);
  const stalled = { ...spec.tables, now: sql`(select now() from pg_advisory_xact_lock(1))` };
  await app.tx.execute(sql`select pg_advisory_xact_lock(1)`);
  await Promise.all([
    recover(db, stalled, [id], [spec]),
    someoneWaitsForLock(db).then(deleteOrder),
  ]);
  await ship.claim(db);
  expect(await followers()).toEqual([FIRST_WITHOUT_ORDER]);
});
