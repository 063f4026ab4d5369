import { createQueue } from "drizzle-jobs";
import { createDashboard } from "drizzle-jobs/dashboard";
import { sql } from "drizzle-orm";
import { describe, expect, test } from "vitest";
import * as schema from "../../../examples/shop/schema.js";
import { SAME_ORIGIN } from "../../dashboard/support.js";
import { openPaced } from "../../support/clocked-shop.js";
import { nextEvents } from "../../support/events.js";
import { claimedPayloads } from "../../support/jobs.js";
import { range, refusalOf } from "../../support/queue-checks.js";
import { postgresTest } from "../../support/shop.js";
import { begin, someoneWaitsForLock } from "../../support/transactions.js";

const byLetter = { key: (payload: string) => payload[0] };

describe("a pause for a time", () => {
  test("holds every kind of claim, and ends by itself", async () => {
    const { db, queue, worker, t, note, ran } = await openPaced();
    const plain = queue.define("plain");
    const batched = queue.define("batched");
    const limited = queue.define("limited", { limit: { concurrency: 1 } });
    const keyed = queue.define<string>("keyed", { keyLimit: byLetter });
    for (const job of [plain, batched, limited, keyed]) {
      await job.enqueue(db, job.name);
      await job.pause(db, { for: "1h" });
      expect(await job.claim(db)).toEqual([]);
    }
    const all = worker()
      .handle(plain, note)
      .handle(limited, note)
      .handle(keyed, note)
      .handleBatch(batched, ({ jobs }) => jobs.forEach(note));

    await t.advance("55m", all);
    expect(ran()).toEqual([]);
    await t.advance("5m", all);
    expect(ran().sort()).toEqual(["batched", "keyed", "limited", "plain"]);
  });

  test("the longest holds, none ends one without a time, and resume ends both", async () => {
    const { db, queue, t } = await openPaced();
    const job = queue.define<string>("job", { keyLimit: byLetter });
    for (const which of [{}, { key: "a" }]) {
      const claimedAfter = (time) => t.advance(time).then(() => claimedPayloads(job, db, 1));
      await job.enqueueMany(db, ["a1", "a2", "a3"]);
      for (const time of ["1h", "3h", "2h"] as const) await job.pause(db, { ...which, for: time });
      expect(await claimedAfter("170m")).toEqual([]);
      expect(await claimedAfter("11m")).toHaveLength(1);

      await job.pause(db, { ...which, for: "1m" });
      await job.pause(db, which);
      await job.pause(db, { ...which, for: "1m" });
      expect(await claimedAfter("1000d")).toEqual([]);
      await job.pause(db, { ...which, for: "1d" });
      await job.resume(db, which);
      await job.resume(db, which);
      expect(await claimedAfter(0)).toHaveLength(1);
      await t.reset();
    }
  });

  test("a handler can answer a 429 with it, and the test clock stops where it ends", async () => {
    const { db, queue, worker, t } = await openPaced();
    const job = queue.define("job");
    await job.enqueueMany(db, range(3), { fifoKey: "line" });
    const start = await t.now();
    const minutes = [];
    const caller = worker().handle(job, async ({ complete }) => {
      minutes.push(Math.floor((+(await t.now()) - +start) / 60_000));
      await complete((tx) => job.pause(tx, { for: "10m" }));
    });
    await t.advance("1h", caller);
    expect(minutes).toEqual([0, 10, 20]);
  });

  test("a running worker goes on by itself, for a name and for a key", async () => {
    const { db, queue, worker, note, ran } = await openPaced();
    const plain = queue.define("plain");
    const keyed = queue.define<string>("keyed", { keyLimit: byLetter });
    const running = worker({ pollInterval: 20 }).handle(plain, note).handle(keyed, note);
    const completed = nextEvents(running, "completed", 2);
    await running.start();
    await db.transaction(async (tx) => {
      await plain.enqueue(tx, "p");
      await keyed.enqueue(tx, "k");
      await plain.pause(tx, { for: 200 });
      await keyed.pause(tx, { key: "k", for: 200 });
    });
    await completed;
    expect(ran().sort()).toEqual(["k", "p"]);
    const { rows } = await db.execute(sql`
      select bool_and(1000 * date_part('epoch', finished_at) >= value::float8) as waited
      from jobs join job_limits using (name), jsonb_each(pauses)`);
    expect(rows).toEqual([{ waited: true }]);
  });

  test("the admin and the dashboard show it while it lasts, and resume it", async () => {
    const { db, queue, t, admin } = await openPaced();
    const job = queue.define("job");
    const { id } = await job.enqueue(db);
    const dashboard = createDashboard(queue, db, { authorize: () => true });
    const ask = (query = "", init = {}) =>
      dashboard(new Request(`https://shop.example/jobs${query}`, init));
    const shown = async () => [
      (await admin.stats()).names[0].paused,
      (await admin.get(id)).waitingFor[0].kind,
      (await (await ask()).text()).includes("action=resume"),
    ];

    for (const end of [
      () => t.advance("61m"),
      () => admin.resume("job"),
      () => ask("?action=resume&name=job", SAME_ORIGIN),
    ]) {
      await job.pause(db, { for: "1h" });
      expect(await shown()).toEqual([true, "paused", true]);
      await end();
      expect(await shown()).toEqual([false, "worker", false]);
    }
  });
});

