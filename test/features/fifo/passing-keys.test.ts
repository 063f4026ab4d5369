// How a `fifoKey` gets from a job that completes to the next one.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { eq, sql } from "drizzle-orm";
import { describe, expect, test } from "vitest";
import { jobs } from "../../../examples/shop/schema.js";
import { specOf } from "../../../src/core/define/registry.js";
import { eventually, gate, nextEvents } from "../../support/events.js";
import { allFinished, unfinished } from "../../support/jobs.js";
import { allJobs, expireLeases, range, statuses } from "../../support/queue-checks.js";
import { openShop, postgresTest, type ShopDb } from "../../support/shop.js";
import { completeAndClaimNext, completeAndPassKeys } from "../../support/successors.js";
import { begin, someoneWaitsForLock } from "../../support/transactions.js";
import { launchWorkers } from "../../support/worker-processes.js";

const terms = () => ({ token: randomUUID(), lease: 60_000 });

const completion = ({ id, lease }, result?: string) => ({ id, token: lease.token, result });

/** How many jobs were claimed by the very statement that completed the one before them. */
async function claimedInPassing(db: ShopDb) {
  const { rows } = await db.execute<{ count: number }>(sql`
    select count(*)::int from (
      select locked_at = lag(finished_at) over (partition by fifo_key order by id) as same from jobs
    ) as job where same`);
  return rows[0].count;
}

describe("the statement", () => {
  test("claims only the name's own jobs, and only those that may start", async () => {
    const { db, queue } = await openShop();
    const [first, post, other] = ["first", "post", "other"].map((name) => queue.define(name));
    await first.enqueueMany(db, range(5), (_, fifoKey) => ({ fifoKey }));
    const parent = await other.enqueue(db, "parent");
    await post.enqueue(db, "delayed", { fifoKey: 0, delay: "1h" });
    await post.enqueue(db, "blocked", { fifoKey: 1, dependsOn: [parent.id] });
    await other.enqueue(db, "not asked for", { fifoKey: 2 });
    await post.enqueueMany(db, [3, 4], (_, n) => ({ fifoKey: 3 + n }));
    const batch = (await first.claim(db, { limit: 5 })).map((job) => completion(job));

    const passed = await completeAndClaimNext(db, specOf("test", post), batch, terms());

    expect(passed.accepted).toEqual(Array(5).fill(true));
    expect(passed.toClaim.sort()).toEqual(["other", "post"]);
    expect(passed.toReview).toEqual([2]);
    const after = (await allJobs(db)).slice(6);
    expect(after.map((job) => job.status).join()).toBe(
      "pending,waiting,pending,processing,processing",
    );
    expect(passed.rows.map((row) => row.id)).toEqual([after[3].id, after[4].id]);
  });

  test("claims no successor of low priority past a new job", async () => {
    const { db, queue } = await openShop();
    const post = queue.define("post");
    await post.enqueueMany(db, [1, 2], { fifoKey: "a", priority: -1 });
    const [job] = await post.claim(db);
    await post.enqueue(db);

    const passed = await completeAndClaimNext(db, specOf("test", post), [completion(job)], terms());
    expect(passed.rows).toEqual([]);
  });

  test.for([
    ["is paused", (post, db) => post.pause(db)],
    ["has a job that is overdue", (post, db) => post.enqueue(db, null, { runAt: new Date(0) })],
    ["has a due job of higher priority", (post, db) => post.enqueue(db, null, { priority: 1 })],
    [
      "has one that has just fallen due",
      (post, db) => post.enqueue(db, null, { priority: 1, delay: 0.001 }),
    ],
  ])("claims no successor while its name %s", async ([, arrange]) => {
    const { db, queue } = await openShop();
    const post = queue.define("post");
    await post.enqueueMany(db, [1, 2], { fifoKey: "a" });
    const [job] = await post.claim(db);
    await arrange(post, db);

    const passed = await completeAndClaimNext(db, specOf("test", post), [completion(job)], terms());
    expect(passed.rows).toEqual([]);
    expect((await statuses(db)).slice(0, 2)).toEqual(["completed", "pending"]);
  });

  test("takes a job's result from its live claim, and passes no key for a lost one", async () => {
    const { db, queue } = await openShop();
    const post = queue.define("post");
    const { tables } = specOf("test", post);
    await post.enqueueMany(db, range(4), (_, n) => ({ fifoKey: n % 2 }));
    const lost = await post.claim(db, { limit: 2 });
    await expireLeases(db);
    const [again] = await post.claim(db, { limit: 2 });

    const batch = [completion(again, '"live"'), ...lost.map((job) => completion(job, '"lost"'))];
    const passed = await completeAndPassKeys(db, tables, batch);

    expect(passed.accepted).toEqual([true, false, false]);
    expect(await allJobs(db)).toMatchObject([
      { status: "completed", result: "live" },
      { status: "processing", result: null },
      { status: "pending" },
      { status: "waiting" },
    ]);
  });

  postgresTest("leaves a mark if the next job changes while it runs", async () => {
    const { url, db, queue } = await openShop();
    const post = queue.define("post");
    const { tables } = specOf("test", post);
    const [, next] = await post.enqueueMany(db, [1, 2], { fifoKey: "a" });
    const [job] = await post.claim(db);

    // The fence comes first, so a lock there stalls the statement after it has its snapshot.
    const stall = sql`(select true from pg_advisory_xact_lock(1))`;
    const app = await begin(url);
    await app.tx.execute(sql`select pg_advisory_xact_lock(1)`);
    await app.tx.update(jobs).set({ priority: 1 }).where(eq(jobs.id, next.id));
    await db.update(jobs).set({ status: "cancelled" }).where(eq(jobs.id, job.id));
    const passing = completeAndPassKeys(db, tables, [completion(job)], { orWhen: stall });
    await someoneWaitsForLock(db);
    await app.commit();

    expect(await passing).toMatchObject({
      accepted: [true],
      toClaim: [],
      toReview: [job.id],
    });
    expect(await post.claim(db)).toMatchObject([{ id: next.id }]);
  });
});

