import { PermanentError } from "drizzle-jobs";
import { createAdmin } from "drizzle-jobs/admin";
import { eq, sql } from "drizzle-orm";
import { expect, test } from "vitest";
import { z } from "zod";
import { jobLimits, jobs, jobWorkers } from "../../examples/shop/schema.js";
import { aborted, eventually, gate, nextEvents } from "../support/events.js";
import { postgresTest } from "../support/shop.js";
import { openAdmin } from "./support.js";

postgresTest("a name's workers are missing, busy, free or gone", async () => {
  const { db, queue, admin, greet, worker, statsOf } = await openAdmin();
  const why = async (name) => (await statsOf(name)).why.due.waitingFor;
  const slow = queue.define("slow");
  await slow.enqueue(db);
  await db.execute(sql`insert into jobs (name, payload) values ('gret', '1')`);
  expect(await why("slow")).toMatchObject([
    { kind: "worker", state: "none", lastSeenAt: null, defined: true },
  ]);

  const [started, finish] = [gate(), gate()];
  const running = worker({ concurrency: 1 })
    .handle(greet, () => {})
    .handle(slow, () => {
      started.open();
      return finish.opened;
    });
  await running.start();
  await started.opened;
  await eventually(async () => expect((await statsOf("greet")).workers.count).toBe(1));
  const { id } = await greet.enqueue(db);
  const busy = [{ kind: "worker", state: "busy", count: 1, inHand: [{ name: "slow", count: 1 }] }];
  expect(await why("greet")).toMatchObject(busy);
  expect((await admin.get(id)).waitingFor).toMatchObject(busy);
  expect(await why("gret")).toMatchObject([{ state: "none", defined: false }]);

  await admin.cancel(id);
  const completed = nextEvents(running, "completed");
  finish.open();
  await completed;
  expect((await statsOf("greet")).workers).toMatchObject({ state: "free", inHand: [] });

  await running.stop();
  expect((await statsOf("slow")).workers).toMatchObject({
    state: "none",
    count: 0,
    lastSeenAt: expect.any(Date),
  });
});

postgresTest(
  "a worker with a long job is busy only if it has no slot left for the name",
  async () => {
    const { db, queue, worker, statsOf } = await openAdmin();
    const [roomy, capped] = [queue.define("roomy"), queue.define("capped")];
    const never = ({ signal }) => aborted(signal);
    for (const definition of [roomy, capped]) await definition.enqueue(db);
    await worker().handle(roomy, never).handle(capped, never, { concurrency: 1 }).start();
    await eventually(async () =>
      expect(await db.$count(jobs, eq(jobs.status, "processing"))).toBe(2),
    );
    await db.execute(sql`update jobs set locked_at = now() - interval '1h'`);
    await eventually(async () =>
      expect((await statsOf("capped")).workers).toMatchObject({ count: 1, state: "busy" }),
    );
    expect((await statsOf("roomy")).workers.state).toBe("free");
  },
);

test("a drain leaves the time, in one row for any number of drains", async () => {
  const { db, greet, worker, statsOf } = await openAdmin();
  const draining = worker().handle(greet, () => {});
  for (let times = 0; times < 3; times++) await draining.drain();
  expect((await statsOf("greet")).workers).toMatchObject({
    state: "none",
    lastSeenAt: expect.any(Date),
  });
  expect(await db.$count(jobWorkers)).toBe(1);
});

test("a worker that was killed counts as gone once its word has run out", async () => {
  const { db, greet, worker, statsOf } = await openAdmin();
  await worker()
    .handle(greet, () => {})
    .start();
  await eventually(async () => expect((await statsOf("greet")).workers.state).toBe("free"));
  await db.execute(sql`update job_workers set expires_at = expires_at - interval '46s'`);
  expect((await statsOf("greet")).workers.state).toBe("none");
});

test("the rows that 0.2.0 left in the limits table count for nothing, and go once they expire", async () => {
  const { db, admin, greet, worker, statsOf } = await openAdmin();
  const record = { names: ["greet"], slots: 1, full: [], seenAt: Date.now() };
  const ends = { expired: new Date(0), live: new Date("2999-01-01") };
  await db
    .insert(jobLimits)
    .values(
      [" workers", " changes"].flatMap((name) =>
        Object.entries(ends).map(([key, expiresAt]) => ({ name, key, expiresAt, record })),
      ),
    );
  await greet.enqueue(db);
  expect((await admin.stats()).names.map(({ name }) => name)).not.toContain(" workers");
  expect((await statsOf("greet")).workers).toMatchObject({ state: "none", lastSeenAt: null });

  await worker()
    .handle(greet, () => {})
    .drain();
  expect(await db.select().from(jobs)).toMatchObject([{ status: "completed" }]);
  expect(await db.select().from(jobLimits).orderBy(jobLimits.name)).toMatchObject([
    { name: " changes", key: "live" },
    { name: " workers", key: "live" },
  ]);
});

