import { PermanentError } from "drizzle-jobs";
import { eq, sql } from "drizzle-orm";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { jobs, orders } from "../../../examples/shop/schema.js";
import { specOf } from "../../../src/core/define/registry.js";
import { nextEvents } from "../../support/events.js";
import { prune } from "../../support/internals.js";
import { allFinished, claimedPayloads, jobRow, unfinished } from "../../support/jobs.js";
import { allJobs, errorOf, placeOrder, range, statuses } from "../../support/queue-checks.js";
import { openShop, postgresTest } from "../../support/shop.js";
import { begin, pagesRead, someoneWaitsForLock } from "../../support/transactions.js";
import { launchWorkers } from "../../support/worker-processes.js";

const ids = (enqueued: { id: number }[]) => enqueued.map(({ id }) => id);

test("one drain runs a fan-out and its fan-in, and the child reads its parents' results", async () => {
  const { db, queue, worker } = await openShop();
  const split = queue.define("split");
  const stamp = queue.define("stamp", {
    result: z.iso.datetime().transform((text) => new Date(text)),
  });
  const merge = queue.define("merge");
  const root = await split.enqueue(db);
  const [one, two] = ids(await stamp.enqueueMany(db, [1, 2], { dependsOn: [root.id] }));
  await merge.enqueue(db, null, { dependsOn: [two, root.id, one, two] });

  let seen: unknown;
  await worker()
    .handle(merge, async (job) => {
      seen = [await job.parents(stamp), await job.parents()];
    })
    .handle(stamp, (job) => new Date(job.payload).toISOString())
    .handle(split, () => "not kept")
    .drain();

  expect(seen).toEqual([
    [
      { id: two, name: "stamp", status: "completed", result: new Date(2) },
      { id: one, name: "stamp", status: "completed", result: new Date(1) },
    ],
    [
      { id: two, name: "stamp", status: "completed", result: new Date(2).toISOString() },
      { id: root.id, name: "split", status: "completed", result: undefined },
      { id: one, name: "stamp", status: "completed", result: new Date(1).toISOString() },
    ],
  ]);
});

test("a job can wait for 100,000 parents, and one more is refused", async () => {
  const { db, queue } = await openShop();
  const [part, merge] = [queue.define("part"), queue.define("merge")];
  await db.execute(sql`
    insert into jobs (name, payload, status, finished_at)
    select 'part', '0', 'completed', now() from generate_series(1, 99999)`);
  const last = await part.enqueue(db);
  const dependsOn = [...range(99_999).map((n) => n + 1), last.id];
  const child = await merge.enqueue(db, "all", { dependsOn });

  expect(await claimedPayloads(merge, db)).toEqual([]);
  await queue.complete(db, (await part.claim(db))[0]);
  expect(await claimedPayloads(merge, db)).toEqual(["all"]);

  await expect(
    merge.enqueue(db, "too many", { dependsOn: [...dependsOn, child.id] }),
  ).rejects.toMatchObject({
    code: "INVALID_OPTION",
    message: expect.stringContaining("dependsOn can have 100000 job ids at most, but has 100001"),
  });
});

test("a chain runs through claim alone, and a child's own delay still counts", async () => {
  const { db, queue } = await openShop();
  const link = queue.define("link");
  let dependsOn = [];
  for (const n of range(4))
    dependsOn = ids([await link.enqueue(db, n, { dependsOn, delay: n === 3 ? "1h" : 0 })]);
  for (const n of range(3)) {
    const claimed = await link.claim(db, { limit: 9 });
    expect(claimed).toMatchObject([{ payload: n }]);
    await queue.complete(db, claimed[0]);
  }
  expect(await link.claim(db)).toEqual([]);
  expect((await statuses(db)).at(-1)).toBe("pending");
});

test("a drain finishes a flow that is wider than one review", async () => {
  const { db, queue, worker } = await openShop();
  const part = queue.define("part");
  const root = await part.enqueue(db, "root");
  const middle = await part.enqueueMany(db, range(2_200), { dependsOn: [root.id] });
  await part.enqueue(db, "end", { dependsOn: ids(middle) });
  const ran = [];
  await worker()
    .handle(part, (job) => void ran.push(job.payload))
    .drain();
  expect([ran[0], ran.at(-1), ran.length]).toEqual(["root", "end", 2_202]);
});

