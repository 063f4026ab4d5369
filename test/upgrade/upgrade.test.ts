// Rows in every state as 0.1.0 stored them are migrated by drizzle-kit and run by today's workers.
// make-fixture.ts shows how each row came about.
import { createQueue } from "drizzle-jobs";
import { inArray } from "drizzle-orm";
import { expect, onTestFinished, vi } from "vitest";
import * as schema from "../../examples/shop/schema.js";
import { eventually } from "../support/events.js";
import { allJobs } from "../support/queue-checks.js";
import { connect, postgresTest } from "../support/shop.js";
import { oldApp, shiftDays, storedRows } from "./database.js";
import { defineJobs, LONG, PAYLOADS, TRACE } from "./definitions.js";

vi.setConfig({ testTimeout: 240_000 }); // drizzle-kit runs four times in a test

/** The jobs that have not completed once all that is due has run. */
const NOT_YET = {
  failed: "failed",
  cancelled: "cancelled",
  killer: "failed",
  delayed: "pending",
  "in backoff": "pending",
  snoozed: "pending",
  steps: "pending",
  "one attempt left": "pending",
  "timed out": "pending",
  "live lease": "processing",
  debounced: "pending",
  "a over the rate": "pending",
  "over the rate": "pending",
  "has the slot": "processing",
  "wants the slot": "pending",
  paused: "pending",
  "blocked 1": "failed",
  "blocked 2": "waiting",
  "retried 1": "waiting",
  "retried 2": "pending",
  "retried 3": "waiting",
  "failed parent": "failed",
  "child of failed": "waiting",
  "delayed parent": "pending",
  "child of two": "waiting",
};

/** And those that have not once every delay, lease and rate has run out. */
const NEED_A_PERSON = {
  failed: "failed",
  cancelled: "cancelled",
  killer: "failed",
  "one attempt left": "failed",
  paused: "pending",
  "blocked 1": "failed",
  "blocked 2": "waiting",
  "failed parent": "failed",
  "child of failed": "waiting",
};

/** What an enqueue stored, which running the job must leave as it is. */
const GIVEN = [
  ...["id", "name", "payload", "priority", "max_attempts", "created_at", "order_id"],
  ...["tick_at", "trace_context", "fifo_key", "block_on_failure", "depends_on"],
];

const pick = (row, keys: string[]) => Object.fromEntries(keys.map((key) => [key, row[key]]));

/** The app on today's build. `runs` gets what each handler saw, in the order in which they ran. */
function todaysApp(url: string, how: "drain" | "start") {
  const db = connect(url);
  const traces = new Map();
  const telemetry = {
    enqueue: (_, insert) => insert(),
    startAttempt: ({ id, trace }) => {
      traces.set(id, trace);
      return { run: (handler) => handler(), end() {} };
    },
  };
  const queue = createQueue(schema, { telemetry });
  const job = defineJobs(queue);
  const [runs, errors] = [[], []];

  async function handler({ id, name, payload, attempt, tick, step, parents }) {
    const run = { id, name, payload, attempt, tick, trace: traces.get(id) };
    runs.push(run);
    if (name === "child") Object.assign(run, { parents: await parents() });
    if (payload === "one attempt left") throw new Error("Still not");
    if (payload === "steps") {
      const values = [await step("charge", () => "again"), await step("no value", () => "again")];
      Object.assign(run, { steps: [...values, await step("new", () => "today")] });
    }
    return "from today";
  }

  /** Runs a worker until exactly these jobs are left, and `more` holds. */
  async function runUntil(left: object, definitions, more = () => {}) {
    const worker = queue.worker(db, { concurrency: 1, pollInterval: "100ms", logger: false });
    onTestFinished(() => worker.stop({ grace: 0 }));
    worker.on("error", ({ error }) => errors.push(error));
    for (const definition of definitions) worker.handle(definition, handler);
    const check = async () => {
      const rows = (await allJobs(db)).filter(({ status }) => status !== "completed");
      expect(Object.fromEntries(rows.map((row) => [row.payload, row.status]))).toEqual(left);
      more();
    };
    await worker[how]();
    if (how === "start") await eventually(check);
    await worker.stop();
    await check();
    expect(errors).toEqual([]);
  }

  const ran = (name: string) => runs.filter((run) => run.name === name);
  const runOf = (label: string) => runs.find((run) => run.payload === label);
  const rowOf = async (label: string) => (await allJobs(db)).find((row) => row.payload === label);
  return { db, queue, job, runs, runUntil, ran, runOf, rowOf };
}

