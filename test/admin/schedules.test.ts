import { createAdmin } from "drizzle-jobs/admin";
import { sql } from "drizzle-orm";
import { expect, test } from "vitest";
import { openDashboard } from "../dashboard/support.js";

async function openSchedule(options) {
  const shop = await openDashboard();
  const { db, queue, worker } = shop;
  const report = queue.define("report", options);
  await report.schedule(db, "hourly", { cron: "@hourly" });
  // This worker makes the tick's job and cannot claim it, so each test decides how the job ends.
  const ticking = worker().handle(report, () => {});
  const tick = async () => {
    await db.execute(
      sql`update job_schedules set next_tick_at = '2020-01-01', last_tick_at = null`,
    );
    await db.execute(sql`update jobs set tick_at = tick_at - interval '1h'`);
    await report.pause(db);
    await ticking.drain();
    await report.resume(db);
    return (await report.claim(db))[0];
  };
  const fail = (job) => queue.fail(db, job, new Error("No data"));
  return { ...shop, report, tick, fail };
}

test("a schedule whose jobs overrun shows its last outcome, and warns while they keep failing", async () => {
  const { db, queue, admin, read, statsOf, tick, fail } = await openSchedule({ maxAttempts: 1 });
  const [first, second, third] = [await tick(), await tick(), await tick()];
  await fail(first);
  expect((await statsOf("report")).failingSchedules).toBeNull();
  await fail(second);

  expect((await admin.schedules()).schedules).toMatchObject([
    {
      lastJob: { id: third.id, status: "processing" },
      lastFinished: { id: second.id, status: "failed", error: { message: "No data" } },
      failures: 2,
    },
  ]);
  expect(await read("?view=schedules")).toMatch(/last 2 attempts.*No data.*Failed/s);
  expect(await read("")).toContain("has a schedule that keeps failing, 2 attempts in a row");

  await queue.complete(db, third);
  expect((await statsOf("report")).failingSchedules).toBeNull();
  expect(await read("?view=schedules")).not.toContain("No data");
});

test("jobs that are still being retried count, and other jobs of the name cause no false alarm", async () => {
  const { db, queue, report, statsOf, tick, fail } = await openSchedule({ backoff: "1h" });
  await fail(await tick());
  const latest = await tick();
  await fail(latest);
  expect((await statsOf("report")).failingSchedules).toEqual({
    count: 1,
    failures: 2,
    jobId: latest.id,
  });

  await queue.complete(db, await tick());
  await report.enqueueMany(db, Array(20).fill(null));
  for (const job of await report.claim(db, { limit: 20 })) await queue.complete(db, job);
  const frugal = createAdmin(queue, db, { budget: 100 });
  expect((await frugal.stats()).names.at(-1)).toMatchObject({
    name: "report",
    failingSchedules: null,
  });
  expect((await frugal.schedules()).schedules).toMatchObject([
    { lastFinished: { status: "completed" } },
  ]);
});