test("an unknown parent is named, nothing is added, and the transaction goes on", async () => {
  const { db, queue } = await openShop();
  const part = queue.define<number>("part");
  const { id } = await part.enqueue(db, 0);
  await db.transaction(async (tx) => {
    const error = await errorOf(() =>
      part.enqueueMany(tx, [id, 404], (parent) => ({ dependsOn: [parent] })),
    );
    expect(error).toMatchObject({ code: "UNKNOWN_JOB", message: expect.stringContaining("404") });
    await placeOrder(tx);
  });
  expect([await db.$count(jobs), await db.$count(orders)]).toEqual([1, 1]);
});

test.for(["failed", "cancelled"])(
  "a %s parent visibly holds its child, until it is retried",
  async (end) => {
    const { db, queue, worker } = await openShop();
    const part = queue.define("part", { retention: 0 });
    const [parent, sibling] = ids(await part.enqueueMany(db, ["parent", "sibling"]));
    const child = await part.enqueue(db, "child", { dependsOn: [sibling, parent] });
    const [job] = await part.claim(db);
    await (end === "failed"
      ? queue.fail(db, job, new PermanentError("No"))
      : queue.cancel(db, parent));

    const ran = [];
    const working = worker().handle(part, (job) => void ran.push(job.payload));
    await working.drain();
    expect(await statuses(db)).toEqual([end, "completed", "waiting"]);
    expect(await jobRow(db, child.id)).toMatchObject({ blockedBy: parent });

    await queue.retry(db, parent);
    await working.drain();
    expect(ran).toEqual(["sibling", "parent", "child"]);
    await working.drain();
    expect(await allJobs(db)).toEqual([]);
  },
);

test("a cancelled child stays so, and when retried it waits for its parents again", async () => {
  const { db, queue } = await openShop();
  const part = queue.define("part");
  const parents = ids(await part.enqueueMany(db, [1, 2]));
  const child = await part.enqueue(db, "child", { dependsOn: parents });
  const [first, second] = await part.claim(db, { limit: 9 });
  await queue.cancel(db, child.id);
  await queue.complete(db, first);
  expect(await part.claim(db)).toEqual([]);
  await queue.retry(db, child.id);
  expect(await part.claim(db)).toEqual([]);
  await queue.complete(db, second);
  expect(await claimedPayloads(part, db)).toEqual(["child"]);
});

test("a parent that is deleted by hand no longer holds its child", async () => {
  const { db, queue, worker } = await openShop();
  const parent = await queue.define("parent").enqueue(db);
  const child = queue.define("child");
  await child.enqueue(db, null, { dependsOn: [parent.id] });
  expect(await child.claim(db)).toEqual([]);
  await db.delete(jobs).where(eq(jobs.id, parent.id));
  await worker()
    .handle(child, () => {})
    .drain();
  expect(await statuses(db)).toEqual(["completed"]);
});

test("a job that waits for a parent keeps its place in its key's line", async () => {
  const { db, queue } = await openShop();
  const [parent, post] = [queue.define("parent"), queue.define("post")];
  await post.enqueue(db, 1, { fifoKey: "a", dependsOn: ids([await parent.enqueue(db)]) });
  await post.enqueue(db, 2, { fifoKey: "a" });
  expect(await post.claim(db)).toEqual([]);
  await queue.complete(db, (await parent.claim(db))[0]);
  expect(await claimedPayloads(post, db)).toEqual([1]);
});

test("a handler can fan out in the transaction that completes it", async () => {
  const { db, queue, worker } = await openShop();
  const [plan, part] = [queue.define("plan"), queue.define("part")];
  await plan.enqueue(db);
  await worker()
    .handle(plan, (job) =>
      job.complete((tx) => part.enqueueMany(tx, range(3), { dependsOn: [job.id] })),
    )
    .handle(part, () => {})
    .drain();
  expect(await statuses(db)).toEqual(Array(4).fill("completed"));
});

postgresTest(
  "a child runs with no poll, though its parent finished before its commit",
  async () => {
    const { url, db, queue, worker } = await openShop();
    const part = queue.define("part", { retention: 0 });
    const parent = await part.enqueue(db);
    const late = await begin(url);
    const child = await part.enqueue(late.tx, null, { dependsOn: [parent.id] });
    await worker()
      .handle(part, () => {})
      .drain();
    expect(await statuses(db)).toEqual(["completed"]);

    const working = worker({ pollInterval: "1h" }).handle(part, () => {});
    await working.start();
    const [[event]] = await Promise.all([nextEvents(working, "completed"), late.commit()]);
    expect(event.id).toBe(child.id);
  },
);