async function upgradedApp(how: "drain" | "start") {
  const { url, upgrade } = await oldApp();
  const before = await storedRows(url);
  await upgrade();
  expect(await storedRows(url)).toMatchObject(before);
  return { url, before, ...todaysApp(url, how) };
}

postgresTest.for(["drain", "start"] as const)("every job runs to its end, by %s", async (how) => {
  const { url, before, db, queue, job, runs, runUntil, ran, runOf, rowOf } = await upgradedApp(how);
  const labels = (name: string) => ran(name).map(({ payload }) => payload);
  const line = (key: string) => labels("fifo").filter((label) => label.startsWith(key));
  // Whether a daily schedule is due yet depends on the time of day, so those names wait.
  const { declared, scheduled, ...unscheduled } = job;

  await runUntil({ ...NOT_YET, ticked: "pending" }, Object.values(unscheduled));
  expect(labels("plain")).toEqual(["high", "pending", "traced", "low"]);
  expect(labels("payloads")).toEqual(PAYLOADS);
  expect(runOf("traced").trace).toEqual(TRACE);
  expect(runOf("run-out lease").attempt).toBe(2);
  expect(await rowOf("suspect")).toMatchObject({ attempt: 4, lostWorkers: 3, failures: 0 });
  expect(await rowOf("killer")).toMatchObject({ attempt: 3, lostWorkers: 3 });
  expect(line("held")).toEqual(["held 1", "held 2", "held 3"]);
  for (const label of ["child of completed", "new child"]) {
    expect(runOf(label).parents).toMatchObject([{ name: "parent", result: "from 0.1.0" }]);
  }
  expect(await rowOf("c from a query")).toMatchObject({ limitKey: "c" });
  expect(await rowOf("d from before the limit")).toMatchObject({ limitKey: "d" });

  const days = Number.parseInt(LONG, 10) + 1;
  await shiftDays(url, -days);
  const overdue = (await storedRows(url)).schedules.find(({ key }) => key === "all");
  await runUntil(NEED_A_PERSON, Object.values(job), () => {
    expect(labels("declared")).toContain("declared");
    expect(labels("scheduled")).toEqual(expect.arrayContaining(["ticked", "latest", "all"]));
  });
  const attempts = ["in backoff", "snoozed", "timed out", "live lease"].map(runOf);
  expect(attempts.map(({ attempt }) => attempt)).toEqual([2, 1, 2, 2]);
  expect(runOf("steps").steps).toEqual([{ by: "0.1.0" }, undefined, "today"]);
  // Its new step is progress, which resets its failures.
  expect(await rowOf("steps")).toMatchObject({ progress: { percent: 50 }, failures: 0 });
  expect(line("retried")).toEqual(["retried 2", "retried 1", "retried 3"]);
  expect(runOf("child of two").parents).toMatchObject([
    { result: "from 0.1.0" },
    { result: "from today" },
  ]);
  expect(runOf("ticked").tick).toEqual((await rowOf("ticked")).tickAt);
  expect(runOf("all").tick).toEqual(new Date(overdue.next_tick_at));
  const ticks = (label: string) => runs.filter(({ payload }) => payload === label).length;
  expect(ticks("all")).toBeGreaterThanOrEqual(days - 1);
  // Two, if the day's tick comes while this test runs.
  expect(Math.max(ticks("latest"), ticks("declared"))).toBeLessThanOrEqual(2);

  // With the times put back, what 0.1.0 stored can be compared with what is there now.
  await shiftDays(url, days);
  const after = await storedRows(url);
  const oldJobs = after.jobs.slice(0, before.jobs.length);
  expect(oldJobs).toMatchObject(before.jobs.map((row) => pick(row, GIVEN)));
  for (const [place, { to_review, awaited, unique_key, ...row }] of before.jobs.entries()) {
    if (row.finished_at) expect(oldJobs[place]).toMatchObject(row);
  }
  expect(after.attempts.slice(0, before.attempts.length)).toMatchObject(before.attempts);
  expect(after.schedules).toMatchObject(
    before.schedules.map(({ next_tick_at, last_tick_at, declared_at, ...row }) => row),
  );

  // The jobs that were claimed ahead never started, so no attempt of theirs went wrong.
  const nameOf = (id: string) => before.jobs.find((row) => row.id === id).payload;
  const added = after.attempts.slice(before.attempts.length);
  expect(added.map(({ job_id, outcome }) => `${nameOf(job_id)} ${outcome}`).sort()).toEqual([
    '"has the slot" lost',
    '"killer" lost',
    '"live lease" lost',
    '"one attempt left" threw',
    '"run-out lease" lost',
    '"suspect" lost',
  ]);
  // Each unfinished job ran once, and no finished one again.
  const ranIds = runs.map(({ id }) => id).filter((id) => id <= before.jobs.length);
  const expected = oldJobs.filter(
    ({ status, payload }, place) =>
      !before.jobs[place].finished_at && (status === "completed" || payload.includes("left")),
  );
  expect(ranIds.sort((a, b) => a - b)).toEqual(expected.map(({ id }) => Number(id)));

  await job.paused.resume(db);
  const stuck = inArray(schema.jobs.name, ["history", "killer", "fifo", "parent"]);
  await shiftDays(url, -days);
  expect(await queue.retry(db, stuck)).toBe(5);
  await runUntil({ "one attempt left": "failed" }, Object.values(job));
  expect(line("blocked")).toEqual(["blocked 1", "blocked 2"]);
});

