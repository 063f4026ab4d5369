// How steps and progress reach the database, in statements that jobs share.

import { randomBytes } from "node:crypto";
import { PermanentError } from "drizzle-jobs";
import { createAdmin } from "drizzle-jobs/admin";
import { testQueue } from "drizzle-jobs/testing";
import { expect, test } from "vitest";
import { eventually, gate, nextEvents } from "../../../support/events.js";
import { jobRow } from "../../../support/jobs.js";
import { allJobs, expireLeases, range, stepsOf } from "../../../support/queue-checks.js";
import { rows } from "../../../support/rows.js";
import { openShop, postgresTest } from "../../../support/shop.js";
import { begin } from "../../../support/transactions.js";

const NAMES = ["a", "b", "large"];
const namesIn = (steps) => Object.keys(steps).sort();

async function threeSteps(job) {
  await job.step("large", () => "x".repeat(20_000));
  await job.step("a", () => 1);
  await job.step("b", () => 2, { transaction: true });
}

async function expectWhole(db, status: string, names = NAMES) {
  expect([(await jobRow(db, 1)).status, namesIn(await stepsOf(db))]).toEqual([status, names]);
}

test.for([
  ["a return", "completed", () => {}],
  ["job.complete", "completed", (job) => job.complete(() => {})],
  ["a throw", "pending", () => Promise.reject(new Error("Later"))],
  ["a permanent error", "failed", () => Promise.reject(new PermanentError("No"))],
  ["a snooze", "pending", (job) => job.snooze("1h")],
  ["a cancel", "cancelled", (job, { queue, db }) => queue.cancel(db, job.id)],
] as const)("the log is whole after %s", async ([, status, end]) => {
  const shop = await openShop();
  const { db, queue, worker } = shop;
  const report = queue.define("report", { backoff: "1h" });
  await report.enqueue(db);
  let running: unknown;
  await worker()
    .handle(report, async (job) => {
      await threeSteps(job);
      const shown = await createAdmin(queue, db).get(job.id);
      running = [namesIn(await stepsOf(db)), shown?.steps.map(({ name }) => name).sort()];
      return end(job, shop);
    })
    .drain();
  expect(running).toEqual([NAMES, NAMES]);
  await expectWhole(db, status);
});

test("the log is whole after a step that cancels its own job", async () => {
  const { db, queue, worker } = await openShop();
  const report = queue.define("report");
  await report.enqueue(db);
  await worker()
    .handle(report, async (job) => {
      await threeSteps(job);
      await job.step("quit", (tx) => queue.cancel(tx, job.id), { transaction: true });
    })
    .drain();
  await expectWhole(db, "cancelled", [...NAMES, "quit"]);
});

postgresTest.for([
  ["a stop", "pending", ({ first }) => first.stop({ grace: 0 })],
  [
    "a recovery by the app's own loop",
    "processing",
    ({ db, report }) => expireLeases(db).then(() => report.claim(db)),
  ],
] as const)("the log is whole after %s", async ([, status, end]) => {
  const { db, queue, worker } = await openShop();
  const report = queue.define("report", { backoff: 0 });
  await report.enqueue(db);
  const stored = gate();
  const first = worker({ pollInterval: "1h", concurrency: 1, lease: "1h" }).handle(
    report,
    async (job) => {
      await threeSteps(job);
      stored.open();
      await gate().opened;
    },
  );
  await first.start();
  await stored.opened;
  await end({ db, report, first });
  await expectWhole(db, status);
});

