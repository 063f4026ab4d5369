import { PermanentError } from "drizzle-jobs";
import { sql } from "drizzle-orm";
import { expect, test } from "vitest";
import { jobs } from "../../../examples/shop/schema.js";
import { nextEvents } from "../../support/events.js";
import { allFinished, claimedPayloads, unfinished } from "../../support/jobs.js";
import { expireLeases, range, statuses } from "../../support/queue-checks.js";
import { openShop, postgresTest } from "../../support/shop.js";
import { begin, pagesRead } from "../../support/transactions.js";
import { launchWorkers, mostAtOnce } from "../../support/worker-processes.js";

postgresTest(
  "across names, retries and three processes, a key's jobs run in order and alone",
  async () => {
    const { url, db, queue } = await openShop();
    const names = [queue.define("debit"), queue.define("credit")];
    const workers = await launchWorkers(3, url, { debit: {}, credit: {} }, { logger: false });
    const keys = range(8).map((key) => `account-${key}`);
    await Promise.all(
      keys.map((tenant) =>
        db.transaction(async (tx) => {
          for (const n of [1, 2, 3, 4, 5, 6]) {
            const payload = { n, tenant, work: 5, failures: n === 1 ? 2 : 0 };
            await names[n % 2].enqueue(tx, payload, { fifoKey: tenant, priority: n });
          }
        }),
      ),
    );

    const runs = await workers.runs(8 * keys.length);
    for (const key of keys) {
      const own = runs.filter((run) => run.payload.tenant === key);
      expect(own.map((run) => run.payload.n)).toEqual([1, 1, 1, 2, 3, 4, 5, 6]);
      expect(mostAtOnce(own)).toBe(1);
    }
    await allFinished(db);
  },
);

test("keys run side by side, and a job keeps its key through a delay, a backoff and a lost lease", async () => {
  const { db, queue } = await openShop();
  const post = queue.define<string>("post", { backoff: "1h" });
  await post.enqueueMany(db, ["a1", "a2", "b1", "b2", "c1", "c2"], (payload) => ({
    fifoKey: payload[0],
    delay: payload === "c1" ? "1h" : 0,
  }));
  const claimed = await post.claim(db, { limit: 10 });
  expect(claimed.map((job) => job.payload)).toEqual(["a1", "b1"]);
  await queue.fail(db, claimed[0], new Error("Not yet"));
  await expireLeases(db);
  expect(await claimedPayloads(post, db)).toEqual(["b1"]);
});

test("a job that fails for good frees its key, and its retry goes ahead of those that wait", async () => {
  const { db, queue } = await openShop();
  const post = queue.define("post");
  await post.enqueueMany(db, [1, 2, 3], { fifoKey: "a" });
  const [first] = await post.claim(db);
  await queue.fail(db, first, new PermanentError("No"));
  const [second] = await post.claim(db);
  expect(second.payload).toBe(2);

  expect(await queue.retry(db, first.id)).toBe(1);
  expect(await post.claim(db)).toEqual([]);
  await queue.complete(db, second);
  expect(await claimedPayloads(post, db)).toEqual([1]);
});

test.for([
  ["retry", [1, 1, 2]],
  ["cancel", [1, 2]],
])("blockOnFailure holds the key, past its retention, until a %s", async ([action, order]) => {
  const { db, queue, worker } = await openShop();
  const post = queue.define("post", { maxAttempts: 1, retention: 0 });
  const [first] = await post.enqueueMany(db, [1, 2], { fifoKey: "a", blockOnFailure: true });
  const ran = [];
  const posting = worker().handle(post, (job) => {
    if (ran.push(job.payload) === 1) throw new Error("No");
  });
  await posting.drain();
  await posting.drain();
  expect(await statuses(db)).toEqual(["failed", "waiting"]);

  expect(await queue[action](db, first.id)).toBe(1);
  await posting.drain();
  expect(ran).toEqual(order);
});

