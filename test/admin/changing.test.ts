import { PermanentError } from "drizzle-jobs";
import { sql } from "drizzle-orm";
import { expect, test } from "vitest";
import { nextEvents } from "../support/events.js";
import { postgresTest } from "../support/shop.js";
import { openAdmin } from "./support.js";

test("no filter comes to mean every job by accident", async () => {
  const { db, admin, greet, statuses } = await openAdmin();
  await greet.enqueue(db);
  const accidents = [
    undefined,
    null,
    Number.NaN,
    "",
    {},
    [],
    { name: undefined },
    { name: undefined, status: "pending" },
    { link: {}, status: "pending" },
    { link: { orderId: undefined } },
    { link: { orderId: Number.NaN } },
    { nmae: "other" },
  ];
  for (const which of accidents) {
    await expect(admin.cancel(which)).rejects.toMatchObject({ code: "INVALID_OPTION" });
    await expect(admin.plan("delete", which)).rejects.toMatchObject({ code: "INVALID_OPTION" });
  }
  await expect(admin.prune({ name: "greet" })).rejects.toThrow("olderThan");
  expect(await admin.cancel({ ids: [] })).toBe(0);
  expect(await admin.cancel({ status: [] })).toBe(0);
  expect(await statuses()).toEqual(["1 pending"]);
  expect(await admin.cancel("all")).toBe(1);
});

test("a plan counts first, then works in batches and leaves later jobs alone", async () => {
  const { db, admin, greet } = await openAdmin();
  await greet.enqueueMany(db, Array(2_500).fill(0));
  const plan = await admin.plan("cancel", { name: "greet" });
  const later = await greet.enqueue(db);
  expect(plan.count).toBe(2_500);

  const progress = [];
  expect(await plan.run({ onProgress: (changed) => progress.push(changed) })).toBe(2_500);
  expect(progress).toEqual([1_000, 2_000, 2_500]);
  expect((await admin.get(later.id)).status).toBe("pending");

  const stop = new AbortController();
  const options = { signal: stop.signal, onProgress: () => stop.abort() };
  expect(await admin.retry({ status: "cancelled" }, options)).toBe(1_000);
  expect((await admin.plan("retry", "all")).count).toBe(1_500);
});

test("a cancel that is under way lets no job of a fifoKey slip through", async () => {
  const { db, admin, greet } = await openAdmin();
  await greet.enqueueMany(db, Array(1_001).fill(0), { fifoKey: "k" });
  const stop = new AbortController();
  await admin.cancel("all", { signal: stop.signal, onProgress: () => stop.abort() });
  expect((await admin.list({ status: "waiting" })).jobs).toMatchObject([{ id: 1 }]);
});

test("a retry neither counts nor touches a job whose uniqueKey is taken", async () => {
  const { db, admin, greet } = await openAdmin();
  await admin.cancel((await greet.enqueue(db, 1, { uniqueKey: "u" })).id);
  await greet.enqueue(db, 2, { uniqueKey: "u" });
  expect((await admin.plan("retry", "all")).count).toBe(0);
  expect(await admin.retry("all")).toBe(0);
});

test("run now ends a delay, and a worker takes the job", async () => {
  const { db, admin, greet, worker } = await openAdmin();
  const [soon, later] = await greet.enqueueMany(db, [1, 2], { delay: "1h" });
  const running = worker().handle(greet, () => {});
  const completed = nextEvents(running, "completed");
  await running.start();

  expect(await admin.runNow(soon.id)).toBe(1);
  expect(await completed).toMatchObject([{ id: soon.id }]);
  expect(await admin.plan("runNow", "all")).toMatchObject({ count: 1, maxId: later.id });
});

test("delete spares running jobs and those that others need", async () => {
  const { db, queue, admin, greet, statuses } = await openAdmin();
  await greet.enqueueMany(db, ["running", "failed parent", "done", "due"]);
  const [, parent, done] = await greet.claim(db, { limit: 3 });
  await greet.enqueue(db, "child", { dependsOn: [parent.id], fifoKey: "k" });
  await queue.fail(db, parent, new PermanentError("No"));
  await queue.complete(db, done);

  expect((await admin.plan("delete", "all")).count).toBe(2);
  expect(await admin.delete("all")).toBe(2);
  expect(await statuses()).toEqual(["1 processing", "2 failed", "5 waiting"]);
});

postgresTest("delete spares a parent whose child has not committed yet", async () => {
  const { db, admin, greet, statuses } = await openAdmin();
  const parent = await greet.enqueue(db);
  await admin.cancel(parent.id);
  await db.transaction(async (tx) => {
    await greet.enqueue(tx, "child", { dependsOn: [parent.id] });
    expect(await admin.delete(parent.id)).toBe(0);
  });
  expect(await statuses()).toEqual(["1 cancelled", "2 waiting"]);
});

