import { type Batch, PermanentError } from "drizzle-jobs";
import { expect, test } from "vitest";
import { z } from "zod";
import { jobs } from "../../../examples/shop/schema.js";
import { nextEvents } from "../../support/events.js";
import { allAttempts, allJobs, errorOf, range, statuses } from "../../support/queue-checks.js";
import { openBatches } from "./support.js";

const results = async (db) => (await allJobs(db)).map((job) => job.result);

test("batches have 100 jobs by default, in the order in which they are due to run", async () => {
  const { db, add, batcher, seen } = await openBatches();
  await add(range(250), (n) => ({ priority: n === 249 ? 1 : 0 }));
  const worker = batcher(undefined, { concurrency: 1 });
  const events = (["started", "completed"] as const).map((name) => nextEvents(worker, name, 250));
  await worker.drain();

  expect(seen.map((batch) => batch.length)).toEqual([100, 100, 50]);
  expect(seen.flat()).toEqual([249, ...range(249)]);
  expect(await statuses(db)).toEqual(Array(250).fill("completed"));
  for (const all of await Promise.all(events))
    expect(new Set(all.map(({ id }) => id)).size).toBe(250);
});

test("a batch can have 10,000 jobs, and complete them in one transaction", async () => {
  const { db, add, batcher, sizes } = await openBatches();
  await add(range(10_000));
  await batcher((batch) => batch.complete(() => {}), { size: 10_000 }).drain();
  expect(sizes()).toEqual([10_000]);
  expect(new Set(await statuses(db))).toEqual(new Set(["completed"]));
});

const WAYS = {
  "the handler": (fn) => fn,
  "batch.complete": (fn) => (batch) => batch.complete(() => fn(batch)),
};

for (const [way, through] of Object.entries(WAYS)) {
  test(`in ${way}, each job gets its own result or failure`, async () => {
    const { db, add, batcher, sizes } = await openBatches({ result: z.number() });
    await add([1, 2, 3, 4]);
    const errors = { 2: new Error("Not now"), 3: new PermanentError("Never") };
    const worker = batcher(
      through(({ jobs }) => jobs.map(({ payload: n, fail }) => (errors[n] ? fail(errors[n]) : -n))),
    );
    const [retrying, failed] = [nextEvents(worker, "retrying"), nextEvents(worker, "failed")];
    await worker.drain();

    expect(sizes()).toEqual([4]);
    expect(await allJobs(db)).toMatchObject([
      { status: "completed", result: -1 },
      { status: "pending", failures: 1, djBatchLimit: null },
      { status: "failed", failures: 1 },
      { status: "completed", result: -4 },
    ]);
    expect(await allAttempts(db)).toMatchObject([
      { jobId: 2, error: { message: "Not now" } },
      { jobId: 3, error: { message: "Never" } },
    ]);
    expect(await retrying).toMatchObject([{ id: 2, error: errors[2] }]);
    expect(await failed).toMatchObject([{ id: 3, error: errors[3] }]);
  });

  test(`in ${way}, a job with an invalid result fails alone`, async () => {
    const { db, add, batcher } = await openBatches({ result: z.number(), maxAttempts: 1 });
    await add([1, "two", 3, "four"]);
    await batcher(through(({ jobs }) => jobs.map((job) => job.payload))).drain();
    expect(await statuses(db)).toEqual(["completed", "failed", "completed", "failed"]);
    expect(await results(db)).toEqual([1, null, 3, null]);
    const invalid = { error: { code: "INVALID_RESULT" } };
    expect(await allAttempts(db)).toMatchObject([invalid, invalid]);
  });

  test(`in ${way}, results follow a batch.jobs that was sorted in place`, async () => {
    const { db, add, batcher } = await openBatches({ result: z.number() });
    await add([3, 1, 2]);
    const sorted = ({ jobs }) => jobs.sort((a, b) => a.payload - b.payload);
    await batcher(through((batch) => sorted(batch).map((job) => job.payload))).drain();
    expect(await results(db)).toEqual([3, 1, 2]);
  });

  test(`in ${way}, too few results are given to no job`, async () => {
    const { db, add, batcher, logs } = await openBatches({ result: z.number() });
    await add([1, 2]);
    await batcher(through(({ jobs }) => jobs.slice(1).map(() => 0))).drain();
    expect(await statuses(db)).toEqual(["failed", "failed"]);
    expect(logs[0]).toContain("a result for each of its 2 jobs");
  });
}