test("the line moves up past jobs that are cancelled or deleted", async () => {
  const { db, queue, worker } = await openShop();
  const post = queue.define("post");
  const [first] = await post.enqueueMany(db, [1, 2, 3, 4], { fifoKey: "a" });
  await queue.cancel(db, first.id);
  expect(await claimedPayloads(post, db)).toEqual([2]);
  await db.delete(jobs).where(sql`status = 'processing'`);

  const ran = [];
  await worker()
    .handle(post, (job) => void ran.push(job.payload))
    .drain();
  expect(ran).toEqual([3, 4]);
});

postgresTest(
  "a job runs with no poll, though the one before it finished before its commit",
  async () => {
    const { url, db, queue, worker } = await openShop();
    const post = queue.define("post");
    await post.enqueue(db, 1, { fifoKey: "a" });
    const late = await begin(url);
    const { id } = await post.enqueue(late.tx, 2, { fifoKey: "a" });
    const posting = worker({ pollInterval: "1h" }).handle(post, () => {});
    await Promise.all([nextEvents(posting, "completed"), posting.start()]);

    const [[event]] = await Promise.all([nextEvents(posting, "completed"), late.commit()]);
    expect(event.id).toBe(id);
  },
);

postgresTest("an earlier job that commits late waits for the one that has the key", async () => {
  const { url, db, queue } = await openShop();
  const post = queue.define("post");
  const late = await begin(url);
  await post.enqueue(late.tx, "late", { fifoKey: "a" });
  await post.enqueue(db, "prompt", { fifoKey: "a" });
  const [job] = await post.claim(db);
  await late.commit();
  expect(await post.claim(db)).toEqual([]);
  await queue.complete(db, job);
  expect(await claimedPayloads(post, db)).toEqual(["late"]);
});

postgresTest("a locked job is not overtaken, and holds up no other key", async () => {
  const { url, db, queue } = await openShop();
  const post = queue.define<string>("post");
  const [head] = await post.enqueueMany(db, ["a1", "a2", "b1"], (text) => ({ fifoKey: text[0] }));
  const app = await begin(url);
  await app.tx.execute(sql`select from jobs where id = ${head.id} for update`);
  expect(await claimedPayloads(post, db)).toEqual(["b1"]);
  await app.commit();
  expect(await claimedPayloads(post, db)).toEqual(["a1"]);
});

test("a drain finishes more keys than one review takes", async () => {
  const { db, queue, worker } = await openShop();
  const post = queue.define<number>("post");
  await post.enqueueMany(db, range(2_400), (n) => ({ fifoKey: n % 1_200 }));
  await worker()
    .handle(post, () => {})
    .drain();
  expect(await unfinished(db)).toBe(0);
});

test("a claim finds its job behind more keys than one review takes", async () => {
  const { db, queue } = await openShop();
  await queue.define<number>("other").enqueueMany(db, range(1_200), (fifoKey) => ({ fifoKey }));
  const post = queue.define("post");
  await post.enqueue(db, "mine", { fifoKey: "a" });
  expect(await claimedPayloads(post, db)).toEqual(["mine"]);
});

postgresTest(
  "100,000 jobs behind one key cost other keys nothing",
  async () => {
    const { url, db, queue } = await openShop();
    const post = queue.define<number>("post");
    const otherKeys = async () => {
      await post.enqueueMany(db, range(30), (n) => ({ fifoKey: `key-${n % 10}` }));
      return pagesRead(url, async (tx) => {
        for (const _ of range(3)) {
          const claimed = await post.claim(tx, { limit: 20 });
          expect(claimed).toHaveLength(10);
          for (const job of claimed) await queue.complete(tx, job);
        }
      });
    };

    const alone = await otherKeys();
    await post.enqueueMany(db, range(100_000), { fifoKey: "held" });
    await post.claim(db, { lease: "1h" });

    // Larger indexes are a level deeper. One reading of the backlog would add over 1,500 pages a round.
    expect(await otherKeys()).toBeLessThan(alone + 2_500);
    await db.execute(sql`analyze jobs`);
    expect(await otherKeys()).toBeLessThan(alone + 2_500);
  },
  180_000,
);
