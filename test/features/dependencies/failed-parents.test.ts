import { createQueue, jobTables } from "drizzle-jobs";
import { createAdmin } from "drizzle-jobs/admin";
import { testQueue } from "drizzle-jobs/testing";
import { eq, isNotNull, sql } from "drizzle-orm";
import { text } from "drizzle-orm/pg-core";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import * as schema from "../../../examples/shop/schema.js";
import { jobs } from "../../../examples/shop/schema.js";
import { applySchema } from "../../schema/apply.js";
import { nextEvents } from "../../support/events.js";
import { ignore, NO, refuse, summary } from "../../support/failures.js";
import { allFinished, jobRow } from "../../support/jobs.js";
import { allJobs, expireLeases, range, refusalOf, statuses } from "../../support/queue-checks.js";
import { openShop, postgresTest } from "../../support/shop.js";
import { begin } from "../../support/transactions.js";

const POLICIES = ["wait", "run", "cancel"] as const;
/** What becomes of a child with each of those, once its parent has failed. */
const AFTER_FAILURE = ["waiting", "completed", "cancelled"];

const ids = (enqueued: { id: number }[]) => enqueued.map(({ id }) => id);

async function family(parentOptions = {}) {
  const shop = await openShop();
  const { db, queue } = shop;
  const [parent, child] = [queue.define("parent", parentOptions), queue.define("child")];
  const working = shop.worker().handle(child, ignore);
  return {
    ...shop,
    parent,
    child,
    /** Runs the children, and no parent. */
    drain: () => working.drain(),
    addChildren: (dependsOn: number[], count = 3, on = db) =>
      child.enqueueMany(on, range(count), (n) => ({ dependsOn, onParentFailure: POLICIES[n % 3] })),
    children: async () =>
      (await allJobs(db)).filter(({ name }) => name === "child").map(({ status }) => status),
    marks: () => db.$count(jobs, isNotNull(jobs.toReview)),
  };
}

describe.for(["before", "after"])("children that come %s the end of a parent", (when) => {
  const bySql = (status: string, finishedAt?: Date) => (shop, job) =>
    shop.db.update(jobs).set({ status, finishedAt }).where(eq(jobs.id, job.id));

  test.for([
    ["fails", ({ db, queue }, job) => queue.fail(db, job, NO)],
    ["is cancelled", ({ db, queue }, job) => queue.cancel(db, job.id)],
    ["loses its worker", ({ db, parent }) => expireLeases(db).then(() => parent.claim(db))],
    ["is failed by SQL", bySql("failed", new Date())],
    ["is cancelled by SQL, with no time", bySql("cancelled")],
  ])("that %s each follow their option", async ([, end]) => {
    const shop = await family({ maxLostWorkers: 1 });
    const { db, parent, drain, addChildren, children, marks } = shop;
    await parent.enqueue(db);
    const [job] = await parent.claim(db);
    if (when === "after") await end(shop, job);
    await addChildren([job.id]);
    await drain();
    if (when === "before") {
      expect(await children()).toEqual(["waiting", "waiting", "waiting"]);
      await end(shop, job);
      await drain();
    }
    expect([await children(), await marks()]).toEqual([AFTER_FAILURE, 0]);
  });
});

test("a failed attempt is no failure, and the test clock reaches the last", async () => {
  const { db, queue, worker, parent, child, addChildren, children } = await family({
    maxAttempts: 2,
    backoff: "1h",
  });
  const t = testQueue(queue, db);
  await addChildren(ids([await parent.enqueue(db)]));
  const working = worker()
    .handle(parent, () => Promise.reject(new Error("Not yet")))
    .handle(child, ignore);
  await t.advance("30m", working);
  expect(await children()).toEqual(["waiting", "waiting", "waiting"]);
  await t.advance("1h", working);
  expect(await children()).toEqual(AFTER_FAILURE);
  const [failed, , , cancelled] = await allJobs(db);
  expect(+cancelled.finishedAt).toBeGreaterThanOrEqual(+failed.finishedAt);
});

