import { PermanentError } from "drizzle-jobs";
import { eq, sql } from "drizzle-orm";
import { describe, expect, test } from "vitest";
import { jobs, orders } from "../../../examples/shop/schema.js";
import { setClock } from "../../support/internals.js";
import { allFinished, claimedPayloads, jobRow } from "../../support/jobs.js";
import { allJobs, expireLeases, placeOrder, range, statuses } from "../../support/queue-checks.js";
import { openShop, postgresTest } from "../../support/shop.js";
import { begin, someoneWaitsForLock } from "../../support/transactions.js";
import { launchWorkers } from "../../support/worker-processes.js";

const NOON = Date.parse("2040-01-01T12:00:00Z");

describe("uniqueKey", () => {
  test("a name has one unfinished job for each key", async () => {
    const { db, queue } = await openShop();
    const [sync, other] = [queue.define("sync"), queue.define("other")];
    const first = await sync.enqueue(db, "first", { uniqueKey: 7 });
    const twin = { id: first.id, duplicate: true };
    expect(first.duplicate).toBe(false);
    expect(await sync.enqueue(db, "pending", { uniqueKey: "7" })).toEqual(twin);
    expect(await other.enqueue(db, "other", { uniqueKey: 7 })).toMatchObject({ duplicate: false });

    const [job] = await sync.claim(db);
    expect(job.payload).toBe("first");
    expect(await sync.enqueue(db, "running", { uniqueKey: 7 })).toEqual(twin);
    await queue.complete(db, job);
    expect(await sync.enqueue(db, "again", { uniqueKey: 7 })).toMatchObject({ duplicate: false });
    expect(await claimedPayloads(sync, db)).toEqual(["again"]);
  });

  postgresTest(
    "a duplicate does not wait for a transaction that has changed a running holder",
    async () => {
      const { url, db, queue } = await openShop();
      const sync = queue.define("sync");
      const { id } = await sync.enqueue(db, 1, { uniqueKey: "k" });
      await sync.claim(db);
      const [other, app] = [await begin(url), await begin(url)];
      await other.tx.update(jobs).set({ progress: 1 });
      await app.tx.execute(sql`set local lock_timeout = '1s'`);
      expect(await sync.enqueue(app.tx, 2, { uniqueKey: "k" })).toEqual({ id, duplicate: true });
    },
  );

  postgresTest(
    "above READ COMMITTED, a renewal of the holder's lease fails no duplicate",
    async () => {
      const { url, db, queue } = await openShop();
      const sync = queue.define("sync");
      const { id } = await sync.enqueue(db, 1, { uniqueKey: "k" });
      await sync.claim(db);
      const app = await begin(url);
      await app.tx.execute(
        sql`set transaction isolation level repeatable read; select from orders`,
      );
      await db.update(jobs).set({ lockedUntil: sql`now() + interval '1h'` });
      expect(await sync.enqueue(app.tx, 2, { uniqueKey: "k" })).toEqual({ id, duplicate: true });
      await app.commit();
    },
  );

  test("a duplicate leaves the transaction usable", async () => {
    const { db, queue } = await openShop();
    const sync = queue.define("sync");
    await db.transaction(async (tx) => {
      const { id } = await sync.enqueue(tx, 1, { uniqueKey: "a" });
      expect(await sync.enqueue(tx, 2, { uniqueKey: "a" })).toEqual({ id, duplicate: true });
      await placeOrder(tx);
    });
    expect([await db.$count(orders), await db.$count(jobs)]).toEqual([1, 1]);
  });

  test("in bulk, each input gets the id of its job", async () => {
    const { db, queue } = await openShop();
    const sync = queue.define<string | null>("sync");
    await sync.enqueue(db, "old", { uniqueKey: "old" });
    const keys = ["z", null, "old", 'a\n"b\\', "z", null, "__proto__", "old"];
    const results = await sync.enqueueMany(db, keys, (key) => ({ uniqueKey: key ?? undefined }));

    const rows = await allJobs(db);
    expect(results.map(({ id }) => rows.find((row) => row.id === id).payload)).toEqual(keys);
    expect(results.map(({ duplicate }) => +duplicate)).toEqual([0, 0, 1, 0, 1, 0, 0, 1]);
    expect(rows.map((row) => row.payload)).toEqual(["old", "z", null, keys[3], null, "__proto__"]);
  });

  postgresTest.for(["commit", "rollback"])(
    "a second transaction waits for the first's %s",
    async (end) => {
      const { url, db, queue } = await openShop();
      const sync = queue.define("sync");
      const [one, two] = [await begin(url), await begin(url)];
      await sync.enqueue(one.tx, "one", { uniqueKey: "a" });
      const second = sync.enqueue(two.tx, "two", { uniqueKey: "a" });
      await someoneWaitsForLock(db);
      await one[end]();
      const { id, duplicate } = await second;
      await two.commit();

      expect(duplicate).toBe(end === "commit");
      expect(await allJobs(db)).toMatchObject([{ id, payload: duplicate ? "one" : "two" }]);
    },
  );

  postgresTest(
    "above READ COMMITTED, the loser of a race gets a serialization failure",
    async () => {
      const { db, queue } = await openShop();
      const sync = queue.define("sync");
      const race = async (tx) => {
        await tx.$count(jobs);
        await sync.enqueue(db, 1, { uniqueKey: "a" });
        await sync.enqueue(tx, 2, { uniqueKey: "a" });
      };
      await expect(
        db.transaction(race, { isolationLevel: "repeatable read" }),
      ).rejects.toMatchObject({ cause: { code: "40001" } });
    },
  );

  postgresTest.for(["enqueueMany", "enqueueFrom"])(
    "two calls of %s with keys in opposite orders do not deadlock",
    async (method) => {
      const { url, db, queue } = await openShop();
      const sync = queue.define("sync");
      const add = (tx, keys) =>
        method === "enqueueMany"
          ? sync.enqueueMany(tx, keys, (uniqueKey) => ({ uniqueKey }))
          : sync.enqueueFrom(
              tx,
              tx
                .select({ payload: sql`key`, uniqueKey: sql`key` })
                .from(sql`unnest(string_to_array(${keys.join()}, ',')) as key`),
            );

      // The middle key stops both calls halfway.
      const middle = await begin(url);
      await sync.enqueue(middle.tx, "b", { uniqueKey: "b" });
      const calls = [
        ["a", "b", "c"],
        ["c", "b", "a"],
      ].map((keys) => db.transaction((tx) => add(tx, keys)));
      await someoneWaitsForLock(db, 2);
      await middle.commit();
      await Promise.all(calls);
      expect(await db.$count(jobs)).toBe(3);
    },
  );

  test("a job keeps its key through a failed attempt and a lost lease", async () => {
    const { db, queue } = await openShop();
    const sync = queue.define("sync", { backoff: 0 });
    const { id } = await sync.enqueue(db, 1, { uniqueKey: "a" });
    await queue.fail(db, (await sync.claim(db))[0], new Error("Not yet"));
    expect(await sync.enqueue(db, 2, { uniqueKey: "a" })).toEqual({ id, duplicate: true });
    await sync.claim(db);
    await expireLeases(db);
    expect(await sync.enqueue(db, 3, { uniqueKey: "a" })).toEqual({ id, duplicate: true });
    expect(await sync.claim(db, { limit: 5 })).toMatchObject([{ id, attempt: 3 }]);
  });

  test("retry skips a job whose key a twin holds, and takes the newest of several", async () => {
    const { db, queue } = await openShop();
    const sync = queue.define("sync");
    for (const uniqueKey of ["held", "twice", "twice"]) {
      await sync.enqueue(db, null, { uniqueKey });
      await queue.fail(db, (await sync.claim(db))[0], new PermanentError("No"));
    }
    await sync.enqueue(db, null, { uniqueKey: "held" });
    expect(await queue.retry(db, eq(jobs.name, "sync"))).toBe(1);
    expect(await statuses(db)).toEqual(["failed", "failed", "pending", "pending"]);
  });

  postgresTest("a retry that races its twin's enqueue leaves its transaction usable", async () => {
    const { url, db, queue } = await openShop();
    const sync = queue.define("sync");
    const { id } = await sync.enqueue(db, 1, { uniqueKey: "a" });
    await queue.cancel(db, id);
    const twin = await begin(url);
    await sync.enqueue(twin.tx, 2, { uniqueKey: "a" });
    const retried = db.transaction(async (tx) => [await queue.retry(tx, id), await placeOrder(tx)]);
    await someoneWaitsForLock(db);
    await twin.commit();
    expect(await retried).toEqual([0, 1]);
    expect(await statuses(db)).toEqual(["cancelled", "pending"]);
  });
});

