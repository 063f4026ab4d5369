import { createQueue } from "drizzle-jobs";
import { sql } from "drizzle-orm";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import * as schema from "../../../examples/shop/schema.js";
import { nextEvents } from "../../support/events.js";
import { setClock } from "../../support/internals.js";
import { allFinished, claimedPayloads, unfinished } from "../../support/jobs.js";
import { expireLeases, range, statuses } from "../../support/queue-checks.js";
import { openShop, postgresTest } from "../../support/shop.js";
import { begin, pagesRead } from "../../support/transactions.js";
import { launchWorkers, mostAtOnce, mostClaimedIn } from "../../support/worker-processes.js";

const NOON = Date.parse("2040-01-01T12:00:00Z");
const byLetter = (payload: string) => payload[0];
const byTenant = (payload) => payload.tenant;

describe("across three processes", () => {
  postgresTest("concurrency is used to the full and never exceeded", async () => {
    const { url, db, queue } = await openShop();
    const options = { limit: { concurrency: 4 } };
    const workers = await launchWorkers(3, url, { call: options }, { concurrency: 2 });
    const call = queue.define("call", options);
    await call.enqueueMany(
      db,
      range(64).map((n) => ({ hold: n < 4, work: 5 })),
    );
    const holding = () => workers.children.flatMap((child) => child.messages("holding"));
    await expect.poll(holding, { timeout: 45_000 }).toHaveLength(4);
    expect(await call.claim(db)).toEqual([]);
    for (const child of workers.children) child.send("go");

    expect(mostAtOnce(await workers.runs(64))).toBe(4);
    expect(workers.output()).toBe("");
  });

  postgresTest("the limits of a name and of its keys hold together, retries included", async () => {
    const { url, db, queue } = await openShop();
    const limit = { concurrency: 5, rate: { max: 12, per: 300 } };
    const keyLimit = { concurrency: 2, rate: { max: 4, per: 300 } };
    // With no poll to fall back on, a rate that opens has to wake the workers itself.
    const settings = { pollInterval: "1h", logger: false };
    const workers = await launchWorkers(3, url, { call: { limit, keyLimit } }, settings);
    const call = queue.define("call", { limit, keyLimit: { ...keyLimit, key: byTenant } });
    await call.enqueueMany(
      db,
      range(60).map((n) => ({
        tenant: `t${n < 20 ? 0 : n % 5}`,
        work: 10,
        failures: +(n % 6 === 0),
      })),
    );

    const runs = await workers.runs(70);
    expect(mostAtOnce(runs)).toBeLessThanOrEqual(5);
    expect(mostClaimedIn(300, runs)).toBeLessThanOrEqual(12);
    for (const tenant of range(5)) {
      const own = runs.filter((run) => run.payload.tenant === `t${tenant}`);
      expect(mostAtOnce(own)).toBeLessThanOrEqual(2);
      expect(mostClaimedIn(300, own)).toBeLessThanOrEqual(4);
    }
  });

  postgresTest("a pause stops them all, and a resume wakes them", async () => {
    const { url, db, queue } = await openShop();
    const define = { plain: {}, limited: { limit: { concurrency: 2 } }, other: {} };
    const [plain, limited, other] = Object.entries(define).map(([name, options]) =>
      queue.define(name, options),
    );
    const workers = await launchWorkers(3, url, define, { pollInterval: "1h" });
    for (const paused of [plain, limited]) {
      await paused.pause(db);
      await paused.enqueueMany(db, range(10));
    }
    await other.enqueueMany(db, range(30));
    expect(new Set((await workers.runs(30)).map((run) => run.name))).toEqual(new Set(["other"]));
    expect(await db.$count(schema.jobs, sql`attempt = 0`)).toBe(20);

    for (const paused of [plain, limited]) await paused.resume(db);
    await allFinished(db);
  });
});