describe("a pause of a key", () => {
  test("holds only that key, whatever becomes of the name's own pause", async () => {
    const { db, queue, worker, admin, note, ran } = await openPaced();
    const job = queue.define<string>("job", { keyLimit: { ...byLetter, concurrency: 1 } });
    const drain = () => worker().handle(job, note).drain().then(ran);
    const [a] = await job.enqueueMany(db, ["a1", "b1"]);
    await job.enqueueFrom(
      db,
      db.select({ payload: sql<string>`'a2'::text` }).from(sql`(select) as one`),
    );

    await job.pause(db, { key: "a" });
    expect((await admin.stats()).names[0].paused).toBe(false);
    expect((await admin.get(a.id)).waitingFor).toEqual([{ kind: "keyPaused", until: null }]);
    await job.pause(db);
    await job.resume(db, { key: "b" });
    expect((await admin.get(a.id)).waitingFor).toEqual([
      { kind: "paused", until: null },
      { kind: "keyPaused", until: null },
    ]);
    expect(await drain()).toEqual([]);

    await job.resume(db);
    expect(await drain()).toEqual(["b1"]);
    await job.resume(db, { key: "a" });
    expect(await drain()).toEqual(["a1", "a2"]);
  });

  test("keeps its jobs out of batches, and leaves its rate as it was", async () => {
    const { db, queue, worker, t } = await openPaced();
    const rate = { max: 2, per: "1h" } as const;
    const job = queue.define<string>("job", { keyLimit: { ...byLetter, rate } });
    const batches = [];
    const batcher = worker().handleBatch(job, ({ jobs }) => {
      batches.push(
        jobs
          .map(({ payload }) => payload)
          .sort()
          .join(),
      );
    });
    await job.enqueueMany(db, ["a1", "a2", "a3", "b1", "b2", "b3"]);
    await job.pause(db, { key: "a", for: "10m" });
    await t.advance("15m", batcher);
    await job.pause(db, { key: "b" });
    await job.resume(db, { key: "b" });
    await t.advance("15m", batcher);
    expect(batches).toEqual(["b1,b2", "a1,a2"]);
    await t.advance("1h", batcher);
    expect(batches.slice(2)).toEqual(["b3", "a3"]);
  });

  postgresTest("calls at once lose no key, and pauses that are over leave the row", async () => {
    const { db, queue, t } = await openPaced();
    const job = queue.define<string | number>("job", { keyLimit: { key: (key) => key } });
    const keys = [...range(20), "__proto__", `it's "odd" \\ \n`, "€".repeat(500)];
    await job.enqueueMany(db, [...keys, "free"]);
    await Promise.all(keys.map((key) => job.pause(db, { key, for: "1h" })));
    expect(await claimedPayloads(job, db, 1)).toEqual(["free"]);
    await Promise.all(range(10).map((key) => job.resume(db, { key: String(key) })));
    expect((await claimedPayloads(job, db)).sort()).toEqual(range(10));

    await t.advance("61m");
    await job.pause(db, { key: "last" });
    const [{ pauses }] = await db.select().from(schema.jobLimits);
    expect(Object.keys(pauses)).toEqual(["last"]);
  });

  postgresTest("commits with its transaction, and a longer one that came first holds", async () => {
    const { url, db, queue, t } = await openPaced();
    const job = queue.define<string>("job", { keyLimit: byLetter });
    await job.enqueueMany(db, ["a", "b"]);
    const undone = await begin(url);
    await job.pause(undone.tx, { key: "b" });
    await undone.rollback();

    const { tx, commit } = await begin(url);
    await job.pause(tx, { key: "a", for: "2h" });
    const shorter = job.pause(db, { key: "a", for: "1m" });
    await someoneWaitsForLock(db);
    await commit();
    await shorter;
    await t.advance("1h");
    expect(await claimedPayloads(job, db)).toEqual(["b"]);
  });
});

test.for([
  ["plain", "pause", { key: "a" }, /key needs a definition with a keyLimit/],
  ["plain", "resume", { key: "a" }, /key needs a definition with a keyLimit/],
  ["keyed", "pause", { key: undefined }, /key must be a number or a text/],
  ["keyed", "resume", { key: "" }, /key must be a number or a text/],
  ["keyed", "resume", { for: "1h" }, /unknown option "for"/],
  ["plain", "pause", { until: new Date(0) }, /unknown option "until"/],
  ["plain", "pause", "30s", /options must be an object/],
  ["plain", "pause", { for: "soon" }, /for must be milliseconds/],
  ["plain", "pause", { for: null }, /for must be milliseconds/],
  ["plain", "pause", { for: Number.NaN }, /for must be milliseconds/],
] as const)("on a %s name, %s with %o is refused before any SQL", async (row) => {
  const [name, method, options, reason] = row;
  const job = createQueue(schema).define<string>(
    name,
    name === "keyed" ? { keyLimit: byLetter } : {},
  );
  expect((await refusalOf((db) => job[method](db, options as never))).message).toMatch(reason);
});