describe("debounce", () => {
  test("the last call's payload and link run, one period after that call", async () => {
    const { db, queue } = await openShop();
    const moveTo = setClock(queue, NOON);
    const index = queue.define<number>("index", { link: (orderId) => ({ orderId }) });
    const ids = [await placeOrder(db), await placeOrder(db), await placeOrder(db)];
    const options = { uniqueKey: "a", debounce: "10s" };
    const { id } = await index.enqueue(db, ids[0], options);
    moveTo(NOON + 9_000);
    expect(await index.enqueueMany(db, ids.slice(1), options)).toEqual(
      Array(2).fill({ id, duplicate: true }),
    );

    moveTo(NOON + 18_999);
    expect(await index.claim(db)).toEqual([]);
    moveTo(NOON + 19_000);
    expect(await claimedPayloads(index, db)).toEqual([ids[2]]);
    expect(await jobRow(db, id)).toMatchObject({ orderId: ids[2] });
  });

  test("a call after the claim makes a new job, and the first can still be recovered", async () => {
    const { db, queue } = await openShop();
    const index = queue.define("index");
    await index.enqueue(db, 1, { uniqueKey: "a", debounce: 0 });
    await index.claim(db);
    expect(await index.enqueue(db, 2, { uniqueKey: "a", debounce: 0 })).toMatchObject({
      duplicate: false,
    });
    await expireLeases(db);
    expect(await claimedPayloads(index, db)).toEqual([1]);
  });

  describe("applies the last payload last", () => {
    async function withFirstRunning(options = {}) {
      const { db, queue } = await openShop();
      const index = queue.define("index", { backoff: "1h", ...options });
      const edit = (n, uniqueKey = "a") => index.enqueue(db, n, { uniqueKey, debounce: 0 });
      await edit(1);
      const [first] = await index.claim(db);
      const fail = (job) => queue.fail(db, job, new Error("503"));
      return { db, queue, index, edit, first, fail };
    }

    test("a newer job waits for a running one of its key, and for no other", async () => {
      const { db, queue, index, edit, first } = await withFirstRunning();
      await edit(2);
      await edit("other key", "b");
      const otherName = queue.define("other");
      await otherName.enqueue(db, "other name", { uniqueKey: "a", debounce: 0 });
      expect(await claimedPayloads(index, db)).toEqual(["other key"]);
      expect(await claimedPayloads(otherName, db)).toEqual(["other name"]);
      await queue.complete(db, first);
      expect(await claimedPayloads(index, db)).toEqual([2]);
    });

    test.for(["before", "after"])("a call %s a failure cancels the retry", async (when) => {
      const { db, index, edit, first, fail } = await withFirstRunning();
      if (when === "before") await edit(2).then(() => index.claim(db));
      await fail(first);
      if (when === "after") await index.claim(db).then(() => edit(2));
      expect(await claimedPayloads(index, db)).toEqual([2]);
      expect(await jobRow(db, first.id)).toMatchObject({ status: "cancelled", failures: 1 });
    });

    test("a job that another depends on keeps its retries, and goes first", async () => {
      const { db, queue, index, edit, first, fail } = await withFirstRunning({ backoff: 0 });
      const child = queue.define("child");
      await child.enqueue(db, null, { dependsOn: [first.id] });
      await edit(2);
      await child.claim(db);
      await fail(first);
      expect(await claimedPayloads(index, db)).toEqual([1]);
    });

    test("with no newer call, a failed job keeps its retries", async () => {
      const { db, index, first, fail } = await withFirstRunning({ backoff: 0 });
      await fail(first);
      expect(await claimedPayloads(index, db)).toEqual([1]);
    });

    test("queue.retry skips a job once a newer one is to run, or has completed", async () => {
      const { db, queue, index, edit, first, fail } = await withFirstRunning({ maxAttempts: 1 });
      await fail(first);
      expect(await queue.retry(db, first.id)).toBe(1);
      await fail((await index.claim(db))[0]);

      await edit(2);
      expect(await queue.retry(db, first.id)).toBe(0);
      const [second] = await index.claim(db);
      expect(await queue.retry(db, first.id)).toBe(0);
      await queue.complete(db, second);
      expect(await queue.retry(db, first.id)).toBe(0);
    });
  });

  test("with a fifoKey, the new job waits for the old one's retries", async () => {
    const { db, queue } = await openShop();
    const index = queue.define("index", { backoff: 0 });
    const edit = (n) => index.enqueue(db, n, { uniqueKey: "a", fifoKey: "a", debounce: 0 });
    await edit(1);
    const [job] = await index.claim(db);
    await edit(2);
    await edit(3);
    await queue.fail(db, job, new Error("Not yet"));
    const again = await index.claim(db, { limit: 9 });
    expect(again).toMatchObject([{ payload: 1 }]);
    await queue.complete(db, again[0]);
    expect(await claimedPayloads(index, db)).toEqual([3]);
  });

  postgresTest("a call that meets a claim in progress is not lost", async () => {
    const { url, db, queue } = await openShop();
    const index = queue.define("index");
    await index.enqueue(db, "first", { uniqueKey: "a", debounce: 0 });
    const claimer = await begin(url);
    const [first] = await index.claim(claimer.tx);
    expect(first.payload).toBe("first");
    const last = index.enqueue(db, "last", { uniqueKey: "a", debounce: 0 });
    await someoneWaitsForLock(db);
    await claimer.commit();
    await last;
    await queue.complete(db, first);
    expect(await index.claim(db)).toMatchObject([{ id: (await last).id, payload: "last" }]);
  });

  postgresTest(
    "with three processes claiming, each job runs the last payload that it was given",
    async () => {
      const { url, db, queue } = await openShop();
      const index = queue.define("index");
      const workers = await launchWorkers(3, url, { index: {} });
      const lastPayloads = new Map();
      await Promise.all(
        range(4).map(async (uniqueKey) => {
          for (const n of range(60)) {
            const { id } = await index.enqueue(db, { n }, { uniqueKey, debounce: 0 });
            lastPayloads.set(id, n);
          }
        }),
      );
      await allFinished(db);
      const runs = await workers.runs(lastPayloads.size);
      expect(new Map(runs.map(({ id, payload }) => [id, payload.n]))).toEqual(lastPayloads);
      expect(workers.output()).toBe("");
    },
  );
});