postgresTest("claims that race share one limit", async () => {
  const { db, queue } = await openShop();
  const call = queue.define("call", { limit: { concurrency: 5 } });
  await call.enqueueMany(db, range(100));
  for (const _ of range(10)) {
    const claims = await Promise.all(range(8).map(() => call.claim(db, { limit: 2 })));
    const claimed = [...claims.flat(), ...(await call.claim(db, { limit: 9 }))];
    expect(claimed).toHaveLength(5);
    await Promise.all(claimed.map((job) => queue.complete(db, job)));
  }
});

test("a slot comes back when its job fails, is cancelled or loses its lease", async () => {
  const { db, queue } = await openShop();
  const call = queue.define("call", { limit: { concurrency: 1 }, backoff: "1h" });
  await call.enqueueMany(db, [1, 2, 3, 4]);
  await queue.fail(db, (await call.claim(db))[0], new Error("Not yet"));
  await queue.cancel(db, (await call.claim(db))[0].id);
  expect(await claimedPayloads(call, db)).toEqual([3]);
  expect(await claimedPayloads(call, db)).toEqual([]);
  await expireLeases(db);
  expect(await claimedPayloads(call, db)).toEqual([3]);
});

test("a rate counts every stretch of its period, and a drain does not wait for it", async () => {
  const { db, queue, worker } = await openShop();
  const moveTo = setClock(queue, NOON);
  const call = queue.define("call", { limit: { rate: { max: 3, per: "1m" } } });
  await call.enqueueMany(db, range(10));
  await queue.complete(db, (await call.claim(db))[0]);
  const calling = worker().handle(call, () => {});
  const doneBy = async (second) => {
    moveTo(NOON + second * 1_000);
    await calling.drain();
    return 10 - (await unfinished(db));
  };
  expect([
    await doneBy(50),
    await doneBy(59),
    await doneBy(61),
    await doneBy(109),
    await doneBy(111),
  ]).toEqual([3, 3, 4, 4, 6]);
});

test("a claim of a limited name that has nothing due writes nothing", async () => {
  const { db, queue } = await openShop();
  const call = queue.define("call", { limit: { rate: { max: 3, per: "1m" } } });
  await call.enqueue(db, null, { delay: "1h" });
  expect(await call.claim(db)).toEqual([]);
  expect(await db.select().from(schema.jobLimits)).toMatchObject([{ starts: null }]);
});

test("keys take turns, with priority inside each key", async () => {
  const { db, queue, worker } = await openShop();
  const call = queue.define<string>("call", { keyLimit: { key: byLetter } });
  await call.enqueueMany(db, ["a1", "a2", "a3", "a4", "b1", "b2", "c1"], (payload) => ({
    priority: payload === "a3" || payload === "b2" ? 5 : 0,
  }));
  const ran = [];
  await worker({ concurrency: 1 })
    .handle(call, (job) => void ran.push(job.payload))
    .drain();
  expect(ran).toEqual(["a3", "b2", "c1", "a1", "b1", "a2", "a4"]);
});

test("a key at its rate holds up no other, and its window is forgotten once it is idle", async () => {
  const { db, queue, worker } = await openShop();
  const moveTo = setClock(queue, NOON);
  const call = queue.define<string>("call", {
    keyLimit: { key: byLetter, rate: { max: 1, per: "1m" } },
  });
  await call.enqueueMany(db, ["a1", "a2", "b1"]);
  const calling = worker().handle(call, () => {});
  await calling.drain();
  expect(await statuses(db)).toEqual(["completed", "pending", "completed"]);

  moveTo(NOON + 61_000);
  await calling.drain();
  expect(await unfinished(db)).toBe(0);
  const rows = (await db.select().from(schema.jobLimits)).filter(({ name }) => name === "call");
  expect(rows.map(({ key }) => key).sort()).toEqual(["", "a"]);
});