postgresTest("today's enqueues meet the keys, lines and parents that 0.1.0 stored", async () => {
  const { db, job, runUntil, ran, runOf, rowOf } = await upgradedApp("drain");
  for (const [uniqueKey, options] of [
    ["unique", {}],
    ["throttled", { throttle: LONG }],
    ["debounced", { debounce: "1ms" }],
  ] as const) {
    const { id } = await rowOf(uniqueKey);
    const enqueued = await job.keyed.enqueue(db, `${uniqueKey} today`, { uniqueKey, ...options });
    expect(enqueued).toEqual({ id, duplicate: true });
  }
  await job.fifo.enqueue(db, "held 4", { fifoKey: "held", priority: 9 });
  await job.fifo.enqueue(db, "blocked 3", { fifoKey: "blocked" });
  await job.child.enqueue(db, "today's child", { dependsOn: [(await rowOf("pending")).id] });
  const completed = await rowOf("completed");
  expect(await job.history.waitFor(db, completed.id)).toBe("its result");
  await expect(job.history.waitFor(db, (await rowOf("failed")).id)).rejects.toMatchObject({
    code: "JOB_FAILED",
    cause: { message: "It broke" },
  });

  const { debounced, ...left } = NOT_YET;
  await runUntil({ ...left, "blocked 3": "waiting" }, Object.values(job));
  expect(ran("keyed").map(({ payload }) => payload)).toEqual(["unique", "debounced today"]);
  expect(ran("fifo").indexOf(runOf("held 4"))).toBeGreaterThan(
    ran("fifo").indexOf(runOf("held 3")),
  );
  expect(runOf("today's child").parents).toMatchObject([{ name: "plain" }]);
});
