// How steps and progress reach the job's row: in shared statements, and by way of `dj_recent_steps`.
import { randomBytes } from "node:crypto";
import { PermanentError } from "drizzle-jobs";
import { createAdmin } from "drizzle-jobs/admin";
import { expect, test } from "vitest";
import { rows } from "../harm/support.js";
import { eventually, gate, nextEvents } from "../support/events.js";
import { allJobs, expireLeases, range } from "../support/queue-checks.js";
import { openShop, postgresTest } from "../support/shop.js";
import { begin, jobRow } from "./support.js";

const NAMES = ["a", "b", "large"];
const namesIn = (steps) => Object.keys(steps ?? {}).sort();

/** Takes steps of which the last two spill. */
async function spill(job) {
  await job.step("large", () => "x".repeat(20_000));
  await job.step("a", () => 1);
  await job.step("b", () => 2, { transaction: true });
}

async function expectWhole(db, status: string, names = NAMES) {
  const job = await jobRow(db, 1);
  expect([job.status, namesIn(job.steps), job.djRecentSteps]).toEqual([status, names, null]);
}

test.for([
  ["a return", "completed", () => {}],
  ["job.complete", "completed", (job) => job.complete(() => {})],
  ["a throw", "pending", () => Promise.reject(new Error("Later"))],
  ["a permanent error", "failed", () => Promise.reject(new PermanentError("No"))],
  ["a snooze", "pending", (job) => job.snooze("1h")],
  ["a cancel", "cancelled", (job, { queue, db }) => queue.cancel(db, job.id)],
] as const)("`steps` is whole after %s", async ([, status, end]) => {
  const shop = await openShop();
  const { db, queue, worker } = shop;
  const report = queue.define("report", { backoff: "1h" });
  await report.enqueue(db);
  let running: unknown;
  await worker()
    .handle(report, async (job) => {
      await spill(job);
      const shown = await createAdmin(queue, db).get(job.id);
      running = [
        namesIn((await jobRow(db, job.id)).djRecentSteps),
        shown?.steps.map(({ name }) => name).sort(),
      ];
      return end(job, shop);
    })
    .drain();
  expect(running).toEqual([["a", "b"], NAMES]);
  await expectWhole(db, status);
});

test("`steps` is whole after a step that cancels its own job", async () => {
  const { db, queue, worker } = await openShop();
  const report = queue.define("report");
  await report.enqueue(db);
  await worker()
    .handle(report, async (job) => {
      await spill(job);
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
] as const)("`steps` is whole after %s", async ([, status, end]) => {
  const { db, queue, worker } = await openShop();
  const report = queue.define("report", { backoff: 0 });
  await report.enqueue(db);
  const spilt = gate();
  const first = worker({ pollInterval: "1h", concurrency: 1, lease: "1h" }).handle(
    report,
    async (job) => {
      await spill(job);
      spilt.open();
      await gate().opened;
    },
  );
  await first.start();
  await spilt.opened;
  await end({ db, report, first });
  await expectWhole(db, status);
});

postgresTest("a refused value or a locked row harms no other job's steps or progress", async () => {
  const { url, db, queue, worker, logs } = await openShop();
  await rows(db, "alter table jobs add check (concat(steps, progress) not like '%refused%')");
  const report = queue.define<string>("report");
  await report.enqueueMany(db, ["fine", "refused", "locked", "fine", "fine"]);
  const together = gate();
  const working = worker({ concurrency: 5 }).handle(report, async (job) => {
    await together.opened;
    await Promise.all([job.progress(job.payload), job.step("only", () => job.payload)]);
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

  const fine = { status: "completed", progress: "fine", steps: { only: { value: "fine" } } };
  expect(await allJobs(db)).toMatchObject([
    fine,
    { status: "failed", attempt: 1, progress: null, steps: null },
    { status: "processing", steps: null },
    fine,
    fine,
  ]);
  expect(logs).toContainEqual(expect.stringContaining("progress"));
  await app.commit();
  await eventually(async () =>
    expect(await jobRow(db, 3)).toMatchObject({
      status: "completed",
      steps: { only: { value: "locked" } },
    }),
  );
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
    `create trigger note_mode after update of progress, steps on jobs
     for each row execute function note_mode()`,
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

postgresTest("many large steps write far less than the square of their number", async () => {
  const { db, queue, worker } = await openShop();
  // The WAL is the whole server's, so this counts what fills it: the values in the TOAST table.
  await rows(db, "alter table jobs set (toast.autovacuum_enabled = off)");
  await rows(db, "create table written (id oid primary key, bytes int)");
  const [{ toast }] = await rows(
    db,
    "select reltoastrelid::regclass::text as toast from pg_class where relname = 'jobs'",
  );
  await rows(
    db,
    `create function count_bytes() returns trigger language plpgsql as $$ begin
       insert into written select chunk_id, sum(length(chunk_data)) from ${toast} group by 1
       on conflict do nothing; return null; end $$;
     create trigger count_bytes after update on jobs for each row execute function count_bytes()`,
  );
  const [count, size] = [150, 8_000];
  const report = queue.define("report");
  await report.enqueue(db);
  await worker()
    .handle(report, async (job) => {
      for (const n of range(count))
        await job.step(`${n}`, () => randomBytes(size * 0.75).toString("base64"));
    })
    .drain();

  const [{ bytes }] = await rows(db, "select sum(bytes)::int as bytes from written");
  expect(bytes).toBeGreaterThan(count * size);
  expect(bytes).toBeLessThan((count * count * size) / 2 / 5);
  expect(namesIn((await jobRow(db, 1)).steps)).toHaveLength(count);
});
