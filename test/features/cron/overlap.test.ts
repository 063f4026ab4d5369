import { createQueue } from "drizzle-jobs";
import { expect, test } from "vitest";
import * as schema from "../../../examples/shop/schema.js";
import { openPaced } from "../../support/clocked-shop.js";
import { eventually, gate } from "../../support/events.js";
import { setClock } from "../../support/internals.js";
import { allJobs, errorOf, refusalOf } from "../../support/queue-checks.js";
import { openShop, postgresTest, type ShopDb } from "../../support/shop.js";
import { begin } from "../../support/transactions.js";

const SKIP = { cron: "@hourly", overlap: "skip" } as const;

/** The hour of each job's tick, after its payload if it has one. */
const ticks = async (db: ShopDb) =>
  (await allJobs(db)).map(({ payload, tickAt }) => `${payload ?? ""}${tickAt.getUTCHours()}`);

/** A build of an app whose one job has these options. `at` drains its worker at a given time. */
function build(db: ShopDb, options: object, handler: (job) => unknown) {
  const queue = createQueue(schema);
  const moveTo = setClock(queue, "2040-01-01T00:30Z");
  const report = queue.define("report", options);
  const at = async (...times: string[]) => {
    for (const time of times) {
      moveTo(`2040-01-01T${time}Z`);
      await queue.worker(db, { logger: false }).handle(report, handler).drain();
    }
  };
  return { report, at };
}

test("a tick gets no job while the last one waits for its retry, and other schedules go on", async () => {
  const { db } = await openShop();
  const schedule = [
    { ...SKIP, key: "€".repeat(500), payload: "skip" },
    { ...SKIP, key: "quick", payload: "quick" },
    { cron: "@hourly", key: "allow", payload: "allow" },
  ];
  const { at } = build(db, { schedule, backoff: "90m", maxAttempts: 2 }, ({ payload }) => {
    if (payload !== "quick") throw new Error("Down");
  });
  await at("00:30", "01:00", "02:00", "02:30", "03:00");
  expect((await ticks(db)).sort().join(" ")).toBe(
    "allow1 allow2 allow3 quick1 quick2 quick3 skip1 skip3",
  );
  expect((await allJobs(db)).map(({ uniqueKey }) => uniqueKey)).toContain("(schedule) quick");
});

test("under catchUp all, only the oldest missed tick gets a job", async () => {
  const { db } = await openShop();
  const { at } = build(db, { schedule: { ...SKIP, catchUp: "all" } }, () => {});
  await at("00:30", "04:30", "04:31", "05:00");
  expect(await ticks(db)).toEqual(["1", "5"]);
});

test("a change of the option applies to the jobs that come after it", async () => {
  const { db } = await openShop();
  const version = (overlap: string) =>
    build(db, { schedule: { ...SKIP, overlap } }, (job) => job.snooze("1d"));
  await version("allow").at("00:30", "01:00");
  await version("skip").at("01:30", "02:00", "03:00");
  await version("allow").at("03:30", "03:35", "04:00", "05:00");
  expect(await ticks(db)).toEqual(["1", "2", "4", "5"]);
});

test("a paused name collects one job, under the test clock and with a limit key", async () => {
  const { db, queue, worker, t, admin, note, ran } = await openPaced();
  const report = queue.define<string>("report", { keyLimit: { key: (tenant) => tenant } });
  const batcher = worker().handleBatch(report, ({ jobs }) => jobs.forEach(note));
  await report.schedule(db, 7, { ...SKIP, payload: "a" });
  expect((await admin.schedules()).schedules).toMatchObject([{ key: "7", overlap: "skip" }]);

  await report.pause(db);
  await t.advance("4h", batcher);
  await report.resume(db);
  await batcher.drain();
  expect(ran()).toEqual(["a"]);

  await report.schedule(db, 7, { cron: "@hourly", payload: "a" });
  expect((await admin.schedules()).schedules).toMatchObject([{ overlap: "allow" }]);
});

postgresTest(
  "two workers skip the ticks of a job that runs, even if the app has locked it",
  async () => {
    const { url, db, queue, worker, t, logs } = await openPaced();
    const report = queue.define("report", { schedule: SKIP });
    const [started, finish] = [gate(), gate()];
    const handler = () => {
      started.open();
      return finish.opened;
    };
    // A lease that outlasts the clock's jumps.
    const workers = [1, 2].map(() =>
      worker({ lease: "1d", pollInterval: 20 }).handle(report, handler),
    );
    await Promise.all(workers.map((one) => one.start()));
    const nextTick = async () => (await db.select().from(schema.jobSchedules))[0].nextTickAt;
    const tick = async () => {
      const due = await nextTick();
      await t.advance("1h");
      await eventually(async () => expect(await nextTick()).not.toEqual(due));
    };

    await tick();
    await started.opened;
    const { tx, commit } = await begin(url);
    await tx.select().from(schema.jobs).for("update");
    await tick();
    await commit();
    await tick();
    expect(await allJobs(db)).toHaveLength(1);

    finish.open();
    await eventually(async () => expect((await allJobs(db))[0].status).toBe("completed"));
    await tick();
    expect(await allJobs(db)).toHaveLength(2);
    expect(logs).toEqual([]);
  },
);

test("another value is refused", async () => {
  const queue = createQueue(schema);
  const bad = { ...SKIP, overlap: false as never };
  for (const error of [
    await errorOf(() => queue.define("declared", { schedule: bad })),
    await refusalOf((db) => queue.define("stored").schedule(db, "key", bad)),
  ]) {
    expect(error.message).toMatch(/overlap must be "allow" or "skip"/);
  }
});