postgresTest("a drain goes on past a key whose only job is locked", async () => {
  const { url, db, queue, worker } = await openShop();
  const call = queue.define<string>("call", { keyLimit: { key: byLetter } });
  await call.enqueueMany(db, ["a1", "b1", "c1"]);
  const app = await begin(url);
  await app.tx.execute(sql`select from jobs where limit_key < 'c' for update`);
  await worker({ concurrency: 1 })
    .handle(call, () => {})
    .drain();
  expect(await statuses(db)).toEqual(["pending", "pending", "completed"]);
});

test("jobs from SQL and from an older build get their keys, and a bad payload still fails", async () => {
  const { db, queue, worker } = await openShop();
  const call = queue.define("call", {
    payload: z.string(),
    keyLimit: { key: byLetter, rate: { max: 1, per: "1h" } },
  });
  await db.execute(sql`insert into jobs (name, payload) values ('call', '"a1"'), ('call', '5')`);
  await createQueue(schema).define("call").enqueueMany(db, ["a2", "b1"]);
  await worker()
    .handle(call, () => {})
    .drain();
  expect(await statuses(db)).toEqual(["completed", "failed", "pending", "completed"]);
});

test("jobs from a query get their keys with no poll, highest priority first", async () => {
  const { db, queue, worker } = await openShop();
  const call = queue.define<string>("call", {
    keyLimit: { key: byLetter, rate: { max: 1, per: "1h" } },
  });
  const ran = [];
  const calling = worker({ pollInterval: "1h" }).handle(call, (job) => void ran.push(job.payload));
  await Promise.all([nextEvents(calling, "completed"), call.enqueue(db, "warm"), calling.start()]);

  const done = nextEvents(calling, "completed", 2);
  const payload = sql<string>`case when n = 700 then 'b' else 'a' || n end`;
  await call.enqueueFrom(
    db,
    db
      .select({ payload, priority: sql<number>`(n = 500)::int` })
      .from(sql`generate_series(1, 700) as n`),
  );
  await done;
  expect(ran).toEqual(["warm", "a500", "b"]);
});

postgresTest(
  "100,000 jobs behind one tenant's limit cost other tenants nothing",
  async () => {
    const { url, db, queue } = await openShop();
    const call = queue.define("call", { keyLimit: { key: byTenant, concurrency: 1 } });
    const otherTenants = async () => {
      await call.enqueueMany(
        db,
        range(30).map((n) => ({ tenant: `t${n % 10}` })),
      );
      return pagesRead(url, async (tx) => {
        for (const _ of range(3)) {
          const claimed = await call.claim(tx, { limit: 20 });
          expect(claimed).toHaveLength(10);
          for (const job of claimed) await queue.complete(tx, job);
        }
      });
    };
    const alone = await otherTenants();
    await call.enqueueMany(db, Array(100_000).fill({ tenant: "big" }));
    await call.claim(db, { lease: "1h" });

    // Larger indexes are a level deeper. One reading of the backlog would add over 1,500 pages a round.
    expect(await otherTenants()).toBeLessThan(alone + 2_500);
    await db.execute(sql`analyze jobs`);
    expect(await otherTenants()).toBeLessThan(alone + 2_500);
  },
  180_000,
);

test("a pause commits with its transaction, spares running jobs, and binds claim and drain", async () => {
  const { db, queue, worker } = await openShop();
  const call = queue.define("call");
  await call.enqueueMany(db, [1, 2]);
  await expect(db.transaction((tx) => call.pause(tx).then(() => tx.rollback()))).rejects.toThrow(
    "Rollback",
  );
  const [running] = await call.claim(db);
  await call.pause(db);
  await call.pause(db);
  await queue.complete(db, running);

  const calling = worker().handle(call, () => {});
  await calling.drain();
  expect(await call.claim(db)).toEqual([]);
  expect(await statuses(db)).toEqual(["completed", "pending"]);
  await call.resume(db);
  await calling.drain();
  expect(await unfinished(db)).toBe(0);
});