test('"run" waits for every parent, and is told how each has ended', async () => {
  const { db, queue, worker, parent, child } = await family({ result: z.string(), backoff: 0 });
  const dependsOn = ids(await parent.enqueueMany(db, ["slow", "bad", "flaky", "unwanted"]));
  const [slow] = await parent.claim(db);
  await child.enqueue(db, null, { dependsOn, onParentFailure: "run" });
  await queue.cancel(db, dependsOn[3]);
  const seen = [];
  const working = worker()
    .handle(parent, ({ payload, attempt }) => {
      if (attempt === 1) throw new Error("Not yet");
      return payload === "bad" ? refuse() : "at last";
    })
    .handle(child, async (job) => void seen.push(await job.parents(parent), await job.parents()));
  await working.drain();
  expect(seen).toEqual([]);

  await queue.complete(db, slow, "done");
  await working.drain();
  const expected = [
    { status: "completed", result: "done", error: undefined },
    { status: "failed", result: undefined, error: { name: "PermanentError", message: "No" } },
    { status: "completed", result: "at last", error: undefined },
    { status: "cancelled", result: undefined, error: undefined },
  ];
  expect(seen).toMatchObject([expected, expected]);
});

test("a failure of a parent that it is not watching reaches a child with the one that it is", async () => {
  const { db, queue, parent, drain, addChildren, children } = await family();
  await addChildren(ids(await parent.enqueueMany(db, [1, 2])));
  const [first, last] = await parent.claim(db, { limit: 2 });
  await queue.fail(db, first, NO);
  await queue.complete(db, last);
  await drain();
  expect(await children()).toEqual(AFTER_FAILURE);
});

test("a parent that is retried before a review holds all its children again", async () => {
  const { db, queue, parent, drain, addChildren, children } = await family();
  await addChildren(ids([await parent.enqueue(db)]));
  const [job] = await parent.claim(db);
  await queue.fail(db, job, NO);
  await queue.retry(db, job.id);
  await drain();
  expect(await children()).toEqual(["waiting", "waiting", "waiting"]);
  await queue.complete(db, (await parent.claim(db))[0]);
  await drain();
  expect(await children()).toEqual(["completed", "completed", "completed"]);
});

test("a cancelled child is retried with its parent or after it, and not before", async () => {
  const { db, queue, worker, parent, drain, addChildren, children } = await family();
  const { id } = await parent.enqueue(db);
  const [, , doomed] = ids(await addChildren([id]));
  await queue.cancel(db, id);
  await drain();
  expect(await queue.retry(db, doomed)).toBe(1);
  await drain();
  expect(await children()).toEqual(AFTER_FAILURE);

  await queue.retry(db, id);
  await worker().handle(parent, ignore).drain();
  await drain();
  expect(await children()).toEqual(["completed", "completed", "cancelled"]);
  await queue.retry(db, doomed);
  await drain();
  expect(await children()).toEqual(["completed", "completed", "completed"]);
});

test.for(["watch already", "are new"])(
  "a cancel spreads down a chain whose jobs %s, by their options, and one retry undoes it",
  async (state) => {
    const { db, queue, worker, parent, child, drain, addChildren, children } = await family();
    const root = await parent.enqueue(db);
    let last = root;
    for (const n of range(5))
      last = await child.enqueue(db, n, { dependsOn: [last.id], onParentFailure: "cancel" });
    await addChildren([last.id]);
    if (state === "watch already") await drain();
    await queue.cancel(db, root.id);
    await drain();
    expect(await children()).toEqual([...Array(5).fill("cancelled"), ...AFTER_FAILURE]);

    expect(await queue.retry(db, eq(jobs.status, "cancelled"))).toBe(7);
    await worker().handle(parent, ignore).handle(child, ignore).drain();
    expect(await statuses(db)).toEqual(Array(9).fill("completed"));
  },
);

test("a child that is cancelled gives up its keys, and gets no failure job", async () => {
  const { db, queue, worker, parent, child } = await family();
  const post = queue.define("post", { onFailed: child });
  const doomed = { dependsOn: ids([await parent.enqueue(db)]), onParentFailure: "cancel" };
  await post.enqueue(db, 1, { ...doomed, fifoKey: "a", blockOnFailure: true, uniqueKey: "u" });
  await post.enqueue(db, 2, { fifoKey: "a" });
  await worker().handle(parent, refuse).handle(post, ignore).drain();
  expect(await summary(db)).toEqual(["parent failed", "post cancelled", "post completed"]);
  expect(await post.enqueue(db, 3, { uniqueKey: "u" })).toMatchObject({ duplicate: false });
});

test("a failed parent passes its fifoKey on, also to a child of its own", async () => {
  const { db, worker, parent, child } = await family();
  const dependsOn = ids([await parent.enqueue(db, null, { fifoKey: "a" })]);
  for (const onParentFailure of ["cancel", "run"])
    await child.enqueue(db, null, { dependsOn, onParentFailure, fifoKey: "a" });
  await child.enqueue(db, null, { fifoKey: "a" });
  const ran = [];
  await worker()
    .handle(parent, refuse)
    .handle(child, ({ id }) => void ran.push(id))
    .drain();
  expect(ran).toEqual([3, 4]);
  expect(await statuses(db)).toEqual(["failed", "cancelled", "completed", "completed"]);
});