test("prune deletes only what finished long enough ago", async () => {
  const { db, admin, statuses } = await openAdmin();
  await db.execute(sql`
    insert into jobs (name, payload, status, created_at, finished_at)
    select 'a', '1', status, now() - interval '90d', now() - age
    from (values ('completed', interval '31d'), ('failed', '31d'), ('completed', '29d'), ('pending', null))
      as job(status, age)`);
  expect(await admin.prune({ olderThan: "30d", status: "completed" })).toBe(1);
  expect(await admin.prune({ olderThan: "30d" })).toBe(1);
  expect(await statuses()).toEqual(["3 completed", "4 pending"]);
});

test("a plan never touches a job that it has not counted, nor one twice", async () => {
  const { db, queue, admin, greet, statuses, failNext } = await openAdmin();
  await greet.enqueueMany(db, [1, 2, 3, 4]);
  const [older, , newer] = await greet.claim(db, { limit: 3 });
  await queue.complete(db, newer);
  const deletion = await admin.plan("delete", { status: "completed" });
  await queue.complete(db, older);
  expect(await deletion.run()).toBe(1);

  await failNext(greet);
  const retry = await admin.plan("retry", { status: "failed" });
  expect((await Promise.all([retry.run(), retry.run()])).sort()).toEqual([0, 1]);
  await failNext(greet);
  expect(await retry.run()).toBe(0);
  expect(retry.report()).toEqual({ changed: 1, left: {}, remaining: 0 });
  expect(await statuses()).toEqual(["1 completed", "2 processing", "4 failed"]);
});

test("a plan says why it leaves each job, at the count and at the change", async () => {
  const { db, queue, admin, greet } = await openAdmin();
  await greet.enqueueMany(db, [
    "running",
    "parent",
    "claimed later",
    "parent later",
    "gone",
    "free",
  ]);
  await greet.claim(db);
  await queue.define("child").enqueue(db, null, { dependsOn: [2] });

  const plan = await admin.plan("delete", { ids: [1, 2, 3, 4, 5, 6, 99] });
  expect(plan).toMatchObject({ count: 4, left: { running: 1, needed: 1, missing: 1 } });
  await greet.claim(db, { limit: 2 });
  await greet.enqueue(db, null, { dependsOn: [4] });
  await admin.delete(5);
  expect(await plan.run()).toBe(1);
  expect(plan.report().left).toEqual({ running: 1, needed: 1, movedOn: 1 });

  await admin.cancel((await greet.enqueue(db, 1, { uniqueKey: "u" })).id);
  const { id } = await greet.enqueue(db, 2, { uniqueKey: "u" });
  expect((await admin.plan("retry", { ids: [id - 1, id] })).left).toEqual({
    keyTaken: 1,
    unaffected: 1,
  });
});

test("when the database fails midway, the error says what was done, and the plan can go on", async () => {
  const { db, admin, greet } = await openAdmin();
  await greet.enqueueMany(db, Array(3_500).fill(0));
  await db.execute(sql`create table pins (job_id bigint references jobs)`);
  await db.execute(sql`insert into pins values (1500), (2500)`);
  const stopped = {
    code: "DATABASE_ERROR",
    message: expect.stringMatching(/^Deleted 1,000 jobs, then stopped.*pins/),
  };

  const plan = await admin.plan("delete", "all");
  await expect(plan.run()).rejects.toMatchObject(stopped);
  expect(plan.report()).toMatchObject({ changed: 1_000, remaining: 2_500 });

  await db.execute(sql`delete from pins where job_id = 1500`);
  await expect(admin.delete("all")).rejects.toMatchObject(stopped);
  await db.execute(sql`delete from pins`);
  expect(await plan.run()).toBe(1_500);
  expect(plan.report()).toEqual({ changed: 2_500, left: { movedOn: 1_000 }, remaining: 0 });
});

test("a plan leaves a job that is no longer as old or as due as its filter says", async () => {
  const { db, admin, greet, failNext } = await openAdmin();
  await greet.enqueueMany(db, [1, 2]);
  await failNext(greet);
  await db.execute(sql`update jobs set finished_at = now() - interval '40d' where id = 1`);
  const plans = [
    await admin.plan("delete", { olderThan: "30d" }),
    await admin.plan("cancel", { status: "due" }),
  ];

  await db.execute(sql`update jobs set run_at = now() + interval '1h' where id = 2`);
  await admin.retry(1);
  await failNext(greet);
  for (const plan of plans) {
    await plan.run();
    expect(plan.report()).toMatchObject({ changed: 0, left: { movedOn: 1 } });
  }
});