postgresTest(
  "a child that is added while its parent's completion is uncommitted still runs",
  async () => {
    const { url, db, queue } = await openShop();
    const part = queue.define("part");
    await part.enqueue(db, "parent");
    const [parent] = await part.claim(db);
    const completion = await begin(url);
    await queue.complete(completion.tx, parent);
    await part.enqueue(db, "child", { dependsOn: [parent.id] });
    expect(await part.claim(db)).toEqual([]);
    await completion.commit();
    expect(await claimedPayloads(part, db)).toEqual(["child"]);
  },
);

postgresTest("a locked parent with many children holds up no other flow", async () => {
  const { url, db, queue } = await openShop();
  const [slow, part] = [queue.define("slow"), queue.define("part")];
  const [locked, free] = ids(await slow.enqueueMany(db, [1, 2]));
  await queue.complete(db, (await slow.claim(db, { limit: 2 }))[1]);
  const app = await begin(url);
  await app.tx.execute(sql`select from jobs where id = ${locked} for no key update`);
  await part.enqueueMany(db, range(2_100), { dependsOn: [locked] });
  await part.enqueue(db, "free", { dependsOn: [free] });
  expect(await claimedPayloads(part, db)).toEqual(["free"]);
});

postgresTest("flows that grow while three processes run them keep their order", async () => {
  const { url, db, queue } = await openShop();
  const part = queue.define("part");
  const workers = await launchWorkers(3, url, { part: {} });
  await Promise.all(
    range(6).map(async () => {
      let dependsOn = [];
      for (const level of range(16))
        dependsOn = ids(await part.enqueueMany(db, Array(1 + (level % 3)).fill({}), { dependsOn }));
    }),
  );
  await allFinished(db);
  const rows = await allJobs(db);
  const runs = new Map((await workers.runs(rows.length)).map((run) => [run.id, run]));
  const early = rows.filter(({ id, dependsOn }) =>
    dependsOn?.some((parent) => runs.get(parent).ended > runs.get(id).started),
  );
  expect(early).toEqual([]);
  expect(workers.output()).toBe("");
});

describe("retention", () => {
  test("keeps a parent's result for a child that may yet be retried", async () => {
    const { db, queue, worker } = await openShop();
    const parent = queue.define("parent", { result: z.string(), retention: 0 });
    const child = queue.define("child", { maxAttempts: 1 });
    const { id } = await child.enqueue(db, null, { dependsOn: ids([await parent.enqueue(db)]) });
    const seen = [];
    const working = worker()
      .handle(parent, () => "kept")
      .handle(child, async (job) => {
        if (seen.push((await job.parents(parent))[0].result) === 1) throw new Error("No");
      });
    await working.drain();
    await queue.retry(db, id);
    await working.drain();
    expect(seen).toEqual(["kept", "kept"]);
    expect(await allJobs(db)).toMatchObject([{ id }]);
    expect(await unfinished(db)).toBe(0);
  });

  postgresTest("costs no more for a job beside thousands of new children", async () => {
    const { url, db, queue } = await openShop();
    const part = queue.define("part");
    await part.enqueueMany(db, range(200));
    await db.update(jobs).set({ status: "completed", finishedAt: new Date(0) });
    await part.enqueueMany(db, range(10_000), { dependsOn: ids([await part.enqueue(db)]) });
    const { tables } = specOf("test", part);
    const pages = await pagesRead(url, async (tx) => {
      expect(await prune(tx, tables, [{ name: "part", status: "completed", keep: 0 }])).toBe(200);
    });
    // Each foreign key to `jobs` costs a few pages. A look at the new children would cost hundreds.
    expect(pages / 200).toBeLessThan(40);
  });

  postgresTest("spares a parent whose child commits while it is looking", async () => {
    const { url, db, queue, worker } = await openShop();
    const part = queue.define("part", { retention: "1h" });
    const parent = await part.enqueue(db);
    await db.update(jobs).set({ status: "failed", finishedAt: new Date(0) });

    // A clock that waits for a lock stalls the search for old jobs, after it has its snapshot.
    const { tables } = specOf("test", part);
    const stalled = { ...tables, now: sql`(select now() from pg_advisory_xact_lock(1))` };
    const app = await begin(url);
    await app.tx.execute(sql`select pg_advisory_xact_lock(1)`);
    await part.enqueue(app.tx, null, { dependsOn: [parent.id] });
    const pruned = prune(db, stalled, [{ name: "part", status: "failed", keep: 0 }]);
    await someoneWaitsForLock(db);
    await app.commit();

    expect(await pruned).toBe(0);
    await worker()
      .handle(part, () => {})
      .drain();
    expect(await statuses(db)).toEqual(["failed", "waiting"]);
  });
});