test.for(["queue.cancel", "SQL"])(
  "the reviews end for thousands of mixed children of a parent that %s ends",
  async (how) => {
    const { db, queue, parent, drain, addChildren, children, marks } = await family();
    const { id } = await parent.enqueue(db);
    await addChildren([id], 3_150);
    await drain();
    if (how === "SQL") await db.update(jobs).set({ status: "failed" }).where(eq(jobs.id, id));
    else await queue.cancel(db, id);
    await drain();
    expect(await children()).toEqual(range(3_150).map((n) => AFTER_FAILURE[n % 3]));
    expect(await marks()).toBe(0);

    // Neither a sweep nor a review touches those that wait for a retry.
    const versions = async () =>
      (await db.execute(sql`select xmin::text from jobs where status = 'waiting' order by id`))
        .rows;
    const before = await versions();
    await drain();
    expect(await versions()).toEqual(before);
  },
);

test("the reviews end if SQL puts a parent of thousands back before they begin", async () => {
  const { db, queue, parent, drain, addChildren, children, marks } = await family();
  const { id } = await parent.enqueue(db);
  await addChildren([id], 1_800);
  await drain();
  await queue.cancel(db, id);
  await db.update(jobs).set({ status: "pending", finishedAt: null }).where(eq(jobs.id, id));
  await drain();
  expect([new Set(await children()), await marks()]).toEqual([new Set(["waiting"]), 0]);
});

test("a new child that SQL has cancelled keeps no mark", async () => {
  const { db, parent, drain, addChildren, marks } = await family();
  await addChildren(ids([await parent.enqueue(db)]));
  await db.update(jobs).set({ status: "cancelled", finishedAt: new Date() });
  await drain();
  expect(await marks()).toBe(0);
});

test("the app's columns may have any name", async () => {
  const { db } = await openShop();
  const names = [
    "policy",
    "earlier",
    "value",
    "ended",
    "doomed",
    "failed",
    "parent",
    "key",
    "error",
  ];
  const columns = Object.fromEntries(names.map((name) => [name, text()]));
  const tables = jobTables({ prefix: "app_", columns });
  await applySchema(db, tables);
  const queue = createQueue(tables);
  const child = queue.define("child");
  const parent = queue.define("parent", { onFailed: child });
  const dependsOn = ids([await parent.enqueue(db)]);
  for (const onParentFailure of POLICIES)
    await child.enqueue(db, 1, { dependsOn, onParentFailure });
  await queue
    .worker(db, { logger: false })
    .handle(parent, refuse)
    .handle(child, (job) => job.parents())
    .drain();
  const rows = await db.select().from(tables.jobs).orderBy(tables.jobs.id);
  expect(rows.map(({ status }) => status)).toEqual(["failed", ...AFTER_FAILURE, "completed"]);
});

test("the admin names the parent that a child is really waiting for", async () => {
  const { db, queue, parent, drain, addChildren } = await family();
  const [cancelled, pending] = ids(await parent.enqueueMany(db, [1, 2]));
  const [waits, runs] = ids(await addChildren([cancelled, pending], 2));
  await queue.cancel(db, cancelled);
  await drain();
  const admin = createAdmin(queue, db);
  expect([(await admin.get(waits)).waitingFor, (await admin.get(runs)).waitingFor]).toMatchObject([
    [{ kind: "parent", job: { id: cancelled } }],
    [{ kind: "parent", job: { id: pending } }],
  ]);
});

test.for([
  [{ onParentFailure: "run" }, "onParentFailure needs a dependsOn"],
  [{ dependsOn: [1], onParentFailure: "fail" }, 'must be "wait", "run" or "cancel"'],
  [{ dependsOn: [], onParentFailure: null }, 'must be "wait", "run" or "cancel"'],
])("%j is refused", async ([options, message]) => {
  const child = createQueue(jobTables()).define("child");
  expect((await refusalOf((db) => child.enqueue(db, null, options))).message).toContain(message);
});