test("a rate says when it opens, a group its name, and a pause when it ends", async () => {
  const { db, queue, statsOf } = await openAdmin();
  const minutesTo = (time) => Math.round((time - Date.now()) / 60_000);
  const limited = queue.define("limited", { limit: { group: "crm", rate: { max: 1, per: "1h" } } });
  await limited.enqueueMany(db, [1, 2]);
  await limited.claim(db);
  const [rate] = (await statsOf("limited")).why.due.waitingFor;
  expect(rate).toMatchObject({ kind: "limit", limit: "rate", group: "crm" });
  expect(minutesTo(rate.until)).toBe(60);

  await limited.pause(db, { for: "10m" });
  const [pause] = (await statsOf("limited")).why.due.waitingFor;
  expect([pause.kind, minutesTo(pause.until)]).toEqual(["paused", 10]);
});

test("jobs behind a failed holder or parent are blocked, also beside a longer line", async () => {
  const { db, queue, greet, worker, statsOf } = await openAdmin();
  const options = { fifoKey: "z", blockOnFailure: true };
  const [head, second] = await greet.enqueueMany(db, Array(301).fill(0), options);
  await queue.define("child").enqueue(db, null, { dependsOn: [head.id] });
  await queue.define("later").enqueueMany(db, Array(500).fill(0), { fifoKey: "a", delay: "1h" });
  await worker()
    .handle(greet, () => Promise.reject(new PermanentError("No")))
    .drain();

  const failed = { id: head.id, status: "failed" };
  expect(await statsOf("greet")).toMatchObject({
    blocked: { count: { value: 300, precision: "exact" } },
    why: { waiting: { jobId: second.id, waitingFor: [{ kind: "fifoKey", job: failed }] } },
  });
  expect(await statsOf("child")).toMatchObject({
    blocked: { count: { value: 1 } },
    why: { waiting: { waitingFor: [{ kind: "parent", job: failed }] } },
  });
  expect((await statsOf("later")).blocked).toBeNull();

  const { names } = await createAdmin(queue, db, { budget: 100 }).stats();
  expect(names.map(({ blocked }) => blocked?.count.precision)).toEqual([
    "atLeast",
    "atLeast",
    undefined,
  ]);
});

test("new jobs with a runAt in the past do not hide the backlog's age", async () => {
  const { db, greet, statsOf } = await openAdmin();
  await db.execute(sql`
    insert into jobs (name, payload, created_at, run_at)
    values ('greet', '1', now() - interval '223s', now() - interval '223s')`);
  await greet.enqueueMany(db, Array(50).fill(0), { runAt: new Date("2020-01-01") });
  const { oldestWait, why } = await statsOf("greet");
  expect(oldestWait).toBeGreaterThanOrEqual(223_000);
  expect(oldestWait).toBeLessThan(400_000);
  expect(why.due.jobId).toBe(1);
});

test("a snooze after a failure is no backoff", async () => {
  const { db, admin, queue, worker } = await openAdmin();
  const poll = queue.define("poll", { backoff: "1h" });
  const { id } = await poll.enqueue(db);
  const polling = worker().handle(poll, (job) =>
    job.attempt === 1 ? Promise.reject(new Error("No")) : job.snooze("1h"),
  );
  const kinds = async () => (await admin.get(id)).waitingFor.map(({ kind }) => kind);
  await polling.drain();
  expect(await kinds()).toEqual(["backoff"]);
  await admin.runNow(id);
  await polling.drain();
  expect(await kinds()).toEqual(["snooze"]);
  expect((await admin.list()).jobs).toMatchObject([{ scheduledBy: "snooze" }]);
});

test("a schedule shows its last job, a pause, and why a tick made none", async () => {
  const { db, admin, queue, worker } = await openAdmin();
  const report = queue.define("report", { payload: z.enum(["fails", "lasts", "stale"]) });
  await report.schedule(db, "fails", { cron: "@daily", payload: "fails" });
  await report.schedule(db, "lasts", { cron: "* * * * *", payload: "lasts", overlap: "skip" });
  await report.schedule(db, "missed", { cron: "0 0 29 2 *", payload: "fails", catchUp: "none" });
  await report.schedule(db, "stale", { cron: "@daily", payload: "stale" });
  await db.execute(sql`update job_schedules set payload = '"gone"' where key = 'stale'`);
  const working = worker().handle(report, (job) =>
    job.payload === "lasts" ? job.snooze("1h") : Promise.reject(new PermanentError("No data")),
  );
  const tick = async () => {
    await db.execute(
      sql`update job_schedules set next_tick_at = '2020-01-01', last_tick_at = null`,
    );
    await db.execute(sql`update jobs set tick_at = tick_at - interval '1h'`);
    await working.drain();
  };
  await tick();
  await tick();
  await admin.pause("report");

  expect((await admin.schedules()).schedules).toMatchObject([
    { paused: true, skipped: null, lastJob: { status: "failed", error: { message: "No data" } } },
    { lastJob: { status: "pending" }, skipped: { reason: "overlap" } },
    { lastJob: null, skipped: { reason: "missed" } },
    {
      lastJob: null,
      skipped: { reason: "error", error: { message: expect.stringContaining("payload") } },
    },
  ]);

  await report.schedule(db, "stale", { cron: "@daily", payload: "stale" });
  await tick();
  expect((await admin.schedules()).schedules[3]).toMatchObject({
    skipped: null,
    lastJob: { status: "pending" },
  });
});