postgresTest("a refused value or a locked row harms no other job's steps or progress", async () => {
  const { url, db, queue, worker, logs } = await openShop();
  await rows(db, "alter table jobs add check (progress::text not like '%refused%')");
  await rows(db, "alter table job_steps add check (value::text not like '%refused%')");
  const report = queue.define<string>("report");
  await report.enqueueMany(db, ["fine", "refused", "locked", "fine", "fine"]);
  const together = gate();
  const working = worker({ concurrency: 5 }).handle(report, async (job) => {
    await together.opened;
    await job.progress(job.payload);
    await job.step("only", () => job.payload);
  });
  const [started, completed] = [
    nextEvents(working, "started", 5),
    nextEvents(working, "completed", 3),
  ];
  const failed = nextEvents(working, "failed");
  await working.start();
  await started;
  const app = await begin(url);
  await rows(app.tx, "select from jobs where id = 3 for update");
  together.open();
  await Promise.all([completed, failed]);

  const fine = { status: "completed", progress: "fine" };
  expect(await allJobs(db)).toMatchObject([
    fine,
    { status: "failed", attempt: 1, progress: null },
    { status: "processing" },
    fine,
    fine,
  ]);
  const values = async () =>
    (await rows(db, "select value from job_steps order by job_id")).map(({ value }) => value);
  expect(await values()).toEqual(["fine", "fine", "fine"]);
  expect(logs).toContainEqual(expect.stringContaining("progress"));
  await app.commit();
  await eventually(async () => expect((await jobRow(db, 3)).status).toBe("completed"));
  expect(await values()).toEqual(["fine", "locked", "fine", "fine"]);
});

test("only progress that is written alone commits without waiting for the disk", async () => {
  const { db, queue, worker } = await openShop({ max: 1 });
  await rows(db, "create table seen (id serial, mode text)");
  await rows(
    db,
    `create function note_mode() returns trigger language plpgsql as $$ begin
       insert into seen (mode) values (current_setting('synchronous_commit')); return null; end $$`,
  );
  await rows(
    db,
    `create trigger note_mode after update of progress, finished_at on jobs
     for each row execute function note_mode()`,
  );
  await rows(
    db,
    "create trigger note_mode after insert on job_steps for each row execute function note_mode()",
  );
  const report = queue.define("report");
  await report.enqueue(db);
  await worker()
    .handle(report, async (job) => {
      await job.progress(1);
      await job.step("a", () => 1);
      await job.complete(() => job.progress(2));
    })
    .drain();

  const modes = (await rows(db, "select mode from seen order by id")).map(({ mode }) => mode);
  // The third is the progress inside `job.complete`, which on PGlite is part of that transaction.
  expect([modes[0], modes[1], modes[3]]).toEqual(["off", "on", "on"]);
  expect(await rows(db, "show synchronous_commit")).toEqual([{ synchronous_commit: "on" }]);
});

postgresTest("each value is written once, however many steps and parks follow it", async () => {
  const { db, queue, worker } = await openShop();
  const t = testQueue(queue, db);
  // The WAL is the whole server's, so this counts what fills it: the values in the TOAST tables.
  await rows(db, "create table written (id oid primary key, bytes int)");
  for (const table of ["jobs", "job_steps"]) {
    const [{ toast }] = await rows(
      db,
      `select reltoastrelid::regclass::text as toast from pg_class where relname = '${table}'`,
    );
    await rows(
      db,
      `create function count_${table}() returns trigger language plpgsql as $$ begin
         insert into written select chunk_id, sum(length(chunk_data)) from ${toast} group by 1
         on conflict do nothing; return null; end $$;
       create trigger count_bytes after insert or update on ${table} for each row execute function count_${table}()`,
    );
  }
  const [count, size] = [40, 8_000];
  const report = queue.define("report");
  await report.enqueue(db);
  const working = worker().handle(report, async (job) => {
    for (const n of range(count)) {
      await job.step(n, () => randomBytes(size * 0.75).toString("base64"));
      await job.sleep(`pause ${n}`, "1h");
    }
  });
  await t.advance("2d", working);

  const [{ bytes }] = await rows(db, "select sum(bytes)::int as bytes from written");
  expect(bytes / (count * size)).toBeCloseTo(1, 1);
  expect(namesIn(await stepsOf(db))).toHaveLength(2 * count);
});