describe("races", () => {
  postgresTest.for([
    ["unwatched", "commit", AFTER_FAILURE],
    ["watched", "commit", AFTER_FAILURE],
    ["unwatched", "rollback", ["completed", "completed", "completed"]],
  ])(
    "children come while the failure of their %s parent awaits its %s",
    async ([state, end, after]) => {
      const { url, db, queue, parent, drain, addChildren, children } = await family();
      const { id } = await parent.enqueue(db);
      if (state === "watched") await queue.define("other").enqueue(db, 1, { dependsOn: [id] });
      const [job] = await parent.claim(db);
      const app = await begin(url);
      await queue.fail(app.tx, job, NO);
      await addChildren([id]);
      await drain();
      expect(await children()).toEqual(["waiting", "waiting", "waiting"]);
      await app[end]();
      if (end === "rollback") await queue.complete(db, job);
      // Unlike a drain, a claim has no sweep to make up for a mark that was lost.
      await parent.claim(db);
      expect(await children()).toEqual(after.map((is) => (is === "completed" ? "pending" : is)));
    },
  );

  postgresTest("children commit after their parent has failed and been reviewed", async () => {
    const { url, db, worker, parent, child, addChildren, children } = await family();
    const { id } = await parent.enqueue(db);
    const app = await begin(url);
    await addChildren([id], 3, app.tx);
    await worker().handle(parent, refuse).drain();
    const working = worker({ pollInterval: "1h" }).handle(child, ignore);
    await working.start();
    await Promise.all([nextEvents(working, "completed"), app.commit()]);
    expect(await children()).toEqual(AFTER_FAILURE);
  });

  postgresTest("children come while their parent's retry is uncommitted", async () => {
    const { url, db, queue, parent, drain, addChildren, children } = await family();
    const { id } = await parent.enqueue(db);
    await queue.cancel(db, id);
    const app = await begin(url);
    await queue.retry(app.tx, id);
    await addChildren([id]);
    await drain();
    expect(await children()).toEqual(AFTER_FAILURE);
    await app.commit();
    await queue.complete(db, (await parent.claim(db))[0]);
    await parent.claim(db);
    expect((await children())[0]).toBe("pending");
  });

  postgresTest("a child is locked while its parent's failure is reviewed", async () => {
    const { url, db, queue, parent, addChildren } = await family();
    const [, , doomed] = ids(await addChildren(ids([await parent.enqueue(db)])));
    const [job] = await parent.claim(db);
    const app = await begin(url);
    await app.tx.select().from(jobs).where(eq(jobs.id, doomed)).for("update");
    await queue.fail(db, job, NO);
    await parent.claim(db);
    expect(await statuses(db)).toEqual(["failed", "waiting", "pending", "waiting"]);
    await app.commit();
    await parent.claim(db);
    expect(await jobRow(db, doomed)).toMatchObject({ status: "cancelled", blockedBy: job.id });
  });

  postgresTest(
    "flows that grow and fail under three workers all end, each by its rule",
    async () => {
      const { db, queue, worker, logs } = await openShop();
      const part = queue.define("part");
      const early = [];
      // With no poll there is no sweep either.
      const workers = range(3).map(() =>
        worker({ pollInterval: "1h" }).handle(part, async (job) => {
          const parents = await job.parents();
          early.push(...parents.filter(({ status }) => /pending|processing|waiting/.test(status)));
          if (job.id % 4 === 0) refuse();
        }),
      );
      await Promise.all(workers.map((each) => each.start()));
      await Promise.all(
        range(5).map(async (flow) => {
          let dependsOn = [];
          for (const level of range(20)) {
            const onParentFailure = (flow + level) % 3 === 0 ? "run" : "cancel";
            const payloads = Array(1 + (level % 2)).fill(onParentFailure);
            dependsOn = ids(await part.enqueueMany(db, payloads, { dependsOn, onParentFailure }));
          }
        }),
      );
      await allFinished(db);

      const rows = await allJobs(db);
      const completed = new Set(ids(rows.filter(({ status }) => status === "completed")));
      const expected = rows.map(({ id, payload, dependsOn }) => {
        if (payload === "cancel" && dependsOn?.some((parent) => !completed.has(parent)))
          return "cancelled";
        return id % 4 === 0 ? "failed" : "completed";
      });
      expect(rows.map(({ status }) => status)).toEqual(expected);
      expect([early, logs.filter((line) => line.includes("could not"))]).toEqual([[], []]);
    },
  );
});

test("a child's onCancelled counts even if it was defined after the first review", async () => {
  const { db, queue, worker } = await openShop();
  const elsewhere = createQueue(schema);
  const parent = queue.define("parent");
  const { id } = await parent.enqueue(db, null, { delay: "1d" });
  await elsewhere.define("child").enqueue(db, null, { dependsOn: [id], onParentFailure: "cancel" });
  const reviewer = worker().handle(parent, () => {});
  await reviewer.drain();

  queue.define("child", { onCancelled: queue.define("undo") });
  await queue.cancel(db, id);
  await reviewer.drain();
  expect(await summary(db)).toEqual(["parent cancelled", "child cancelled", "undo pending"]);
});