describe("a worker", () => {
  postgresTest("keeps each of 1,200 quick lines in order, with two more beside it", async () => {
    const { url, db, queue } = await openShop();
    const post = queue.define<{ n: number }>("post");
    const payloads = range(3_600).map((n) => ({ n }));
    await post.enqueueMany(db, payloads, ({ n }) => ({ fifoKey: n % 1_200 }));
    const workers = await launchWorkers(3, url, { post: {} });

    const runs = await workers.runs(3_600);
    await allFinished(db);
    const byNumber = new Map(runs.map((run) => [run.payload.n, run]));
    expect([runs.length, byNumber.size]).toEqual([3_600, 3_600]);
    const early = runs.filter(
      (run) => run.started < (byNumber.get(run.payload.n - 1_200)?.ended ?? 0),
    );
    expect(early).toEqual([]);
    expect(workers.output()).toBe("");
  });

  test("claims a quick job's successor as it completes the job, but not a slow job's", async () => {
    const { db, queue, worker } = await openShop();
    const [slow, quick] = [queue.define("slow"), queue.define("quick")];
    const both = worker()
      .handle(slow, () => sleep(40))
      .handle(quick, () => {});

    await slow.enqueueMany(db, range(5), { fifoKey: "slow" });
    await both.drain();
    expect(await claimedInPassing(db)).toBe(0);

    await quick.enqueueMany(db, range(100), { fifoKey: "quick" });
    await both.drain();
    expect(await unfinished(db)).toBe(0);
    expect(await claimedInPassing(db)).toBeGreaterThan(0);
  });

  test.for([
    ["has a higher priority", { priority: 1 }],
    ["has waited", { runAt: new Date(0) }],
  ])("lets no quick line overtake a job of its name that %s", async ([, values]) => {
    const { db, queue, worker } = await openShop();
    const post = queue.define<number | "plain">("post");
    await post.enqueueMany(db, range(300), { fifoKey: "line" });
    const ran: unknown[] = [];
    await worker()
      .handle(post, async ({ payload }) => {
        if (ran.push(payload) === 100)
          await db.insert(jobs).values({ name: "post", payload: "plain", ...values });
      })
      .drain();
    expect(ran.indexOf("plain")).toBe(100);
  });

  test.for(["retried", "retried behind one that is then cancelled"])(
    "runs a job that is %s next, although its line has moved far on",
    async (how) => {
      const { db, queue, worker } = await openShop();
      const post = queue.define<number>("post", { maxAttempts: 1 });
      const [, early, later] = await post.enqueueMany(db, range(40), { fifoKey: "line" });
      await queue.cancel(db, sql`id in (${early.id}, ${later.id})`);
      const ran: number[] = [];
      await worker()
        .handle(post, async ({ payload }) => {
          if (ran.push(payload) !== 20) return;
          await queue.retry(db, sql`status = 'cancelled'`);
          // A claim reviews the marks, as any worker would.
          await post.claim(db);
          if (how === "retried") return;
          await queue.cancel(db, early.id);
          await post.claim(db);
        })
        .drain();
      expect(ran.slice(19, 23)).toEqual(how === "retried" ? [21, 1, 2, 22] : [21, 2, 22, 23]);
    },
  );

  test("stores a completion although the app's constraint refuses the successor's turn", async () => {
    const { db, queue, worker, logs } = await openShop();
    const post = queue.define<number>("post");
    await post.enqueueMany(db, range(2), { fifoKey: "line" });
    await db.execute(sql`alter table jobs add check (payload <> '1' or status = 'waiting')`);
    const running = worker({ lease: 500 }).handle(post, () => {});
    const completed = nextEvents(running, "completed");
    await running.start();

    expect(await completed).toMatchObject([{ attempt: 1 }]);
    expect(logs.join()).not.toContain("could not be stored");
  });

  test("that stops amid quick lines leaves no job claimed, and no attempt spent", async () => {
    const { db, queue, worker, logs } = await openShop();
    const post = queue.define<number>("post");
    await post.enqueueMany(db, range(6_000), (n) => ({ fifoKey: n % 30 }));
    for (const count of [100, 130, 170]) {
      const running = worker().handle(post, () => {});
      const underWay = nextEvents(running, "started", count);
      await running.start();
      await underWay;
      await running.stop();
      expect(await statuses(db)).not.toContain("processing");
    }
    expect(await db.$count(jobs, sql`attempt <> (status = 'completed')::int`)).toBe(0);
    expect(logs).toEqual([]);
  });

  postgresTest(
    "finds a free key in the middle of a pile of marks, and clears them all",
    async () => {
      const { url, db, queue, worker } = await openShop();
      const post = queue.define<string>("post");
      // As if each had been enqueued by a call of its own.
      const pile = () =>
        db.execute(sql`insert into jobs (name, payload, status, fifo_key, to_review)
        select 'post', '"behind"', 'waiting', 'held', 'new' from generate_series(1, 25000)`);
      await post.enqueue(db, "holder", { fifoKey: "held" });
      await post.claim(db, { lease: "1h" });
      await pile();
      const { id } = await post.enqueue(db, "free", { fifoKey: "free" });
      await pile();

      // While the oldest marks are locked, clearing them cannot be what finds the job.
      const app = await begin(url);
      await app.tx.execute(sql`select from jobs where id > 1 and id < ${id} for no key update`);
      const ran = gate<string>();
      await worker()
        .handle(post, ({ payload }) => ran.open(payload))
        .start();
      expect(await ran.opened).toBe("free");

      await app.commit();
      await eventually(async () =>
        expect(await db.$count(jobs, sql`to_review is not null`)).toBe(0),
      );
    },
  );
});