test("a handler that fails every job needs no results, and its batches stay full", async () => {
  const { db, add, batcher, sizes } = await openBatches({
    result: z.number(),
    maxAttempts: 2,
    backoff: 0,
  });
  await add(range(20));
  await batcher((batch) => {
    for (const job of batch.jobs) job.fail(new Error("The service is down"));
  }).drain();
  expect(sizes()).toEqual([20, 20]);
  expect(await allJobs(db)).toMatchObject(Array(20).fill({ status: "failed", failures: 2 }));
});

test("payloads are parsed, and an invalid one fails before the handler is called", async () => {
  const { db, batcher, seen } = await openBatches({ payload: z.coerce.date() });
  const payloads = ["2040-01-01", "no date", "2040-01-03"];
  await db.insert(jobs).values(payloads.map((payload) => ({ name: "job", payload })));
  await batcher().drain();
  expect(seen).toEqual([[new Date(payloads[0]), new Date(payloads[2])]]);
  expect(await statuses(db)).toEqual(["completed", "failed", "completed"]);
  expect(await allAttempts(db)).toMatchObject([{ error: { code: "INVALID_PAYLOAD" } }]);
});

test("the handler is not called if every payload is invalid", async () => {
  const { db, batcher, seen } = await openBatches({ payload: z.string() });
  await db.insert(jobs).values([1, 2].map((payload) => ({ name: "job", payload })));
  await batcher().drain();
  expect(seen).toEqual([]);
  expect(await statuses(db)).toEqual(["failed", "failed"]);
});

test("a job in a batch has no complete, snooze or step, and nothing works too late", async () => {
  const { db, add, batcher } = await openBatches();
  await add([1, 2]);
  const codes = [];
  const note = async (action) => codes.push((await errorOf(action)).code);
  let kept: Batch;
  await batcher(async (batch) => {
    kept = batch;
    for (const method of ["complete", "snooze", "step"]) await note(batch.jobs[0][method]);
    await note(() => batch.complete("no function" as never));
  }).drain();
  await note(() => kept.jobs[0].fail(new Error("Late")));
  await note(() => kept.complete(expect.unreachable));

  const [unsupported, late] = [Array(3).fill("UNSUPPORTED"), Array(2).fill("ALREADY_SETTLED")];
  expect(codes).toEqual([...unsupported, "INVALID_OPTION", ...late]);
  expect(await statuses(db)).toEqual(["completed", "completed"]);
});

test("wrong options are refused by name, and leave the name free", async () => {
  const { job, worker } = await openBatches();
  const created = worker();
  const wrong = { size: [0, 1.5, 10_001, "5"], wait: [-1, "soon"], by: ["id"], concurrency: [0] };
  for (const [option, values] of Object.entries({ ...wrong, batchSize: [5] })) {
    for (const value of values) {
      const error = await errorOf(() => created.handleBatch(job, () => {}, { [option]: value }));
      expect(error).toMatchObject({
        code: "INVALID_OPTION",
        message: expect.stringContaining(option),
      });
    }
  }
  const codeOf = async (action) => (await errorOf(action)).code;
  expect(await codeOf(() => created.handleBatch(job, {} as never))).toBe("INVALID_OPTION");
  expect(await codeOf(() => created.handle(job, () => {}, { size: 5 } as never))).toBe(
    "INVALID_OPTION",
  );
  created.handle(job, () => {});
  expect(await codeOf(() => created.handleBatch(job, () => {}))).toBe("INVALID_NAME");
});
