import { PermanentError } from "drizzle-jobs";
import { isNotNull, sql } from "drizzle-orm";
import { expect, test } from "vitest";
import { z } from "zod";
import { jobs } from "../../examples/shop/schema.js";
import { openAdmin } from "./support.js";

test("staff wake a sleeper and send a message, and the job shows both", async () => {
  const { db, queue, admin, worker, statsOf } = await openAdmin();
  const approval = queue.message("approval", z.object({ by: z.string() }));
  queue.message("note");
  const refund = queue.define("refund", { result: z.string() });
  const { id } = await refund.enqueue(db);
  const working = worker().handle(refund, async (job) => {
    await job.sleep("cool-off", "7d");
    const got = await job.receive("ask", approval, { timeout: "30d" });
    return got?.data.by ?? "nobody";
  });

  await working.drain();
  expect(await admin.get(id)).toMatchObject({
    waitingFor: [{ kind: "sleep" }],
    can: { wake: true, runNow: false },
  });
  expect((await statsOf("refund")).why.scheduled.waitingFor).toMatchObject([{ kind: "sleep" }]);
  expect(await admin.runNow("all")).toBe(0);
  expect(await admin.wake(id)).toBe(1);
  await working.drain();

  // Its timeout is no sleep, and must not be cut short.
  expect(await admin.wake("all")).toBe(0);
  await expect(admin.send(id, "approval", { by: 1 })).rejects.toMatchObject({
    code: "INVALID_PAYLOAD",
  });
  await expect(admin.send(id, "approve")).rejects.toThrow("approval, note");
  expect(await admin.send(id, "note", "hello")).toBe(true);
  expect(await admin.get(id)).toMatchObject({
    waitingFor: [{ kind: "message", messages: ["approval"], until: expect.any(Date) }],
    inbox: [{ name: "note", data: "hello" }],
  });

  await admin.send(id, "approval", { by: "support" });
  await working.drain();
  expect(await admin.get(id)).toMatchObject({
    result: "support",
    waits: [
      { step: "cool-off", kind: "sleep", woken: true, endedAt: expect.any(Date) },
      { step: "ask", received: { name: "approval", data: { by: "support" } } },
    ],
  });
  expect(await admin.send(id, "note")).toBe(false);
});

test("a wake ends only the first of two sleeps", async () => {
  const { db, admin, greet, worker } = await openAdmin();
  const { id } = await greet.enqueue(db);
  const working = worker().handle(greet, (job) =>
    Promise.all([job.sleep("long", "2d"), job.sleep("short", "1d")]),
  );
  await working.drain();
  await admin.wake(id);
  await working.drain();
  expect((await admin.get(id)).steps).toMatchObject([{ name: "short", kind: "sleep" }]);
});

test("children show as a tree with counts, and a plan counts those that go along", async () => {
  const { db, queue, admin, worker } = await openAdmin();
  const [report, part, leaf] = ["report", "part", "leaf"].map((name) => queue.define(name));
  const { id } = await report.enqueue(db);
  await worker()
    .handle(report, (job) => job.callMany("parts", part, [...Array(30).keys()]))
    .handle(part, async (job) => {
      if (job.payload === 29) throw new PermanentError("No");
      if (job.payload === 5) await job.callMany("leaves", leaf, [1, 2]);
    })
    .drain();

  const exactly = (value) => ({ value, precision: "exact" });
  const [call] = (await admin.get(id)).calls;
  expect(call).toMatchObject({ step: "parts", name: "part", total: 30 });
  expect(call.counts).toEqual({ failed: exactly(1), pending: exactly(1), completed: exactly(28) });
  expect(call.jobs).toHaveLength(10);
  expect(call.jobs.slice(0, 2)).toMatchObject([
    { status: "failed", calls: [] },
    { status: "pending", calls: [{ step: "leaves", counts: { pending: exactly(2) } }] },
  ]);
  expect((await admin.get(call.jobs[0].id)).caller).toMatchObject({ id, name: "report" });
  expect((await admin.count({ caller: id, status: "completed" })).value).toBe(28);

  const cancel = await admin.plan("cancel", "all");
  expect(cancel).toMatchObject({ count: 1, children: 3, left: {} });
  await cancel.run();
  expect(await admin.plan("retry", id)).toMatchObject({ count: 1, children: 4 });
});

test("a wake that was planned in one sleep does not end the next", async () => {
  const { db, admin, greet, worker } = await openAdmin();
  const { id } = await greet.enqueue(db);
  const working = worker().handle(greet, async (job) => {
    await job.sleep("short", "1h");
    await job.sleep("trial", "30d");
  });
  await working.drain();
  const plan = await admin.plan("wake", id);
  await admin.wake(id);
  await working.drain();
  expect([plan.count, await plan.run()]).toEqual([1, 0]);
});

test("a job that waits for a message which a deploy has removed goes on once it is made due", async () => {
  const { db, queue, greet, worker, statuses } = await openAdmin();
  const approval = queue.message("approval");
  await greet.enqueue(db);
  await worker()
    .handle(greet, (job) => job.receive("ask", approval))
    .drain();
  await db.update(jobs).set({ runAt: sql`now()` }).where(isNotNull(jobs.djParked));
  await worker()
    .handle(greet, () => {})
    .drain();
  expect(await statuses()).toEqual(["1 completed"]);
});
