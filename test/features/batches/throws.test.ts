import { PermanentError } from "drizzle-jobs";
import { expect, test } from "vitest";
import { z } from "zod";
import { jobs } from "../../../examples/shop/schema.js";
import { aborted, gate, nextEvents } from "../../support/events.js";
import { allFinished } from "../../support/jobs.js";
import { allAttempts, range, statuses } from "../../support/queue-checks.js";
import { AT_FIRST_TRY, states } from "../../support/rows.js";
import { postgresTest } from "../../support/shop.js";
import { openBatches, payloadsOf, throwOn, watchingKey } from "./support.js";

const FAILED_ONCE = { status: "failed", attempt: 1, failures: 1, lost: 0 };
const sizesWith = (seen, payload) =>
  seen.filter((batch) => batch.includes(payload)).map((batch) => batch.length);

test.for([Error, PermanentError])(
  "with one attempt each, a thrown %o fails only the job at fault",
  async (Thrown) => {
    const { db, add, batcher, seen, logs } = await openBatches({ maxAttempts: 1 });
    await add(range(500));
    const worker = batcher(throwOn(0, new Thrown("Bad job")), { size: 500 });
    const released = nextEvents(worker, "released", 500 + 63 + 8);
    await worker.drain();

    expect(sizesWith(seen, 0)).toEqual([500, 63, 8, 1]);
    expect(await states(db)).toEqual([FAILED_ONCE, ...Array(499).fill(AT_FIRST_TRY)]);
    expect(await allAttempts(db)).toMatchObject([{ jobId: 1, error: { message: "Bad job" } }]);
    expect(logs.filter((line) => /smaller batches.*Bad job/s.test(line))).toHaveLength(3);
    await released;
  },
);

test("the job at fault retries alone, until queue.retry", async () => {
  const { db, queue, add, batcher, seen } = await openBatches({ maxAttempts: 3, backoff: 0 });
  await add(range(8));
  await batcher(throwOn(0)).drain();
  expect(sizesWith(seen, 0)).toEqual([8, 1, 1, 1]);

  await queue.retry(db, 1);
  await add([8, 9]);
  await batcher().drain();
  expect(seen.at(-1)).toEqual([0, 8, 9]);
});

test("a job that was failed before the throw keeps its own error", async () => {
  const { db, add, batcher } = await openBatches();
  await add(range(3));
  await batcher(({ jobs }) => {
    if (jobs.length === 1) return;
    jobs[0].fail(new PermanentError("Mine"));
    throw new Error("Anyone's");
  }).drain();
  expect(await states(db)).toEqual([FAILED_ONCE, AT_FIRST_TRY, AT_FIRST_TRY]);
  expect(await allAttempts(db)).toMatchObject([{ error: { message: "Mine" } }]);
});

test("a timeout fires every signal, and in the end fails only the job that hangs", async () => {
  const { db, add, batcher, logs } = await openBatches({ maxAttempts: 1, timeout: 200 });
  await add(range(3));
  const signals = [];
  await batcher((batch) => {
    if (!payloadsOf(batch).includes(0)) return;
    signals.push(batch.signal, ...batch.jobs.map((job) => job.signal));
    return gate().opened;
  }).drain();

  expect(await Promise.all(signals.map(aborted))).toMatchObject(
    Array(4 + 2).fill({ code: "TIMED_OUT" }),
  );
  expect(await states(db)).toEqual([FAILED_ONCE, AT_FIRST_TRY, AT_FIRST_TRY]);
  expect(logs[0]).toMatch(/batch of 3 jobs.*timeout/s);
});

test("a payload whose check hangs fails no other job", async () => {
  const payload = z.number().refine(async (n) => n !== 0 || gate().opened);
  const { db, batcher } = await openBatches({ payload, maxAttempts: 1, timeout: 300 });
  await db
    .insert(jobs)
    .values(range(3).map((payload) => ({ name: "job", payload, maxAttempts: 1 })));
  await batcher().drain();
  expect(await statuses(db)).toEqual(["failed", "completed", "completed"]);
});

test("jobs come back at once, however long the wait", async () => {
  const { db, add, batcher } = await openBatches({ maxAttempts: 1 });
  await add(range(20));
  await batcher(throwOn(0), { size: 20, wait: "1h" }).start();
  await allFinished(db);
  expect(await states(db)).toEqual([FAILED_ONCE, ...Array(19).fill(AT_FIRST_TRY)]);
});

postgresTest(
  "a worker that saw the jobs before another's throw keeps to smaller batches",
  async () => {
    const { db, queue, job, worker, add, batcher, sizes } = await openBatches();
    await add(range(4));
    const { by, sawAll } = watchingKey();
    const busy = queue.define("busy");
    const end = gate();
    const patient = batcher(undefined, { by, wait: "1h" }, { concurrency: 1 });
    await patient.handle(busy, () => end.opened).start();
    await sawAll(4);
    await Promise.all([nextEvents(patient, "started"), busy.enqueue(db)]);

    const stopping = gate<unknown>();
    const other = worker().handleBatch(job, () => {
      stopping.open(other.stop());
      throw new Error("Bad job");
    });
    await other.start();
    await stopping.opened;

    const drained = patient.drain();
    end.open();
    await drained;
    expect(sizes()).toEqual([1, 1, 1, 1]);
  },
);