describe("throttle", () => {
  test("one job in a period that starts with it, finished or not, whatever the retention", async () => {
    const { db, queue, worker } = await openShop();
    const moveTo = setClock(queue, NOON + 30_000);
    const alert = queue.define("alert", { retention: 0 });
    const call = (payload) => alert.enqueue(db, payload, { uniqueKey: "a", throttle: "1m" });
    const { id } = await call("first");
    await worker()
      .handle(alert, () => {})
      .drain();

    moveTo(NOON + 89_999);
    expect(await call("early")).toEqual({ id, duplicate: true });
    moveTo(NOON + 90_000);
    expect(await call("second")).toMatchObject({ duplicate: false });
    moveTo(NOON + 150_000);
    expect(await call("third")).toMatchObject({ duplicate: false });
    expect(await claimedPayloads(alert, db)).toEqual(["second", "third"]);
  });

  postgresTest("of many calls as a period ends, one adds a job", async () => {
    const { db, queue } = await openShop();
    const moveTo = setClock(queue, NOON);
    const alert = queue.define("alert");
    for (const minute of range(10)) {
      moveTo(NOON + minute * 60_000);
      const calls = await Promise.all(
        range(8).map(() => alert.enqueue(db, minute, { uniqueKey: "a", throttle: "1m" })),
      );
      expect(new Set(calls.map(({ id }) => id)).size).toBe(1);
      expect(calls.filter(({ duplicate }) => !duplicate)).toHaveLength(1);
    }
    expect((await allJobs(db)).map((job) => job.payload)).toEqual(range(10));
  });
});
